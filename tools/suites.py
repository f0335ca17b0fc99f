"""The suites of `./dev test`. Each installs and builds what it needs, so any can run alone."""

import functools
from collections.abc import Callable
from pathlib import Path

from tools import cmake, conda, cross, examples, python_env, races, system
from tools.paths import PYTHON
from tools.shell import run

# The test programs that other compilers and libraries are tried with. Between them they reach
# Highway, the GEMM kernels' assembly, Boost, protobuf and DLPack.
_SOME_TESTS = ["core_test", "kernels_test", "gemm_test", "graph_test", "models_test"]


@functools.cache
def _dev_build() -> Path:
    python_env.install(python_env.BUILD)
    return cmake.build("dev", *cmake.WITH_EVERYTHING)


def _pytest(packages: list[str], *arguments: str) -> None:
    python_env.install(packages)
    run(PYTHON, "-m", "pytest", "-q", "-ra", *arguments, env=cmake.python_path(_dev_build()))


def cpp() -> None:
    _dev_build()
    cmake.run_tests("dev")


def device_cases() -> None:
    """Every case of the table on each device, which compiles many hundreds of kernels."""
    _dev_build()
    # Otherwise PoCL makes each kernel's machine code twice: for atb's cache, and at its launch.
    settings = {"ATB_TEST_WHOLE_TABLE": "1", "POCL_WORK_GROUP_SPECIALIZATION": "0"}
    cmake.run_tests("dev", "-R", "DeviceCases|Nvrtc", "--timeout", "3600", env=settings)


def on_a_simulator() -> None:
    system.install(system.RACES)
    races.check(_dev_build() / "tests" / "devices_test")


def run_examples() -> None:
    examples.run_programs(_dev_build() / "examples", _dev_build())
    examples.run_scripts(_dev_build())


def package() -> None:
    cmake.build("shared")
    _pytest(python_env.PACKAGE, "tests/package/test_installed.py")


def sources() -> None:
    _pytest(python_env.PACKAGE, "tests/package/test_sources.py")


def wheel() -> None:
    system.install(system.WHEEL)
    python_env.install(python_env.WHEEL)
    run(PYTHON, "-m", "pytest", "-q", "-ra", "tests/package/test_wheel.py")


def in_own_build(preset: str, *options: str) -> None:
    cmake.build(preset, *options)
    cmake.run_tests(preset)


def arm() -> None:
    system.install(system.ARM)
    in_own_build("arm", *cross.protobuf_options())


def _run_some_tests(build: Path) -> None:
    cmake.make(build, *_SOME_TESTS)
    for program in _SOME_TESTS:
        run(build / "tests" / program, "--gtest_brief=1", cwd=build / "tests")


QUICK: dict[str, Callable[[], None]] = {
    "cpp": cpp,
    "python": lambda: _pytest(python_env.TEST, "-m", "not full"),
    "examples": run_examples,
    "package": package,
}
FULL: dict[str, Callable[[], None]] = {
    **QUICK,
    "models": lambda: _pytest(python_env.TEST, "-m", "full"),
    "cluster": lambda: _pytest(python_env.CLUSTER, "tests/cluster"),
    "device-cases": device_cases,
    "races": on_a_simulator,
    "asan": lambda: in_own_build("asan"),
    "tsan": lambda: in_own_build("tsan"),
    "arm": arm,
    "sources": sources,
    "wheel": wheel,
    "clang": lambda: _run_some_tests(cmake.configure("clang")),
    "conda": lambda: _run_some_tests(conda.configure()),
}
