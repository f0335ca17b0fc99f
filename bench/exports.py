"""The encoders in the peers' formats, made once and kept in the cache folder.

Each comes with and without a mask, so that a peer spends nothing on one where there is no padding.
"""

import contextlib
import importlib.metadata
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tools.paths import CACHE

PLAIN_ONNX = "plain.onnx"
OPTIMISED_ONNX = "optimised.onnx"
OPENVINO_IR = "openvino.xml"


def load_torch(model: str, attention: str) -> Any:
    """The model as a module that returns hidden states."""
    import torch
    import transformers

    class HiddenStates(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(
                model, attn_implementation=attention, dtype=torch.float32, add_pooling_layer=False
            )

        def forward(self, input_ids: Any, token_type_ids: Any, attention_mask: Any = None) -> Any:
            return self.bert(
                input_ids=input_ids, token_type_ids=token_type_ids, attention_mask=attention_mask
            ).last_hidden_state

    return HiddenStates().eval()


def folder(model: str, masked: bool) -> Path:
    makers = ("torch", "transformers", "onnxruntime", "openvino")
    versions = "-".join(importlib.metadata.version(name) for name in makers)
    return CACHE / "exports" / versions / (model.replace("/", "--") + ("-masked" if masked else ""))


def in_own_process(function: Callable[..., object], *arguments: Any) -> None:
    """The process then ends, and takes its libraries' threads with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which appears as `target` only once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial = Path(scratch, "export")
        partial.mkdir()
        yield partial
        partial.rename(target)


def export(model: str, masked: bool) -> None:
    """Makes folder(model, masked)."""
    with new_folder(folder(model, masked)) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Tracing warns of every Python condition.
        # ONNX Runtime's optimiser recognises attention only in its spelled-out form.
        eager = load_torch(model, "eager")
        _export_onnx(eager, masked, partial / PLAIN_ONNX)
        export_optimised_onnx(eager, masked, partial / OPTIMISED_ONNX)
        _export_openvino(load_torch(model, "sdpa"), masked, partial / OPENVINO_IR)


def _example(masked: bool) -> dict[str, Any]:
    import torch

    ids = torch.ones(2, 9, dtype=torch.int64)
    inputs = {"input_ids": ids, "token_type_ids": torch.zeros_like(ids)}
    if masked:
        inputs["attention_mask"] = (torch.arange(9) < torch.tensor([[9], [5]])).long()
    return inputs


def _export_onnx(module: Any, masked: bool, to: Path) -> None:
    import torch

    inputs = _example(masked)
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        to,
        input_names=list(inputs),
        output_names=["hidden"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in [*inputs, "hidden"]},
        opset_version=17,
        dynamo=False,
    )


def export_optimised_onnx(module: Any, masked: bool, to: Path) -> None:
    from onnxruntime.transformers import optimizer

    # The optimiser fuses only attention that has a mask, so an unwanted one comes off afterwards.
    _export_onnx(module, True, to)
    config = module.bert.config
    model = optimizer.optimize_model(
        str(to), "bert", config.num_attention_heads, config.hidden_size, opt_level=0
    )
    fused = model.get_fused_operator_statistics()
    if fused["Attention"] != config.num_hidden_layers or not model.is_fully_optimized():
        raise RuntimeError(f"ONNX Runtime's optimiser fused only part of the model: {fused}")
    if not masked:
        for node in model.get_nodes_by_op_type("Attention"):
            del node.input[3:]  # After the input, weight and bias.
        for node in model.get_nodes_by_op_type("EmbedLayerNormalization"):
            del node.input[7:]  # After the ids, tables and the norm's weights.
        model.prune_graph()
    model.save_model_to_file(str(to))


def _export_openvino(module: Any, masked: bool, to: Path) -> None:
    import openvino
    import torch

    inputs = _example(masked)
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(module, (), inputs, dynamic_shapes=dict.fromkeys(inputs, free))
    openvino.save_model(openvino.convert_model(program), to, compress_to_fp16=False)
