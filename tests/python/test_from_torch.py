import gc
import sys
import tempfile

import numpy as np
import pytest
import torch

import atb


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(500, 32)
        self.linear = torch.nn.Linear(32, 24)
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, ids, scale):
        hidden = self.dropout(torch.nn.functional.gelu(self.linear(self.table(ids))))
        return hidden * scale, hidden.mean(1)


def arguments(*shape):
    return {"ids": torch.randint(500, shape), "scale": torch.randn(24)}


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("by_name", [False, True])
def test_named_axes_vary_and_no_file_is_left(by_name, tmp_path, monkeypatch):
    module, example = Block(), arguments(2, 5)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    graph = atb.from_torch(
        module,
        example if by_name else tuple(example.values()),
        dynamic_shapes={"ids": {0: "batch", 1: "length"}, "scale": None},
        outputs=["scaled", "mean"],
    )
    gc.collect()
    assert not list(tmp_path.rglob("*.onnx*"))
    assert module.dropout.training
    declared = [(each.name, each.data_types, each.shape) for each in graph.info.inputs]
    assert declared == [("ids", ["i64"], ("batch", "length")), ("scale", ["f32"], (24,))]
    for shape in (1, 1), (3, 9):
        inputs = arguments(*shape)
        found = graph.run(inputs)
        assert_same([found["scaled"], found["mean"]], module.eval()(**inputs))


def test_other_axes_keep_the_examples_size():
    module, x = torch.nn.Linear(64, 3), torch.randn(2, 64)
    graph = atb.from_torch(module, x)
    assert_same(graph.run([x]), [module(x)])
    with pytest.raises(atb.Error, match=r"\[5, 64\]"):
        graph.run([torch.randn(5, 64)])
    assert "gemm_int8" in atb.from_torch(module, x, weights="int8").setup([x]).explain()


@pytest.mark.parametrize("outputs", [None, ["same", "sum"]])
def test_inputs_keep_the_names_of_their_parameters(outputs):
    class Passes(torch.nn.Module):
        def forward(self, x, times, Y, pair):
            return x, x * times + Y - pair[0] * pair[1]

    x, y, a, b = torch.randn(4, 3).clone().unbind()
    graph = atb.from_torch(Passes(), (x, 2, y, [a, b]), outputs=outputs)
    found = graph.run({"x": x, "Y": y, "pair_0": a, "pair_1": b})
    assert_same(found.values(), Passes()(x, 2, y, [a, b]))
    assert outputs in (None, list(found))
    example = {"pair": [a, b], "Y": y, "times": 2, "x": x}
    graph = atb.from_torch(Passes(), example, outputs=outputs)
    found = graph.run({"x": a, "Y": b, "pair_0": x, "pair_1": y})
    assert_same(found.values(), Passes()(a, 2, b, [x, y]))


def test_one_tensor_may_be_the_example_of_two_inputs():
    module, (x, a, b) = torch.nn.CosineSimilarity(), torch.randn(3, 2, 5)
    assert_same(atb.from_torch(module, (x, x)).run([a, b]), [module(a, b)])


def test_errors_after_the_export_name_the_module():
    module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    with pytest.raises(atb.Error, match="outputs has 2 names, but Linear gives 1"):
        atb.from_torch(module, x, outputs=["y", "z"])
    with pytest.raises(atb.Error, match=r"^Linear: node .* has type f64"):
        atb.from_torch(module.double(), x.double())


def test_what_cannot_be_exported_is_an_error_with_the_reason():
    module = torch.nn.Linear(4, 3)
    with pytest.raises(atb.Error, match=r"PyTorch cannot export Linear: .*\b4\b"):
        atb.from_torch(module, torch.randn(2, 5))
    assert module.training
    with pytest.raises(atb.Error, match=r"PyTorch cannot export Linear: .*\b4\b"):
        atb.from_torch(module, torch.randn(2, 4), dynamic_shapes=({1: "width"},))
    with pytest.raises(atb.Error, match=r"expected a torch\.nn\.Module"):
        atb.from_torch(torch.relu, torch.randn(2))
    with pytest.raises(atb.Error, match="example_inputs has type ndarray"):
        atb.from_torch(module, np.ones((2, 4), np.float32))


def test_a_missing_exporter_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(atb.Error, match="cannot import onnxscript; run: pip install"):
        atb.from_torch(torch.nn.ReLU(), torch.ones(2))
