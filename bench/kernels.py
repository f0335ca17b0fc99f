"""The suite "kernels": rows of the GEMM table against the machine's ceilings and each other."""

import itertools
import statistics
import subprocess
from dataclasses import dataclass

from bench.ceilings import measure_ceilings
from bench.race import Timing, Track
from bench.report import TIMES, Table, duration, mebibytes, met, on_threads

_WEIGHTS = ("f32", "f16", "bf16", "i8", "int8", "int8_group32", "int4_group32")
_SHARE = 0.85
_TOLERANCE = 1.05
_SWEEP_ROWS = (1, 2, 3, 4, 5, 7, 8, 13, 16, 32, 64, 127, 512)
_SWEEP_WEIGHTS = ((384, 384), (1536, 384), (768, 3072), (1000, 333))

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Row:
    kernel: str
    weight_bytes: int
    timing: Timing


def _name(weights: str, shape: Shape) -> str:
    return f"{weights} {TIMES.join(map(str, shape))}"


def _time(track: Track, weights: str, shape: Shape, rounds: int, most: int = 100) -> list[Row]:
    """The kernels for a problem, the table's choice first."""
    program = track.options.build / "bench" / "gemm_kernels"
    command = map(str, [program, weights, *shape, track.threads, rounds, most])
    lines = map(str.split, subprocess.check_output(list(command), text=True).splitlines())
    return [Row(name, int(size), Timing("", [*map(float, rest)])) for name, size, *rest in lines]


def _judged(work: float, row: Row, ceiling: float, unit: str) -> list[str]:
    rate, best = work / row.timing.median, work / min(row.timing.rounds)
    shares = [f"{rate / ceiling:.1%} ({rate / 1e9:.1f} {unit})", f"{best / ceiling:.1%}"]
    return [row.kernel, duration(row.timing.median), *shares, met(rate >= _SHARE * ceiling)]


def _against_ceilings(track: Track) -> None:
    def wanted(cases: list[tuple[str, Shape]]) -> list[tuple[str, Shape]]:
        return [case for case in cases if track.options.wants(_name(*case))]

    large = wanted([("i8", (128, 3072, 768)), ("i8", (1024, 1024, 1024)), ("i8", (999, 1001, 777))])
    one_row = wanted([(weights, (1, 131072, 4096)) for weights in _WEIGHTS[1:]])
    one_row[:0] = wanted([("f32", (1, 65536, 4096))])
    if not large and not one_row:
        return
    ceilings = measure_ceilings(track.threads)
    where = f"{on_threads(track.threads)} (ceilings: {ceilings})"
    columns = ["Kernel", "Time", "Share of ceiling", "In the best round", f"At {_SHARE:.0%}"]
    rounds = 4 * track.options.rounds + 1

    table = Table(f"Exact u8 {TIMES} i8, {where}", ["Case", *columns])
    for weights, (m, n, k) in large:
        (row,) = _time(track, weights, (m, n, k), rounds, 1)
        table.row(_name(weights, (m, n, k)), *_judged(m * n * k, row, ceilings.macs, "GMAC/s"))

    table = Table(f"One row by a weight in DRAM, {where}", ["Case", "Weight", *columns])
    for case in one_row:
        (row,) = _time(track, *case, rounds, 1)
        judged = _judged(row.weight_bytes, row, ceilings.read_bytes, "GB/s")
        table.row(_name(*case), mebibytes(row.weight_bytes), *judged)


def loss(rows: list[Timing]) -> float:
    """The first's time over the best one's. Each pair is compared round by round."""
    chosen = rows[0].rounds
    return max(
        statistics.median(a / b for a, b in zip(chosen, row.rounds, strict=True)) for row in rows
    )


def _sweep(track: Track) -> None:
    table = Table(
        f"The table's choice ÷ the best row when each is forced, {on_threads(track.threads)}",
        ["Weights", "Shapes", "Mean", "Worst", "At", "Within 5%", "Met"],
    )
    for weights in _WEIGHTS:
        losses = {}
        for m, (n, k) in itertools.product(_SWEEP_ROWS, _SWEEP_WEIGHTS):
            if track.options.wants(f"sweep {(name := _name(weights, (m, n, k)))}"):
                rows = _time(track, weights, (m, n, k), 2 * track.options.rounds + 1)
                losses[name.split()[1]] = loss([row.timing for row in rows])
        if losses:
            worst = max(losses, key=losses.__getitem__)
            within = sum(each <= _TOLERANCE for each in losses.values())
            figures = [f"{statistics.mean(losses.values()):.3f}", f"{losses[worst]:.3f}", worst]
            table.row(weights, str(len(losses)), *figures, str(within), met(within == len(losses)))


def kernels(track: Track) -> None:
    _against_ceilings(track)
    _sweep(track)
