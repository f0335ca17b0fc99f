"""Configuring and building the presets in CMakePresets.json."""

from pathlib import Path

from tools.paths import PYTHON, ROOT
from tools.shell import JOBS, run

WITH_PYTHON = ("-DATB_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={PYTHON}")
WITH_BENCH = (*WITH_PYTHON, "-DATB_BUILD_BENCH=ON")
WITH_EVERYTHING = (*WITH_BENCH, "-DATB_BUILD_EXAMPLES=ON")


def configure(preset: str, *options: str) -> Path:
    """Returns the build folder."""
    run("cmake", "--preset", preset, "--log-level=WARNING", *options, chatter=True)
    return ROOT / "build" / preset


def build(preset: str, *options: str) -> Path:
    """Returns the build folder."""
    folder = configure(preset, *options)
    run("cmake", "--build", folder, "--parallel", str(JOBS), chatter=True)
    return folder


def python_path(folder: Path) -> dict[str, str]:
    """The environment in which `import atb` finds the package built in this folder."""
    return {"PYTHONPATH": str(folder / "python")}
