"""Lines of UTF-8 from a file, however it was compressed or encoded."""

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.limits import MAX_LINE_BYTES as MAX_LINE_BYTES
from otel_bridge.inputs.limits import MAX_TEXT_LINE_BYTES, TOO_LONG

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_ERRORS = (OSError, EOFError, zlib.error, zstd.ZstdError, UnicodeError)

_BUFFER_BYTES = 2**14
# By a file's first two bytes, as a pipe has no name to go by.
_DECOMPRESSORS: dict[bytes, Callable[[io.BufferedReader], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5": zstd.open,
}


class LogFile(NamedTuple):
    """A file to read. `name` is what messages call it, which differs for standard input."""

    path: str
    name: str


class _Converted(io.RawIOBase):
    """A stream over a function that gives at most so many bytes. It has no offsets to seek to."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._ready = read, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        ready = self._ready or self._read(_BUFFER_BYTES)
        size = min(len(buffer), len(ready))
        buffer[:size], self._ready = ready[:size], ready[size:]
        return size


@contextmanager
def open_utf8(path: str) -> Iterator[io.BufferedReader]:
    """Open a file as UTF-8 bytes without a byte-order mark. Reading may raise READ_ERRORS.

    The stream is seekable only if the file is just those bytes.
    """
    with io.FileIO(path) as plain:
        stream: io.BufferedReader[Any] = io.BufferedReader(plain, _BUFFER_BYTES)
        if decompress := _DECOMPRESSORS.get(stream.peek(4)[:2]):
            stream = io.BufferedReader(_Converted(decompress(stream).read1))
        # A crash can leave zeros at the start of a file, and they tell nothing.
        encoding = json.detect_encoding(stream.peek(4)[:4].replace(b"\0\0\0\0", b""))
        if encoding != "utf-8":
            errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
            text = io.TextIOWrapper(stream, encoding, errors, newline="\n")
            stream = io.BufferedReader(_Converted(lambda n: text.readline(n).encode(errors=errors)))
        yield stream


def describe(error: BaseException) -> str:
    """An error's cause, without the path that messages give already."""
    if isinstance(error, EOFError):
        return "the compressed file is cut off"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def lines(file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, bytes]]:
    """Yield numbered lines with their endings. Only a line feed ends a line."""
    number = 0
    try:
        with open_utf8(file.path) as stream:
            pieces = iter(partial(stream.readline, MAX_LINE_BYTES), b"")
            for number, line in enumerate(pieces, 1):
                if len(line) < MAX_LINE_BYTES or line.endswith(b"\n"):
                    yield number, line
                    continue
                diagnostics.bad(file.name, number, TOO_LONG)
                while line and not line.endswith(b"\n"):
                    line = stream.readline(_BUFFER_BYTES)
    except READ_ERRORS as error:
        diagnostics.bad(file.name, number and number + 1, f"cannot be read: {describe(error)}")


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


def decode(line: bytes) -> str:
    """Text from UTF-8. A stray byte is read in the Windows code page that editors save in."""
    return line.decode(errors="windows-1252")


def text_lines(file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, str]]:
    """Yield numbered lines of prose or tables, without their endings."""
    extra = 0
    for number, line in lines(file, diagnostics):
        # A lone carriage return ends lines in old Mac files, and is never data in these formats.
        parts = io.BytesIO(line.rstrip(b"\r\n").replace(b"\r", b"\n") + b"\n")
        for offset, part in enumerate(parts):
            if len(part) > MAX_TEXT_LINE_BYTES:
                cause = f"line is longer than {MAX_TEXT_LINE_BYTES >> 10} KiB"
                diagnostics.bad(file.name, number + extra + offset, cause)
            else:
                yield number + extra + offset, decode(part[:-1])
        extra += offset
