"""Runs clang-tidy, skipping each file that has passed before with the very same input."""

import functools
import hashlib
import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.paths import BIN, CACHE, ROOT
from tools.shell import JOBS, Failure, say

_PASSED = CACHE / "clang-tidy"


def check(build: Path, sources: list[Path]) -> None:
    """Checks each source, and the project's headers that it includes, as `build` compiles it."""
    database = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): shlex.split(entry["command"]) for entry in database}
    if unbuilt := [str(source) for source in sources if source not in commands]:
        raise Failure("no CMake target compiles " + ", ".join(unbuilt))
    version = subprocess.check_output([BIN / "clang-tidy", "--version"], text=True)
    _PASSED.mkdir(parents=True, exist_ok=True)

    def passes(source: Path) -> bool:
        record = _PASSED / _key(source, commands[source], build, version)
        if record.exists():
            return True
        command = [str(word) for word in (BIN / "clang-tidy", "-p", build, "--quiet", source)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            say(result.stdout + result.stderr)
            return False
        say(f"checked {source.relative_to(ROOT)}")
        record.touch()
        return True

    with ThreadPoolExecutor(JOBS) as pool:
        failures = list(pool.map(passes, sources)).count(False)
    if failures:
        raise Failure(f"clang-tidy found faults in {failures} of {len(sources)} files")


def _key(source: Path, command: list[str], build: Path, version: str) -> str:
    """A hash of all that decides the result, and of nothing that differs between clones.

    It covers whole files and not the preprocessor's output, since comments and macros count.
    """
    configs = [path for folder in source.parents if (path := folder / ".clang-tidy").exists()]
    files = [*configs, *_files_read(command, build)]
    parts = [version, *command, *(f"{path} {_digest(path)}" for path in files)]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def _files_read(command: list[str], build: Path) -> list[Path]:
    output = command.index("-o")
    listing = [*command[:output], *command[output + 2 :], "-M"]
    result = subprocess.run(listing, cwd=build, capture_output=True, text=True)
    if result.returncode != 0:
        raise Failure(result.stderr)
    # A Makefile rule: the target, then paths in which a backslash escapes the next character.
    words = re.findall(r"(?:\\.|[^\s\\])+", result.stdout)[1:]
    return [build / re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]


@functools.cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
