"""The time that each step of a plan takes, as a table and as a trace."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import atb
from atb import _atb
from atb._console import printable, repeat, table
from atb._records import Ceilings, PlanStep

# Enough for a steady median, however quick the graph is.
_MAX_RUNS = 1000


@dataclass(frozen=True)
class Work:
    seconds: float
    bytes: float
    float_operations: float
    integer_operations: float

    @staticmethod
    def total(parts: Sequence[Work]) -> Work:
        return Work(*(sum(vars(part)[name] for part in parts) for name in Work.__annotations__))

    def bound(self, ceilings: Ceilings) -> tuple[float, str]:
        """The least time that the ceilings allow, and which of them sets it."""
        floats = self.float_operations / ceilings.float_operations
        integers = self.integer_operations / ceilings.integer_operations
        compute = floats + integers, "f32" if floats >= integers else "int8"
        return max(compute, (self.bytes / ceilings.bytes, "memory"))


class Profile:
    def __init__(
        self, graph: atb.Graph, inputs: dict[str, Any], context: atb.Context, seconds: float
    ) -> None:
        plan = graph.setup(inputs, context=context)
        self._steps = _atb.plan_contents(plan).steps
        workspace = context.allocate(plan.workspace_bytes)
        out = graph.run(inputs, context=context)
        graph.execute(plan, inputs, out, workspace, context=context)  # Faults the workspace in.
        runs = [
            _atb.time_steps(graph, plan, inputs, out, workspace, context)
            for _ in zip(range(_MAX_RUNS), repeat(seconds), strict=False)
        ]
        self.runs = len(runs)
        self._typical_run = sorted(runs, key=lambda run: run[-1][1] if run else 0)[len(runs) // 2]
        self._work = [
            _work(step, statistics.median(run[i][1] - run[i][0] for run in runs))
            for i, step in enumerate(self._steps)
        ]
        self._ceilings = _atb.measure_ceilings(context)

    def lines(self) -> Iterator[str]:
        whole = Work.total(self._work)
        columns = ["µs", "share", "GFLOP/s", "GB/s", "of ceiling"]
        rows = [
            [str(i), *self._cells([work], whole), step.kernel, printable(step.covers)]
            for i, (step, work) in enumerate(zip(self._steps, self._work, strict=True))
        ]
        yield from table([["step", *columns, "kernel", "covers"], *rows], numbers=5)
        yield ""
        kernels = defaultdict(list)
        for step, work in zip(self._steps, self._work, strict=True):
            kernels[step.kernel].append(work)
        groups = sorted(kernels.items(), key=lambda item: -Work.total(item[1]).seconds)
        rows = [
            [str(len(parts)), *self._cells(parts, whole), name]
            for name, parts in [*groups, ("all", self._work)]
        ]
        yield from table([["steps", *columns, "kernel"], *rows], numbers=5)
        yield ""
        floats, integers, read = (f"{rate / 1e9:.1f}" for rate in self._ceilings)
        yield f"ceilings: f32 {floats} GFLOP/s, int8 {integers} GOP/s, memory {read} GB/s"

    def _cells(self, parts: Sequence[Work], whole: Work) -> list[str]:
        work = Work.total(parts)
        seconds = max(work.seconds, 1e-9)
        operations = work.float_operations + work.integer_operations
        least = sum(part.bound(self._ceilings)[0] for part in parts)
        return [
            f"{work.seconds * 1e6:.1f}",
            f"{work.seconds / max(whole.seconds, 1e-9):.1%}",
            f"{operations / seconds / 1e9:.1f}" if operations else "",
            f"{work.bytes / seconds / 1e9:.1f}",
            f"{least / seconds:4.0%} {work.bound(self._ceilings)[1]}",
        ]

    def trace(self) -> str:
        """The run of median length, in the Trace Event format that Perfetto opens."""
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "args": {"name": "atb"}},
            {"ph": "M", "name": "thread_name", "args": {"name": "cpu"}},
        ]
        for i, (step, (start, end)) in enumerate(zip(self._steps, self._typical_run, strict=True)):
            operations = step.float_operations + step.integer_operations
            details = {"kernel": step.kernel, "bytes": step.bytes, "operations": operations}
            events.append(
                {
                    "ph": "X",
                    "name": step.covers,
                    "cat": step.kernel,
                    "ts": round(start * 1e6, 3),
                    "dur": round((end - start) * 1e6, 3),
                    "args": {"step": i, **details},
                }
            )
        placed = [{**event, "pid": 1, "tid": 1} for event in events]
        return json.dumps({"traceEvents": placed, "displayTimeUnit": "ns"}) + "\n"


def _work(step: PlanStep, seconds: float) -> Work:
    return Work(seconds, step.bytes, step.float_operations, step.integer_operations)
