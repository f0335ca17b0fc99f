"""The machine's limits, as atb measures them."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Ceilings:
    flops: float  # Per second, as are the others.
    macs: float  # Exact multiply-adds of any two bytes.
    read_bytes: float

    def __str__(self) -> str:
        flops, macs, read = (f"{rate / 1e9:.1f}" for rate in astuple(self))
        return f"FMA {flops} GFLOP/s, exact int8 {macs} GMAC/s, read {read} GB/s"


_FIRST_TRIES = 3
_best: dict[int, Ceilings] = {}


def measure_ceilings(threads: int) -> Ceilings:
    """The best of this measurement and the earlier ones, since a low ceiling would flatter atb."""
    import atb

    context = atb.Context(threads=threads, isa=atb.supported_isas()[0])
    # A virtual machine can be a core short for the whole of one measurement.
    for _ in range(1 if threads in _best else _FIRST_TRIES):
        found = atb._atb.measure_ceilings(context)
        now = found.float_operations, found.integer_operations / 2, found.bytes
        before = astuple(_best.get(threads, Ceilings(0, 0, 0)))
        _best[threads] = Ceilings(*map(max, now, before))
    return _best[threads]
