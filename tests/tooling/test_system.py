"""Installing system packages, against a stand-in for apt."""

import shlex
import shutil

import pytest

from tools import system
from tools.shell import Failure


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only folder on the PATH."""
    (tmp_path / "env").symlink_to(shutil.which("env"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def add_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def needs(log):
    return [
        system.Need("Ninja", "ninja-build", lambda: True),
        system.Need("Boost", "libboost-dev", lambda: log.exists() and "install" in log.read_text()),
    ]


@pytest.mark.parametrize(
    ("version", "package"), [("1.74.0.3", "libboost1.81-dev"), ("1.83.0.2", "libboost-dev")]
)
def test_installs_only_what_is_missing_and_a_boost_that_is_new_enough(programs, version, package):
    log = programs / "log"
    add_program(programs, "sudo", 'exec "$@"')
    add_program(programs, "apt-get", f'echo "$@" >> {shlex.quote(str(log))}')
    add_program(programs, "apt-cache", f"echo 'Version: {version}'")
    system.install(needs(log))
    system.install(needs(log))
    commands = [
        [word for word in line.split() if word[0] != "-"] for line in log.read_text().splitlines()
    ]
    assert commands == [["update"], ["install", package]]


def test_without_apt_it_lists_what_is_missing(programs):
    with pytest.raises(Failure, match=r"again:\n  Boost \(Debian: libboost-dev\)$"):
        system.install(needs(programs / "log"))
