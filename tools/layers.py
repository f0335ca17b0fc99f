"""Checks that includes point only downwards: at a file's own layer, lower ones and the API."""

import re
from collections.abc import Iterator
from pathlib import Path

_INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
_STANDARD_HEADER = re.compile(r"[a-z_]+|(math|stddef|stdint|stdio|string)\.h")


def violations(root: Path) -> Iterator[str]:
    """A "file:line: message" for each include that breaks the order in CMakeLists.txt."""
    root = root.resolve()
    declared = re.findall(
        r"^atb_add_layer\(\w+ (\S+)\)", (root / "CMakeLists.txt").read_text(), re.M
    )
    layers = [root / folder for folder in ("include", *declared, "python")]
    for depth, layer in enumerate(layers):
        for path in sorted([*layer.rglob("*.h"), *layer.rglob("*.cc")]):
            for number, name in _includes(path):
                where = f"{path.relative_to(root)}:{number}: includes {name}"
                target = _resolve(name, [path.parent, root / "include", root / "src", root])
                if target is None:
                    if depth == 0 and not _STANDARD_HEADER.fullmatch(name):
                        yield f"{where}, but the public API may use only the standard library"
                elif not any(target.is_relative_to(lower) for lower in layers[: depth + 1]):
                    yield f"{where}, which is neither in {layer.relative_to(root)} nor below it"


def _includes(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := _INCLUDE.match(line):
            yield number, match[1]


def _resolve(name: str, folders: list[Path]) -> Path | None:
    """The project's file that an include names, or None for a dependency's."""
    return next((path.resolve() for folder in folders if (path := folder / name).is_file()), None)
