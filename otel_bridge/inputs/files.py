"""Lines of UTF-8 from a file, however it was compressed or encoded."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, NamedTuple, cast

from otel_bridge.diagnostics import Diagnostics

MAX_LINE_BYTES = 32 * 2**20
_BUFFER_BYTES = 2**14


class LogFile(NamedTuple):
    """A file to read. `name` is what messages call it, which differs for standard input."""

    path: str
    name: str


class _Chunks(io.RawIOBase):
    """A readable stream over pieces of bytes."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._ready = self._ready or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


def _buffered(chunks: Iterator[bytes]) -> io.BufferedReader:
    return cast("io.BufferedReader", io.BufferedReader(_Chunks(chunks), _BUFFER_BYTES))


def _transcoded(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    chunks = iter(partial(stream.read, _BUFFER_BYTES), b"")
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))


def _unzstd(stream: IO[bytes]) -> Iterator[bytes]:
    """Decompress frame by frame, as the library's own reader ends a cut file silently."""
    import zstandard

    frame = zstandard.ZstdDecompressor().decompressobj()
    # Small reads bound what one step can expand to.
    while data := stream.read(2048):
        while data:
            if frame.eof:
                frame = zstandard.ZstdDecompressor().decompressobj()
            try:
                yield frame.decompress(data)
            except zstandard.ZstdError as error:
                raise OSError(str(error)) from error
            data = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise EOFError("the compressed file is cut off")


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Logs open with ASCII, so without a mark UTF-16 shows as every other byte being zero.
    shape = tuple(byte != 0 for byte in start)
    if shape == (True, False, True, False):
        return "utf-16-le"
    return "utf-16-be" if shape == (False, True, False, True) else None


READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)


_UNUSUAL_STARTS = (b"\x1f", b"\x28", b"\xef", b"\xfe", b"\xff")


def open_utf8(path: str) -> AbstractContextManager[IO[bytes]]:
    """Open a file as UTF-8 bytes without a byte-order mark. Reading may raise READ_ERRORS."""
    stream = cast("io.BufferedReader", io.BufferedReader(io.FileIO(path), _BUFFER_BYTES))
    try:
        start = stream.peek(4)[:4]
    except OSError:
        stream.close()
        raise
    return _unwrapped(stream) if start.startswith(_UNUSUAL_STARTS) or 0 in start else stream


@contextmanager
def _unwrapped(stream: io.BufferedReader) -> Iterator[IO[bytes]]:
    with stream:
        start = stream.peek(4)[:4]
        if start.startswith(b"\x1f\x8b"):
            import gzip

            stream = _buffered(
                iter(partial(gzip.GzipFile(fileobj=stream).read1, _BUFFER_BYTES), b"")
            )
        elif start == b"\x28\xb5\x2f\xfd":
            stream = _buffered(_unzstd(stream))
        start = stream.peek(4)[:4]
        if encoding := _wide_encoding(start):
            stream = _buffered(_transcoded(stream, encoding))
        elif start.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        yield stream


def describe(error: BaseException) -> str:
    """An error's cause, without the path that messages give already."""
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
                diagnostics.bad(
                    file.name, number, f"line is longer than {MAX_LINE_BYTES >> 20} MiB"
                )
                while line and not line.endswith(b"\n"):
                    line = stream.readline(_BUFFER_BYTES)
    except READ_ERRORS as error:
        diagnostics.bad(file.name, number and number + 1, f"cannot be read: {describe(error)}")


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("otel_bridge.cp1252", _as_windows_text)


def decode(line: bytes) -> str:
    """Text from UTF-8. Other bytes are read in the Windows code page that editors save in."""
    return line.decode("utf-8", "otel_bridge.cp1252")


def text_lines(file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, str]]:
    """Yield numbered lines of prose or tables, without their endings."""
    extra = 0
    for number, line in lines(file, diagnostics):
        # A lone carriage return ends lines in old Mac files, and is never data in these formats.
        parts = decode(line).rstrip("\r\n").split("\r")
        for offset, part in enumerate(parts):
            yield number + extra + offset, part
        extra += len(parts) - 1
