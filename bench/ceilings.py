"""The machine's limits, as ceilings.cc measures them."""

import subprocess
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Ceilings:
    flops: float  # Per second, as are the others.
    macs: float  # Exact multiply-adds of any two bytes.
    read_bytes: float

    def __str__(self) -> str:
        flops, macs, read = (f"{rate / 1e9:.1f}" for rate in astuple(self))
        return f"FMA {flops} GFLOP/s, exact int8 {macs} GMAC/s, read {read} GB/s"


_best: dict[int, Ceilings] = {}


def measure_ceilings(build: Path, threads: int) -> Ceilings:
    """The best of this measurement and the earlier ones, since a low ceiling would flatter atb."""
    printed = subprocess.check_output([build / "bench" / "ceilings", str(threads)], text=True)
    before = astuple(_best.get(threads, Ceilings(0, 0, 0)))
    _best[threads] = Ceilings(*map(max, map(float, printed.split()), before))
    return _best[threads]
