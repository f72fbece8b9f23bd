"""Files as people keep them give the same text."""

import gzip
from pathlib import Path

import pytest

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile, open_utf8, text_lines, zstd

LINES = [f"{number} caf\u00e9 \u2013 \u2028{number**5}" for number in range(30_000)]
TEXT = "".join(f"{line}\n" for line in LINES)
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd frames": lambda data: zstd.compress(data[:1001]) + zstd.compress(data[1001:]),
}


def read(data):
    Path("log").write_bytes(data)
    diagnostics = Diagnostics()
    found = [text for _, text in text_lines(LogFile("log", "log"), diagnostics)]
    return found, [problem.cause for problem in diagnostics.problems]


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings(encoding, mark, packing):
    """Only a file that needs no conversion has offsets to seek to."""
    text = mark + "\n".join(LINES[:900])

    assert read(PACKINGS[packing](text.encode(encoding))) == (LINES[:900], [])
    with open_utf8("log") as stream:
        assert stream.seekable() == ((encoding, mark, packing) == ("utf-8", "", "plain"))


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_windows_bytes_beside_utf8(mark):
    """A stray byte does not garble the rest of its line."""
    assert read(mark + "na\u00efve ".encode() + b"caf\xe9 \x80") == (
        ["na\u00efve caf\u00e9 \u20ac"],
        [],
    )


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
def test_a_cut_archive(compress):
    """The lines before the cut are read, and the cut is reported."""
    data = compress(TEXT.encode())

    found, causes = read(data[: len(data) * 3 // 4])

    assert len(found) > len(LINES) // 2
    assert found == LINES[: len(found)]
    assert causes == ["cannot be read: the compressed file is cut off"]
