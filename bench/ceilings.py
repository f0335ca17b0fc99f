"""The machine's limits, as ceilings.cc measures them."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Ceilings:
    flops: float  # Per second, as is the next.
    read_bytes: float

    def __str__(self) -> str:
        return f"FMA {self.flops / 1e9:.1f} GFLOP/s, read {self.read_bytes / 1e9:.1f} GB/s"


_best: dict[int, Ceilings] = {}


def measure_ceilings(build: Path, threads: int) -> Ceilings:
    """The best of this measurement and the earlier ones, since a low ceiling would flatter atb."""
    printed = subprocess.check_output([build / "bench" / "ceilings", str(threads)], text=True)
    flops, read_bytes = map(float, printed.split())
    before = _best.get(threads, Ceilings(0, 0))
    _best[threads] = Ceilings(max(flops, before.flops), max(read_bytes, before.read_bytes))
    return _best[threads]
