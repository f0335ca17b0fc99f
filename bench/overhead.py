"""The suite "overhead": what a call and a new shape cost, apart from the arithmetic."""

import itertools
import json
import subprocess
from functools import partial
from pathlib import Path

from bench.encoders import atb_job
from bench.models import MINILM, token_ids
from bench.operators import Add
from bench.options import ONNX_RUNTIME
from bench.race import Timing, Track
from bench.report import TIMES, Case, Table, Target, duration, met, on_threads, race_table, ratio
from bench.worker import Job
from tools.shell import Failure


def time_in_cpp(track: Track, *cases: str) -> list[Timing]:
    """Of these cases in call_overhead.cc. Each run of the program is a round."""
    command = [
        str(track.options.build / "bench" / "call_overhead"),
        "--benchmark_format=json",
        f"--benchmark_filter=^({'|'.join(cases)})/",
        str(track.threads),
    ]
    timings = {case: Timing("", []) for case in cases}
    for _ in range(track.options.rounds):
        for result in json.loads(subprocess.check_output(command))["benchmarks"]:
            if result.get("error_occurred"):
                raise Failure(f"{result['name']}: {result['error_message']}")
            timings[result["name"].split("/")[0]].rounds.append(result["real_time"] * 1e-9)
    return list(timings.values())


def _setup_job(folder: Path, threads: int) -> Job:
    import atb

    encoder = atb.Encoder(folder, context=atb.Context(threads=threads))
    lengths = itertools.cycle(range(2, 255))  # Around 128.
    return Job(lambda: encoder.plan([next(lengths)], "hidden_states"), lambda _: None)


def overhead(track: Track) -> None:
    table = Table(
        f"Overheads, {on_threads(track.threads)}",
        ["Case", "atb", "Compared with", "Its time", "Ratio", "Target", "Met"],
    )

    def row(name: str, ours: Timing, what: str, other: Timing, limit: float) -> None:
        form, goal = (".2f", f"{limit:g}{TIMES}") if limit > 1 else (".2%", f"{limit:.0%}")
        cells = [duration(ours.median), what, duration(other.median), ratio(ours, other, form)]
        table.row(name, *cells, f"under {goal}", met(ours.median < limit * other.median))

    if track.options.wants(name := "execute of a 256-element add in C++"):
        execute, plain = time_in_cpp(track, "execute", "plain")
        row(name, execute, "a plain vectorised function", plain, 10)
    if track.options.wants(name := f"setup of {MINILM.title} for a new length"):
        setup, running = track.compare(
            partial(_setup_job, MINILM.folder), partial(atb_job, MINILM.folder, token_ids([128]))
        )
        row(name, setup, "running 128 tokens", running, 0.02)

    add = Case("execute of a 256-element add", Add(256).contestants, Target(1, ONNX_RUNTIME))
    race_table("A call from Python", [add], track)
