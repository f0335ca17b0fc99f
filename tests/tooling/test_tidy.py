"""A stale entry in clang-tidy's cache would hide faults, so its key must follow every input."""

import pytest

from tools import tidy

FILES = {
    "a.cc": '#include "b c.h"\n',
    "b c.h": "int b;  // NOLINT\n",
    ".clang-tidy": "Checks: '*'\n",
}


@pytest.fixture
def key(tmp_path, monkeypatch):
    def in_clone(name, changes=None, flag="-O2", version="1"):
        root = tmp_path / name
        root.mkdir()
        for file, text in (FILES | (changes or {})).items():
            (root / file).write_text(text)
        monkeypatch.setattr(tidy, "ROOT", root)
        command = ["c++", flag, f"-I{root}", "-o", "a.o", "-c", str(root / "a.cc")]
        return tidy._key(root / "a.cc", command, root, version)

    return in_clone


def test_clones_in_different_folders_share_a_key(key):
    assert key("one") == key("another one")


@pytest.mark.parametrize(
    "change",
    [
        {"changes": {"b c.h": "int b;\n"}},
        {"changes": {"a.cc": FILES["a.cc"] + "int a;\n"}},
        {"changes": {".clang-tidy": "Checks: '-*'\n"}},
        {"flag": "-DA"},
        {"version": "2"},
    ],
)
def test_a_change_to_any_input_changes_the_key(key, change):
    assert key("one") != key("two", **change)
