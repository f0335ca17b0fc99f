"""The suite "plugins": what a plugin's operator costs beside a built-in one."""

from functools import partial
from pathlib import Path

import numpy as np

from bench.operators import execute_job
from bench.overhead import time_in_cpp
from bench.race import Track
from bench.report import Table, duration, met, on_threads, ratio
from bench.worker import Job

_CAP = 30.0
_MOST_SLOWER = 1.05
_MOST_SECONDS_MORE = 100e-9


def _capped_linear(library: Path | None, m: int, n: int, k: int, threads: int) -> Job:
    """cap·tanh(x·wᵀ / cap), with the plugin in `library` or else with built-in operators."""
    import atb

    random = np.random.default_rng(0)
    constants = {"w": random.standard_normal((n, k), np.float32)}
    nodes = [(atb.Operation("Linear"), ["x", "w"], ["sums"])]
    if library:
        atb.load_plugin(library)
        nodes.append((atb.Operation("my_ops.SoftCap", cap=_CAP), ["sums"], ["y"]))
    else:
        constants["cap"] = np.array(_CAP, np.float32)
        nodes += [
            (atb.Operation("Elementwise", op="div"), ["sums", "cap"], ["scaled"]),
            (atb.Operation("Activation", activation="tanh"), ["scaled"], ["squeezed"]),
            (atb.Operation("Elementwise", op="mul"), ["cap", "squeezed"], ["y"]),
        ]
    graph = atb.Graph(inputs=["x"], outputs=["y"], constants=constants, nodes=nodes)
    x = random.standard_normal((m, k), np.float32)
    return execute_job(graph, [x], np.empty((m, n), np.float32), threads)


def plugins(track: Track) -> None:
    table = Table(
        f"Plugins, {on_threads(track.threads)}",
        ["Case", "Plugin", "Built-in", "Plugin ÷ built-in", "Target", "Met"],
    )
    library = track.options.build / "plugins" / "libmy_ops.so"
    for shape in (128, 1536, 384), (127, 1000, 33):
        if track.options.wants(name := "Linear {}x{}x{} and a soft cap".format(*shape)):
            first, second = (partial(_capped_linear, each, *shape) for each in (library, None))
            ours, builtin = track.compare(first, second, same_answer=True)
            cells = [duration(ours.median), duration(builtin.median), ratio(ours, builtin)]
            table.row(name, *cells, "1.05", met(ours.median <= _MOST_SLOWER * builtin.median))

    for language, case, other in ("C", "c_plugin", "add"), ("C++", "cpp_plugin", "tanh"):
        if track.options.wants(name := f"A call on one element, plugin in {language}"):
            ours, builtin = time_in_cpp(track, case, other)
            cells = [duration(ours.median), duration(builtin.median), ratio(ours, builtin)]
            close = ours.median - builtin.median < _MOST_SECONDS_MORE
            table.row(name, *cells, "under 100 ns more", met(close))
