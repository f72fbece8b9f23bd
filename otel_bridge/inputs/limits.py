"""How large one record may be, so that none costs more than seconds or a few hundred megabytes.

docs/limits.md states these for users.
"""

from otel_bridge.privacy.masking import mask

MAX_LINE_BYTES = 32 * 2**20
MAX_NESTING = 200
# Decoded, a value takes about fifty bytes, however few it takes in the file.
MAX_VALUES = 1_000_000
MAX_CONTAINERS = 150_000
# Each key is folded and looked at, which costs far more than a value.
MAX_KEYS = 300_000
# Markdown, tables and YAML are parsed in Python, which is a hundred times slower.
MAX_TEXT_LINE_BYTES = 2**18
MAX_DOCUMENT_CHARS = 2**20
MAX_DOCUMENT_LINES = 50_000
MAX_YAML_VALUES = 100_000

TOO_LONG = f"line is longer than {MAX_LINE_BYTES >> 20} MiB"
TOO_DENSE = (
    f"the record has over {MAX_VALUES:,} values, {MAX_KEYS:,} keys, "
    f"or {MAX_CONTAINERS:,} objects and arrays"
)

_QUOTED_CHARS = 40
# More than the longest secret that has to be seen whole to be known.
_MASKED_CHARS = 2**15


class LimitError(ValueError):
    """Raised for a record that is past a limit. The message names the limit."""


def is_sparse(data: bytes) -> bool:
    """Whether JSON is within the limits, even if all that looks like a string is none."""
    return len(data) <= MAX_CONTAINERS or (
        data.count(b",") <= MAX_VALUES
        and data.count(b":") <= MAX_KEYS
        and data.count(b"{") + data.count(b"[") <= MAX_CONTAINERS
    )


def check_json(data: bytes | str) -> None:
    """Raise LimitError for JSON that would cost too much to decode. Long strings cost little."""
    if len(data) <= MAX_CONTAINERS:
        return
    if isinstance(data, str):
        data = data.encode(errors="replace")
    if len(data) > MAX_LINE_BYTES:
        raise LimitError(f"the record is longer than {MAX_LINE_BYTES >> 20} MiB")
    if is_sparse(data):
        return
    # With the escapes gone, every other quote opens a string. Only those that hold a mark matter.
    bare = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = bare.translate(None, bytes(set(range(256)) - set(b'",:[{'))).replace(b'""', b"")
    if marks.count(b'"') > 2 * MAX_VALUES or not is_sparse(b"".join(marks.split(b'"')[::2])):
        raise LimitError(TOO_DENSE)


def shortened(value: object) -> str:
    """The start of a value, for a message. It is masked first, as half a key has no known shape."""
    return mask(str(value)[:_MASKED_CHARS])[:_QUOTED_CHARS]


def quoted(value: object) -> str:
    return repr(shortened(value))
