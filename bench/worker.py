"""A process that holds one contestant, and is frozen whenever it is not that contestant's turn.

So every library may spin its idle threads as it likes, and none takes a core from another.
"""

import ctypes
import math
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from bench.options import ATB
from tools.paths import ROOT
from tools.shell import Failure


@dataclass(frozen=True)
class Job:
    """Work that is ready to be timed."""

    call: Callable[[], Any]
    # Turns what `call` returned into an array to compare with the other contestants'. Not timed.
    answer: Callable[[Any], Any]
    # A small part of the work, for a call that is too long to repeat as a warm-up.
    warm_up: Callable[[], Any] | None = None
    # Memory that the library reads but does not own.
    borrowed: object = None


Prepare = Callable[[int], Job]  # Takes the thread count. It is pickled, to run in the worker.


class Worker:
    def __init__(self, library: str, threads: int, build: os.PathLike[str]) -> None:
        self.library = library
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as w; w.serve({theirs.fileno()})"],
                cwd=ROOT,
                env={**_environment(library, threads), "PYTHONPATH": os.path.join(build, "python")},
                stdout=sys.stderr,
                pass_fds=[theirs.fileno()],
            )
        self._connection = Connection(ours.detach())
        self._threads = threads

    def load(self, prepare: Prepare) -> tuple[Any, float]:
        """Replaces the job, and returns its answer and the seconds that the first call took."""
        answer, seconds = self._ask(_load, prepare, self._threads)
        return answer, seconds

    def turn(self, seconds: float) -> list[float]:
        """Warms up, calls the job for about this long, and returns samples of the time per call."""
        return list(self._ask(_turn, seconds))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((function, arguments))
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Failure(f"{self.library} ended with status {self._process.wait()}") from None
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return reply


def _environment(library: str, threads: int) -> dict[str, str]:
    """Ours, less whatever could hold a library to fewer threads or an older instruction set."""
    limits = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "ATEN_CPU_")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(limits)}
    environment["OMP_NUM_THREADS"] = str(threads)
    if library != ATB:
        # Otherwise glibc hands large temporaries back to the kernel, and each call faults them in.
        environment.update(MALLOC_MMAP_THRESHOLD_=str(1 << 25), MALLOC_TRIM_THRESHOLD_=str(1 << 31))
    return environment


# The rest runs in the worker.

_WARM_UP_SECONDS = 0.02
_SAMPLE_SECONDS = 0.001  # Shorter calls are timed in batches, so that the clock's cost vanishes.
_jobs: list[Job] = []  # At most one.


def serve(descriptor: int) -> None:
    # A frozen process would never notice that its parent has gone.
    pr_set_pdeathsig = 1
    ctypes.CDLL(None).prctl(pr_set_pdeathsig, ctypes.c_ulong(signal.SIGKILL))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    connection = Connection(descriptor)
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


def _load(prepare: Prepare, threads: int) -> tuple[Any, float]:
    _jobs.clear()
    job = prepare(threads)
    _jobs.append(job)
    if job.warm_up:
        job.warm_up()
    start = time.perf_counter()
    result = job.call()
    seconds = time.perf_counter() - start
    return job.answer(result), seconds


def _turn(seconds: float) -> list[float]:
    (job,) = _jobs
    warm = statistics.median(_samples(job.warm_up or job.call, 1, _WARM_UP_SECONDS))
    return _samples(job.call, 1 if job.warm_up else math.ceil(_SAMPLE_SECONDS / warm), seconds)


def _samples(call: Callable[[], Any], batch: int, seconds: float) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((time.perf_counter() - start) / batch)
    return samples
