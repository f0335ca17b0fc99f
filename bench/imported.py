"""The suite "onnx": imported models against Encoder and ONNX Runtime, and the cost of importing."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import encoders, exports, models, onnx_models, peers
from bench.onnx_models import EXPORTERS, GPT2, MINILM, RESNET, T5, VIT, WHISPER, Model
from bench.options import ATB, ONNX_RUNTIME
from bench.race import Contestant, Track
from bench.report import TIMES, Case, Table, Target, duration, met, on_threads, race_table, ratio
from bench.worker import Job
from tools.shell import say

Feed = dict[str, Any]

_AGAINST_ENCODER = 1.05
_AGAINST_PEER = Target(1.15, ONNX_RUNTIME, whole_model=True)
_FEW_NODES, _MANY_NODES, _GROWTH = 10_000, 100_000, 15
_TEXT_SHAPES = [(1, 16), (1, 128), (8, 128), (3, 37)]
_EXPORTED: list[tuple[str, Model, dict[str, int]]] = [
    ("GPT-2 1x16", GPT2, {"batch": 1, "sequence": 16}),
    ("GPT-2 1x128", GPT2, {"batch": 1, "sequence": 128}),
    ("T5-small 1x128 to 32", T5, {"batch": 1, "sequence": 128, "target": 32}),
    ("T5-small 3x37 to 11", T5, {"batch": 3, "sequence": 37, "target": 11}),
    ("ViT-base", VIT, {"batch": 1}),
    ("Whisper-tiny 30 s to 32", WHISPER, {"batch": 1, "target": 32}),
    ("ResNet-50 224x224", RESNET, {"batch": 1, "height": 224, "width": 224}),
]


def _rows(array: Any) -> Any:
    return array.reshape(-1, array.shape[-1])


def _atb_job(file: Path, feed: Feed, threads: int) -> Job:
    import atb

    graph, context = atb.load(file), atb.Context(threads=threads)
    plan = graph.setup(feed, context=context)
    out = [np.empty(output.shape, np.float32) for output in plan.outputs]
    workspace = context.allocate(plan.workspace_bytes)
    call = partial(graph.execute, plan, feed, out, workspace, context=context)
    return Job(call, lambda _: _rows(out[0]))


def _onnx_runtime_job(file: Path, feed: Feed, threads: int) -> Job:
    session = peers.onnx_runtime_session(str(file), threads)
    return Job(partial(session.run, None, feed), lambda results: _rows(results[0]))


def _against_encoder(track: Track) -> None:
    table = Table(
        f"Imported MiniLM-L6 against Encoder, {on_threads(track.threads)}",
        ["Case", "Imported", "Encoder", "Imported ÷ Encoder", "Target", "Met"],
    )
    for count, length in _TEXT_SHAPES:
        if not track.options.wants(name := f"Against Encoder {count}x{length}"):
            continue
        sequences = models.token_ids([length] * count)
        (feed,) = encoders.Batches(sequences, count, False).feeds()
        feed["attention_mask"] = np.ones_like(feed["input_ids"])
        imported, own = track.compare(
            partial(_atb_job, onnx_models.published(MINILM, "model"), feed),
            partial(encoders.atb_job, models.MINILM.folder, sequences),
            same_answer=True,
        )
        times = duration(imported.median), duration(own.median), ratio(imported, own)
        reached = met(imported.median <= _AGAINST_ENCODER * own.median)
        table.row(name, *times, f"{_AGAINST_ENCODER}{TIMES} at most", reached)


def _case(
    name: str, file: Path, feed: Feed, target: Target | None, cosine: float | None = None
) -> Case:
    import atb

    contestants = [
        Contestant(ATB, "", partial(_atb_job, file, feed)),
        Contestant(ONNX_RUNTIME, "", partial(_onnx_runtime_job, file, feed)),
    ]
    steps = atb._atb.plan_contents(atb.load(file).setup(feed)).steps
    in_floats = not any(step.integer_operations for step in steps)
    flops = sum(step.float_operations for step in steps) if in_floats else 0
    return Case(name, lambda: contestants, target, flops, cosine=cosine)


def _cases(track: Track) -> Iterator[Case]:
    """The wanted ones, so that no other is downloaded or exported."""
    for count, length in _TEXT_SHAPES:
        feed = MINILM.feed({"batch": count, "sequence": length}, padded=False)
        if track.options.wants(name := f"MiniLM-L6 {count}x{length}"):
            yield _case(name, onnx_models.published(MINILM, "model"), feed, _AGAINST_PEER)
        if track.options.wants(name := f"MiniLM-L6 quantised {count}x{length}"):
            yield _case(name, onnx_models.published(MINILM, "model_quantized"), feed, None, 0.99)
    for title, model, sizes in _EXPORTED:
        for exporter in EXPORTERS:
            if not track.options.wants(name := f"{title}, {exporter}"):
                continue
            if not model.file(exporter).exists():
                say(f"Exporting {model.checkpoint} by {exporter}, once")
                exports.in_own_process(model.export, exporter)
            target = None if model is RESNET else _AGAINST_PEER
            yield _case(name, model.file(exporter), model.feed(sizes, padded=False), target)


def _write_deep_model(nodes: int, to: Path) -> None:
    """Blocks of 20 nodes as exporters spell them: a norm, a reshape by sizes, and a GELU layer."""
    from onnx import TensorProto, helper, numpy_helper, save

    random = np.random.default_rng(0)
    constants: dict[str, Any] = {"epsilon": 1e-5, "half": 0.5, "one": 1, "root2": 2**0.5, "two": 2}
    constants = {name: np.float32(value) for name, value in constants.items()}
    made: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        made.append(helper.make_node(kind, inputs, [f"t{len(made)}"], **attributes))
        return f"t{len(made) - 1}"

    def weight(*shape: int) -> str:
        constants[f"w{len(constants)}"] = random.standard_normal(shape, np.float32)
        return f"w{len(constants) - 1}"

    x = "x"
    while len(made) < nodes:
        centred = node("Sub", x, node("ReduceMean", x, axes=[-1]))
        variance = node("ReduceMean", node("Pow", centred, "two"), axes=[-1])
        y = node("Div", centred, node("Sqrt", node("Add", variance, "epsilon")))
        y = node("Add", node("Mul", y, weight(8)), weight(8))
        y = node("Reshape", y, node("Shape", x))
        y = node("Add", node("MatMul", y, weight(8, 8)), weight(8))
        gate = node("Add", node("Erf", node("Div", y, "root2")), "one")
        x = node("Tanh", node("Add", x, node("Mul", node("Mul", y, gate), "half")))
    ends = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", 8]) for n in ("x", x)]
    weights = [numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()]
    graph = helper.make_graph(made, "deep", ends[:1], ends[1:], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), to)


def _import_job(file: Path, threads: int) -> Job:
    import atb

    context, x = atb.Context(threads=threads), np.zeros((4, 8), np.float32)
    return Job(lambda: atb.load(file).setup([x], context=context), lambda _: None)


def _growth(track: Track) -> None:
    if not track.options.wants(name := "Import and setup"):
        return
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for nodes in _FEW_NODES, _MANY_NODES:
            _write_deep_model(nodes, file := Path(folder, f"{nodes}.onnx"))
            jobs.append(partial(_import_job, file))
        few, many = track.compare(jobs[0], jobs[1])
    columns = ["Case", f"{_FEW_NODES:,} nodes", f"{_MANY_NODES:,} nodes", "Ratio", "Target", "Met"]
    Table(f"Large graphs, {on_threads(track.threads)}", columns).row(
        name,
        duration(few.median),
        duration(many.median),
        ratio(many, few, ".1f"),
        f"{_GROWTH}{TIMES} at most",
        met(many.median <= _GROWTH * few.median),
    )


def onnx(track: Track) -> None:
    _against_encoder(track)
    race_table("Imported models", _cases(track), track, ONNX_RUNTIME)
    _growth(track)
