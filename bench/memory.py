"""The suite "memory": the encoder's workspace, and the peak of a process that runs it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.models import BERT_BASE, MINILM, Model, token_ids
from bench.race import Track
from bench.report import TIMES, Table, mebibytes, met, on_threads

# Prints the peak in KiB after the import, and again after loading and running the model. Unlike
# getrusage, VmHWM starts afresh at exec.
_FRESH_PROCESS = """
import json, re, sys
import atb, numpy
def peak():
    with open("/proc/self/status") as status:
        print(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
folder, threads, sequences = json.load(sys.stdin)
peak()
atb.Encoder(folder, context=atb.Context(threads=threads)).hidden_states(sequences)
peak()
"""


def _workspace(model: Model, layers: int, lengths: list[int], threads: int) -> tuple[int, int]:
    """The bytes and their lower bound, for the model cut down to its first layers."""
    import atb

    with tempfile.TemporaryDirectory() as scratch:
        config = {**model.config, "num_hidden_layers": layers}
        Path(scratch, "config.json").write_text(json.dumps(config))
        Path(scratch, "model.safetensors").symlink_to(model.folder / "model.safetensors")
        encoder = atb.Encoder(scratch, context=atb.Context(threads=threads))
        plan = encoder.plan(lengths, "hidden_states")
        return plan.workspace_bytes, plan.workspace_lower_bound


def _peaks(model: Model, lengths: list[int], track: Track) -> tuple[int, int]:
    """In bytes: of the interpreter alone, and with the model."""
    printed = subprocess.check_output(
        [sys.executable, "-c", _FRESH_PROCESS],
        input=json.dumps([str(model.folder), track.threads, token_ids(lengths)]),
        env={**os.environ, "PYTHONPATH": str(track.options.build / "python")},
        text=True,
    )
    interpreter, whole = (1024 * int(word) for word in printed.split())
    return interpreter, whole


def memory(track: Track) -> None:
    workspaces = Table(
        f"Workspace in bytes, {on_threads(track.threads)}",
        ["Case", "Workspace", "Lower bound", "Excess", "With 2 layers", "Target", "Met"],
    )
    peaks = []
    shapes = [(MINILM, 1, 128), (MINILM, 3, 37), (MINILM, 8, 128), (MINILM, 1, 512)]
    for model, count, length in [*shapes, (BERT_BASE, 1, 128)]:
        name, lengths = f"{model.title} {count}x{length}", [length] * count
        if not track.options.wants(name):
            continue
        size, bound = _workspace(model, model.config["num_hidden_layers"], lengths, track.threads)
        shallow, _ = _workspace(model, 2, lengths, track.threads)
        cells = [f"{size:,}", f"{bound:,}", f"{size / bound - 1:.1%}", f"{shallow:,}"]
        workspaces.row(name, *cells, "5%, and no growth", met(size <= min(1.05 * bound, shallow)))
        peaks.append((name, model.weight_bytes(), size, *_peaks(model, lengths, track)))

    table = Table(
        f"Peak resident memory of a fresh process, {on_threads(track.threads)}",
        [
            "Case",
            "Peak",
            "Weights",
            "Workspace",
            "Interpreter",
            f"1.25{TIMES} weights + both",
            "Met",
        ],
    )
    for name, weights, workspace, interpreter, peak in peaks:
        limit = 1.25 * weights + workspace + interpreter
        sizes = map(mebibytes, [peak, weights, workspace, interpreter, limit])
        table.row(name, *sizes, met(peak < limit))
