"""`atb compile`, `run`, `explain`, `verify` and `profile`, which take a graph from anywhere."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import atb
from atb import _arguments, _arrays, _atb, _picture
from atb._console import describe_context, note, printable
from atb._decoder import is_decoder
from atb._encoder import Output
from atb._files import replacing
from atb._hub import find_model
from atb._profile import Profile
from atb._records import PlanContents, PlanDifference

Checkpoint = atb.Encoder | atb.Decoder

_GRAPH_SUFFIXES = (".atb", ".onnx", ".json", ".txtpb", ".textproto", ".pbtxt")
# For `verify`, by the coarsest type that the two runs may round to differently.
_TOLERANCES = {"int4": 0.1, "int8": 0.1, "bf16": 0.1, "f16": 0.02}
_F32_TOLERANCE = 1e-4


def compile_model(options: argparse.Namespace) -> None:
    model = _open(options)
    model.save(options.output)
    note(f"wrote {options.output!r}, {os.path.getsize(options.output):,} bytes")


def run(options: argparse.Namespace) -> None:
    graph = _graph_of(_open(options))
    names = [output.name for output in graph.info.outputs]
    if (options.output or "").lower().endswith(".npy") and len(set(names)) != 1:
        raise atb.Error(f"a .npy file holds one array, but the outputs are {names}; name a .npz")
    results = _arrays.run(graph, _arrays.read_inputs(graph, options.input), options.context)
    if options.output:
        _arrays.write(options.output, results)
        return
    for name, array in results.items():
        print(_arrays.describe(name, array), _arrays.for_numpy(array), sep="\n")


def explain(options: argparse.Namespace) -> None:
    model = _open(options)
    if isinstance(model, atb.Graph) or options.input:
        plan = _setup(_graph_of(model), _inputs(model, options), options.context)
    else:  # Without making caches, which could be larger than memory.
        count, length = _shape(model, options)
        outputs = [_output_of(model)] if isinstance(model, atb.Encoder) else []
        plan = model.plan([length] * count, *outputs)
    if options.output:
        _write(options.output, _picture.draw(plan, options.title))
    else:
        print(plan.explain().rstrip("\n"))


def profile(options: argparse.Namespace) -> None:
    model = _open(options)
    graph, context = _graph_of(model), options.context
    inputs = _arrays.to_device(graph, _inputs(model, options), context)
    placement = None
    if options.device == "auto":
        placement = atb.schedule(graph, inputs, context=context, profiling=True)
        for line in placement.notes:
            note(printable(line))
    measured = Profile(graph, inputs, context, options.seconds, placement)
    note(f"{describe_context(context)}, {measured.runs} runs")
    print(*measured.lines(), sep="\n", flush=True)
    if options.trace:
        _write(options.trace, measured.timeline.trace())
    if options.output:
        _write(options.output, _picture.draw_timeline(measured.timeline, options.title))


def verify(options: argparse.Namespace) -> None:
    model = _open(options)
    inputs = _inputs(model, options)
    if options.context.back_ends != ["cpu"]:
        _verify_on_devices(model, inputs, options)
        return
    if isinstance(model, atb.Graph):
        graph, plain = model, atb.load(options.model, optimize=False)
    else:
        with tempfile.TemporaryDirectory(prefix="atb-") as folder:
            model.save(file := Path(folder, "model.atb"))
            graph, plain = atb.load(file), atb.load(file, optimize=False)
    plan, plain_plan = (each.setup(inputs, context=options.context) for each in (graph, plain))
    differences = _atb.compare_plans(graph, plan, plain_plan, inputs, options.context)
    contents = _atb.plan_contents(plan)
    tolerance = options.tolerance
    if tolerance is None:
        # Only rewrites and other weights change the rounding.
        rounds = options.model.lower().endswith(".onnx") or (model is graph and options.weights)
        tolerance = _tolerance(contents, options.weights) if rounds else _F32_TOLERANCE

    for position, difference in enumerate(differences):
        if difference.error > tolerance:
            _report(contents, difference, differences[:position], tolerance)
            raise atb.Error(f"node {difference.node!r} is the first to diverge")
    worst = max(differences, key=lambda each: each.error, default=None)
    steps = f"{len(contents.steps)} steps against {len(plain_plan.kernels)}"
    print(f"optimised and plain agree: {steps}, {len(differences)} tensors compared")
    if worst is None or worst.error == 0:
        print("all are equal")
        return
    where = f"in {contents.tensors[worst.tensor].name!r} of step {worst.step}"
    print(f"the largest error is {worst.error:.2g}, {where}; the tolerance is {tolerance:g}")
    for each in differences:
        if (tensor := contents.tensors[each.tensor]).place == "output":
            print(f"over the whole run, output {tensor.name!r} is off by {each.total_error:.2g}")


COMMANDS = {
    "compile": compile_model,
    "run": run,
    "explain": explain,
    "verify": verify,
    "profile": profile,
}


def _verify_on_devices(
    model: atb.Graph | Checkpoint, inputs: dict[str, Any], options: argparse.Namespace
) -> None:
    graph, cpu = _graph_of(model), atb.Context(threads=options.threads)
    steps = _atb.plan_contents(_setup(graph, inputs, options.context)).steps
    tolerance = options.tolerance
    if tolerance is None:
        cache = (
            [model.info.cache_type.replace("i8", "int8")] if isinstance(model, atb.Decoder) else []
        )
        contents = _atb.plan_contents(graph.setup(inputs, context=cpu))
        tolerance = _tolerance(contents, options.weights, *cache)
    updated = {info.name for info in graph.info.inputs if info.updated}
    copies = {name: _arrays.copy(x) if name in updated else x for name, x in inputs.items()}
    expected, found = graph.run(copies, context=cpu), _arrays.run(graph, inputs, options.context)

    errors = {
        info.name: _error(found[info.name], expected[info.name])
        for info in graph.info.outputs
        # A cache's pages are opaque, and the logits are computed from them.
        if info.same_as_input is None or not isinstance(model, atb.Decoder)
    }
    counts = Counter(step.back_end for step in steps)
    print("steps:", ", ".join(f"{counts[each]} on {each}" for each in options.context.back_ends))
    for name, error in errors.items():
        print(f"output {name!r} is off the cpu's by {error:.2g}", flush=True)
    for name, error in errors.items():
        if error > tolerance:
            raise atb.Error(f"output {name!r} diverges; the tolerance is {tolerance:g}")
    print(f"all agree with the cpu; the tolerance is {tolerance:g}")


def _error(found: Any, expected: Any) -> float:
    """As PlanDifference has it."""
    a, b = (np.asarray(_arrays.for_numpy(each), np.float64) for each in (found, expected))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(a[finite] - b[finite]).max(initial=0))
    largest = float(np.abs(b[finite]).max(initial=0))
    return difference / largest if largest else math.inf if difference else 0.0


def _tolerance(contents: PlanContents, *others: str | None) -> float:
    types = {tensor.dtype for tensor in contents.tensors if tensor.place == "workspace"}
    if any(step.kernel.startswith("quantize") for step in contents.steps):
        types.add("int8")
    return max(_TOLERANCES.get(dtype or "", _F32_TOLERANCE) for dtype in [*types, *others])


def _report(
    contents: PlanContents, found: PlanDifference, agreed: list[PlanDifference], tolerance: float
) -> None:
    tensor = contents.tensors[found.tensor]
    print(f"node {found.node!r} diverges: {tensor.name!r} {tensor.dtype} {list(tensor.shape)}")
    print(f"its error is {found.error:.2g}, and the tolerance is {tolerance:g}")
    print("it comes from these steps, whose other inputs agree:")
    # A step whose result has no counterpart may be the cause too.
    checked = {each.tensor for each in agreed}
    wanted, lines = {found.tensor}, []
    for number in range(found.step, -1, -1):
        step = contents.steps[number]
        if wanted.intersection(step.writes):
            wanted.update(set(step.reads) - checked)
            lines.append(f"{number:6}  {step.kernel}  {printable(step.covers)}")
    print(*reversed(lines), sep="\n", flush=True)


def _open(options: argparse.Namespace) -> atb.Graph | Checkpoint:
    """Sets `title` to the model as it was named, and `model` to its file or folder."""
    options.title = options.model
    options.context = _arguments.make_context(options)
    for library in options.plugin:
        atb.load_plugin(Path(library))
    # A file that is missing is not a name to look up on the hub.
    if not options.model.lower().endswith(_GRAPH_SUFFIXES):
        options.model = find_model(options.model)
    path = Path(options.model)
    common = {"weights": options.weights, "context": options.context}
    if is_decoder(path):
        return atb.Decoder(path, cache=options.cache, **common)
    if options.cache:
        raise atb.Error("--cache is for decoders, and this model is not one")
    if _is_encoder(path):
        return atb.Encoder(path, **common)
    return atb.load(path, weights=options.weights)


def _is_encoder(path: Path) -> bool:
    if path.is_file():
        with contextlib.suppress(atb.Error):  # If the file is at fault, atb.load says why.
            atb.Encoder(path)  # This only maps it.
            return True
    return path.is_dir()


def _output_of(encoder: atb.Encoder) -> Output:
    return "scores" if encoder.info.labels else "embeddings"


def _graph_of(model: atb.Graph | Checkpoint) -> atb.Graph:
    if isinstance(model, atb.Encoder):
        return model.graph(_output_of(model))
    return model if isinstance(model, atb.Graph) else model.graph()


def _setup(graph: atb.Graph, inputs: dict[str, Any], context: atb.Context) -> atb.Plan:
    return graph.setup(_arrays.to_device(graph, inputs, context), context=context)


def _inputs(model: atb.Graph | Checkpoint, options: argparse.Namespace) -> dict[str, Any]:
    graph = _graph_of(model)
    if options.input:
        return _arrays.read_inputs(graph, options.input)
    if isinstance(model, atb.Graph):
        if options.shape:
            raise atb.Error("--shape is for encoders and decoders; give --size or --input")
        inputs = _arrays.make_inputs(graph, dict(options.size))
        note("inputs: " + ", ".join(_arrays.describe(*each) for each in inputs.items()))
        try:
            graph.setup(inputs, context=atb.Context(threads=1))
        except atb.Error as error:
            hint = "the inputs are made up, so try other sizes with --size AXIS=N, or give --input"
            raise atb.Error(f"{error}; {hint}", error.code) from None
        return inputs
    count, length = _shape(model, options)
    model.plan([length])  # Refuses a length that the model does not take.
    ids = np.random.default_rng(0).integers(model.info.vocab_size, size=(count, length))
    arrays = model.graph_inputs(ids) if isinstance(model, atb.Encoder) else _prompts(model, ids)
    return dict(zip((info.name for info in graph.info.inputs), arrays, strict=True))


def _shape(model: Checkpoint, options: argparse.Namespace) -> tuple[int, int]:
    if options.size:
        raise atb.Error("--size is not for encoders and decoders; give --shape")
    return options.shape or (1, min(128, model.info.max_tokens))


def _prompts(decoder: atb.Decoder, ids: Any) -> list[Any]:
    """The inputs of a step that reads each row of `ids` from its start."""
    info, page_tokens = decoder.info, 64
    count, length = ids.shape
    pages = np.arange(count * -(-length // page_tokens)).reshape(count, -1)
    offsets = np.arange(count + 1) * length
    positions = np.tile(np.arange(length), count)
    indices = [ids.ravel(), positions, pages, np.diff(offsets), offsets, offsets[1:] - 1]
    shape = atb.kv_cache_shape(
        info.cache_type,
        pages=pages.size,
        kv_heads=info.kv_heads,
        head_size=info.head_size,
        page_tokens=page_tokens,
    )
    caches = [atb.Tensor.zeros(info.cache_type, shape) for _ in range(info.layers)]
    return [*(each.astype(np.int32) for each in indices), *caches]


def _write(path: str, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
