"""Whole models from PyTorch, Keras and the hub, against ONNX Runtime on the same file."""

import re
from pathlib import Path

import numpy as np
import pytest

import atb
from bench import onnx_models, peers
from bench.onnx_models import DYNAMO, EXPORTERS, MINILM, PRETRAINED, SIZES, TINY

EAGER = [model.eager() for model in TINY if model.attention == "sdpa"]


def exports(models, slow=()):
    return [
        pytest.param(
            model,
            exporter,
            id=f"{model.name}-{exporter}",
            marks=[pytest.mark.full] * (exporter in slow),
        )
        for model in models
        for exporter in EXPORTERS
    ]


def results(file, feeds, **options):
    """Each output of ours, and ONNX Runtime's, for each feed."""
    graph = atb.load(file, **options)
    session = peers.onnx_runtime_session(str(file), threads=1)
    names = [output.name for output in session.get_outputs()]
    for feed in feeds:
        found = graph.run(feed)
        assert list(found) == names
        for name, expected in zip(names, session.run(None, feed), strict=True):
            assert (found[name].dtype, found[name].shape) == (expected.dtype, expected.shape)
            yield found[name], expected


def assert_matches(file, feeds, tolerance=1e-4, **options):
    for found, expected in results(file, feeds, **options):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("model", "exporter"), exports(TINY) + exports(EAGER, slow=[DYNAMO]))
@pytest.mark.parametrize("optimize", [True, False], ids=["optimised", "plain"])
def test_tiny_export(model, exporter, optimize):
    assert_matches(model.export(exporter), map(model.feed, SIZES), optimize=optimize)


@pytest.mark.parametrize(("model", "exporter"), exports(TINY) + exports(EAGER, slow=[DYNAMO]))
def test_no_layer_of_an_export_is_left_spelled_out(model, exporter):
    plan = atb.load(model.export(exporter)).setup(model.feed(SIZES[0]))
    assert not re.search(r"not rewritten|erf\(|sigmoid\(|square\(|softmax_f32", plan.explain())


@pytest.mark.parametrize(("model", "exporter"), exports(PRETRAINED, slow=EXPORTERS))
def test_pretrained_export(model, exporter):
    assert_matches(model.export(exporter), map(model.feed, SIZES))


def test_keras_export():
    random = np.random.default_rng(0)
    shapes = [(1, 16, 16, 3), (3, 21, 13, 3)]
    feeds = [{"image": random.standard_normal(shape, np.float32)} for shape in shapes]
    assert_matches(Path(__file__).parents[1] / "data" / "keras_model.onnx", feeds)


def test_minilm():
    assert_matches(onnx_models.published(MINILM, "model"), map(MINILM.feed, SIZES))


def assert_close_for_its_precision(file):
    """Rounding at a coarse step amplifies the last bits, so two right answers differ as well.

    They must be closer to each other than the reference is to the f32 model.
    """
    feeds = list(map(MINILM.feed, SIZES))
    exact = results(onnx_models.published(MINILM, "model"), feeds)
    for (found, expected), (_, in_f32) in zip(results(file, feeds), exact, strict=True):
        assert np.linalg.norm(found - expected) < np.linalg.norm(expected - in_f32)


def test_minilm_quantised():
    assert_close_for_its_precision(onnx_models.published(MINILM, "model_quantized"))


def test_minilm_in_four_bits(tmp_path):
    source = onnx_models.published(MINILM, "model")
    assert_close_for_its_precision(onnx_models.in_four_bits(source, tmp_path / "model.onnx"))


def test_minilm_in_half_precision(tmp_path):
    file = onnx_models.in_half_precision(
        onnx_models.published(MINILM, "model"), tmp_path / "m.onnx"
    )
    assert_matches(file, map(MINILM.feed, SIZES), tolerance=1e-2)
