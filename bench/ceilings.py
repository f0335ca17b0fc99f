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


def measure_ceilings(build: Path, threads: int) -> Ceilings:
    printed = subprocess.check_output([build / "bench" / "ceilings", str(threads)], text=True)
    return Ceilings(*map(float, printed.split()))
