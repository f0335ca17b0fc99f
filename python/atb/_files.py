"""The command line's files: texts in, vectors out."""

from __future__ import annotations

import codecs
import contextlib
import io
import os
import secrets
import select
import stat
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from atb._records import Error

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Write = Callable[[NDArray[np.float32]], None]

MAX_LINE_CHARS = 100_000_000
_READ_BYTES = 1 << 16
# Stands for bytes that cannot be decoded, so that they are found in their line, not their block.
# No valid text holds a lone surrogate.
_BAD = "\udcff"
# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
]


class LineReader:
    """The lines of a file or pipe, in UTF-8 or in what its byte order mark says."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._lines = 0
        status = os.fstat(descriptor)
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.bytes_read = 0

    def chunks(self) -> Iterator[list[str]]:
        """Lines as they arrive, so that a program at the other end of a pipe gets its answers."""
        data, encoding = self._start()
        decoder = codecs.getincrementaldecoder(encoding)("atb.mark")
        newlines = io.IncrementalNewlineDecoder(decoder, translate=True)
        pending: list[str] = []
        pending_chars = 0
        while True:
            *ended, rest = newlines.decode(data, final=not data).split("\n")
            if ended:
                ended[0] = "".join(pending) + ended[0]
                pending, pending_chars = [], 0
                yield [self._checked(line, encoding) for line in ended]
            pending.append(rest)
            pending_chars += len(rest)
            if pending_chars > MAX_LINE_CHARS:
                where = f"{self._name}, line {self._lines + 1}"
                raise Error(f"{where}: longer than {MAX_LINE_CHARS} characters", "limit_exceeded")
            if not data:
                break
            data = self._read()
        if pending_chars:
            yield [self._checked("".join(pending), encoding)]

    def _start(self) -> tuple[bytes, str]:
        """The first bytes after any byte order mark, and the encoding."""
        data = b""
        while any(mark.startswith(data) for mark, _ in _MARKS) and (more := self._read()):
            data += more
        for mark, encoding in _MARKS:
            if data.startswith(mark):
                return data[len(mark) :], encoding
        return data, "utf-8"

    def _read(self) -> bytes:
        # Another program may have left a shared pipe non-blocking.
        select.select([self._descriptor], [], [])
        data = os.read(self._descriptor, _READ_BYTES)
        self.bytes_read += len(data)
        return data

    def _checked(self, line: str, encoding: str) -> str:
        self._lines += 1
        if _BAD in line:
            problem = f"not valid {encoding.upper()}"
        elif "\0" in line:
            problem = (
                "holds a null character, as binary data or UTF-16 without a byte order mark do"
            )
        else:
            # Files that were joined end to end keep their marks.
            return line.removeprefix("\ufeff")
        raise Error(f"{self._name}, line {self._lines}: {problem}; save it as UTF-8", "bad_file")


def _mark_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return _BAD, error.end


codecs.register_error("atb.mark", _mark_bad_bytes)


@contextlib.contextmanager
def open_vectors(path: str | None, width: int) -> Iterator[Write]:
    """A function that writes rows to a .npy or .jsonl file, or as JSON lines to stdout."""
    if path is None:
        yield lambda rows: _write_json_lines(sys.stdout.buffer, rows)
        return
    with replacing(path) as file:
        if not path.lower().endswith(".npy"):
            yield lambda rows: _write_json_lines(file, rows)
            return
        count = 0

        def write(rows: NDArray[np.float32]) -> None:
            nonlocal count
            file.write(rows.tobytes())
            count += len(rows)

        _write_npy_header(file, 0, width)
        yield write
        file.seek(0)
        _write_npy_header(file, count, width)


def _write_npy_header(file: BinaryIO, count: int, width: int) -> None:
    from numpy.lib import format as npy

    # NumPy pads a header so that its length does not depend on the size of the first axis.
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
    npy.write_array_header_1_0(file, header)


def _write_json_lines(file: BinaryIO, rows: NDArray[np.float32]) -> None:
    import numpy as np

    if not np.isfinite(rows).all():
        raise Error("the model gave NaN or infinity, which JSON cannot hold; check its weights")
    # Nine digits identify an f32.
    line = "[" + ", ".join(["%.9g"] * rows.shape[1]) + "]\n"
    for row in rows:
        file.write((line % tuple(row.tolist())).encode())
    file.flush()


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block succeeds."""
    target = os.path.realpath(path)
    exists = os.path.exists(target)
    if exists and not os.path.isfile(target):
        raise Error(f"cannot write {path!r}: it is not a regular file")
    temporary = os.path.join(os.path.dirname(target), f".atb-{secrets.token_hex(8)}.tmp")
    try:
        try:
            file = open(temporary, "xb")  # noqa: SIM115
        except OSError as error:
            raise Error(f"cannot write {path!r}: {error.strerror}") from error
        with file:
            if exists:
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)
