"""What the commands share."""

import sys
import time
from collections.abc import Iterator


def note(message: str) -> None:
    print("atb:", " ".join(message.splitlines()), file=sys.stderr)


def repeat(seconds: float) -> Iterator[float]:
    """The time now, at least three times and until `seconds` have passed."""
    end = time.perf_counter() + seconds
    count = 0
    while count < 3 or time.perf_counter() < end:
        count += 1
        yield time.perf_counter()
