"""A conversation's steps, from its transcripts and its store.

The store holds protobuf messages whose schema is not published, so its field numbers are inferred.
"""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

from msgspec import Raw, Struct

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile, decode, lines
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.times import YEARS
from otel_bridge.model import SECOND, Usage
from otel_bridge.readers import database
from otel_bridge.readers.decoding import Count, Decoder, Timestamp, nanoseconds, part
from otel_bridge.readers.documents import beside
from otel_bridge.readers.source import Label
from otel_bridge.sources.editors import folder_at

PROMPT, RESPONSE = "USER_INPUT", "PLANNER_RESPONSE"
CHILD = re.compile(r'conversationId\\?":\s*\\?"([\w-]{1,80})')
_STORED_TYPES = {14: PROMPT, 15: RESPONSE, 17: "ERROR_MESSAGE", 101: "SYSTEM_MESSAGE"}
_STORED_STATES = {3: "DONE", 4: "ERROR", 6: "CANCELED", 7: "ERROR", 12: "CANCELED"}
# Where a stored step has its text: as a prompt, a response, a tool's result or a message.
_TEXTS = ((19, 2), (20, 1), (140, 2, 1), (114, 1))
_LAST_SECOND = (YEARS[-1] - 1970) * 365 * 86_400


class Tool(Struct):
    name: str = ""
    args: dict[str, Any] = {}


class Record(Struct):
    step_index: Count
    type: str
    created_at: Timestamp
    source: str = ""
    status: str = ""
    content: str = ""
    error: Any = None
    tool_calls: list[Tool] = []
    # Only newer versions log these. The input leaves out the cache.
    model: str | None = None
    input_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    output_tokens: Count = 0


class Step(Struct):
    index: int
    type: str
    start: int
    # These keep a step apart from one that took its index after a rewind.
    second: int = 0
    rewinds: int = 0
    text: str = ""
    status: str = ""
    error: str = ""
    tools: list[Tool] = []
    is_result: bool = False
    # A prompt that no person typed, such as a hook's.
    injected: bool = False
    model: str | None = None
    usage: Usage | None = None
    # The store's.
    end: int = 0
    inferred: bool = False
    # The tokens of requests that failed and were made again.
    attempts: list[Usage] = []
    # The conversation that it was made in, which a fork's copy still names.
    origin: str = ""


class _Meta(Struct):
    cwd: str | None = None


def _uncounted(record: Record) -> str | None:
    """Any step may be a model call, but only counts in the usual place are read."""
    read = record.type.upper() in (PROMPT, RESPONSE) or record.input_tokens or record.output_tokens
    return None if read else record.type


_DECODER = Decoder(Record, skips=_uncounted)


def conversation_of(file: LogFile) -> str:
    """No record names it. A transcript that was taken out of its folder has only its place."""
    path = PurePath(file.path)
    if ".system_generated" in path.parts[1:]:
        return path.parts[path.parts.index(".system_generated") - 1]
    return path.name.partition(".")[0] if ".db" in path.suffixes else ""


def label(head: Head, is_store: bool) -> Label | None:
    if is_store and not database.has_table(head, "steps", "idx", "step_type", "step_payload"):
        return None
    keys = [conversation_of(head.file) or head.file.path]
    for _, line in () if is_store else lines(head.file, Diagnostics()):
        keys += CHILD.findall(decode(line)) if b"conversationId" in line else []
    return Label(tuple(keys))


def _each(message: object, number: int) -> list[object]:
    """The values of a field. Raises ValueError for a damaged message."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        fields = UnknownFieldSet(Empty.FromString(message if isinstance(message, bytes) else b""))
    except DecodeError:
        raise ValueError("is not a protobuf message") from None
    each = map(fields.__getitem__, range(len(fields)))
    return [one.data for one in each if one.field_number == number]


def _field(message: object, *path: int) -> object:
    for number in path:
        message = next(iter(_each(message, number)), None)
    return message


def _number(message: object, *path: int, most: int = 10**12) -> int:
    value = _field(message, *path)
    return value if isinstance(value, int) and value <= most else 0


def _text(message: object, *path: int) -> str:
    value = _field(message, *path)
    return decode(value) if isinstance(value, bytes) else ""


def _time(metadata: bytes, number: int) -> int:
    seconds = _number(metadata, number, 1, most=_LAST_SECOND)
    return seconds and seconds * SECOND + _number(metadata, number, 2, most=SECOND)


def _usage(used: object) -> Usage | None:
    given, made, written, read = (_number(used, n) for n in (2, 3, 4, 5))
    usage = Usage(given, read, written, made, reasoning=min(_number(used, 9), made))
    return usage if usage.total else None


def _attempts(used: object, requests: list[object]) -> list[Usage]:
    """The requests for a response include the one that worked."""
    others = (_usage(_field(request, 2)) for request in requests)
    return [usage for usage in others if usage and usage != _usage(used)]


def _stored_step(index: int, kind: int, state: int, about: bytes, payload: bytes) -> Step:
    step = Step(index, _STORED_TYPES.get(kind, ""), _time(about, 1), end=_time(about, 8))
    step.second, step.origin, used = step.start // SECOND, _text(about, 20, 4), _field(about, 9)
    step.usage = _usage(used)
    step.inferred = step.usage is not None
    if state not in _STORED_STATES and step.type != PROMPT:
        # It is still being written, so its text is no reply or result yet.
        return step
    step.text = next(filter(None, (_text(payload, *path) for path in _TEXTS)), "")
    step.status, step.is_result = _STORED_STATES.get(state, ""), bool(_field(about, 4))
    for tool in _each(_field(payload, 20), 7):
        step.tools.append(Tool(_text(tool, 2), part(Raw(_text(tool, 3)), dict) or {}))
    return step


def _stored(db: sqlite3.Connection, diagnostics: Diagnostics, file: str) -> list[Step]:
    models, requests, found = {}, {}, []
    has_models = "gen_metadata" in database.tables(db)
    for (data,) in db.execute("SELECT data FROM gen_metadata") if has_models else ():
        with suppress(ValueError):
            # The name can be an alias such as gemini-pro-default, which the label is not.
            call = _field(data, 1)
            models[_number(call, 4, 1)] = _text(call, 21) or _text(call, 19)
            requests[_text(call, 4, 11) or None] = _each(call, 17)
    sql = "SELECT idx, step_type, status, metadata, step_payload FROM steps"
    for index, kind, state, about, payload in db.execute(f"{sql} WHERE typeof(idx) = 'integer'"):
        try:
            step = _stored_step(index, kind, state, about, payload)
            if step.usage:
                used = _field(about, 9)
                step.model = models.get(_number(used, 1)) or _text(about, 24, 8) or None
                step.attempts = _attempts(
                    used, _each(about, 28) or requests.get(_text(used, 11), [])
                )
        except ValueError as error:
            diagnostics.bad(f"{file}[steps]", index + 1, f"the step {error}")
            continue
        if step.start:
            found.append(step)
        elif step.usage:
            diagnostics.bad(f"{file}[steps]", index + 1, "the step has tokens but no time")
    return found


def _workspace(db: sqlite3.Connection, _: Diagnostics) -> str | None:
    with suppress(ValueError):
        for (data,) in db.execute("SELECT data FROM trajectory_metadata_blob"):
            return folder_at(uri) if (uri := _text(data, 1, 1)).startswith("file:") else None
    return None


def workspace_of(files: Sequence[LogFile]) -> str | None:
    for store in filter(database.is_database, files):
        # The server for editors names it in a file beside the store.
        meta = beside(store.path.removesuffix(".db") + ".meta", _Meta) or _Meta()
        if folder := database.load(store, Diagnostics(), _workspace) or meta.cwd:
            return folder
    return None


def _logged(file: LogFile, diagnostics: Diagnostics) -> dict[tuple[int, int], Step]:
    steps: dict[tuple[int, int], Step] = {}
    rewinds, prompts = 0, dict[int, int]()
    for record in _DECODER.records(file, diagnostics):
        start, index = nanoseconds(record.created_at) or 0, record.step_index
        record.type = record.type.upper()
        if record.type == PROMPT and prompts.setdefault(index, start) < start:
            rewinds, prompts = rewinds + 1, {index: start}
        if "full" not in PurePath(file.path).name:
            for tool in record.tool_calls:
                tool.args = {name: _unquoted(value) for name, value in tool.args.items()}
        step = Step(index, record.type, start, start // SECOND, rewinds, record.content)
        step.status, step.error = record.status.upper(), str(record.error or "")
        step.tools, step.is_result = record.tool_calls, record.source.upper() == "MODEL"
        step.injected = record.source.upper() == "SYSTEM"
        counts = record.input_tokens, record.cache_read_tokens, record.cache_write_tokens
        usage = Usage(*counts, record.output_tokens)
        step.model, step.usage = record.model, usage if usage.total else None
        # A step is logged again when it has ended.
        diagnostics.skip(COPIES, (rewinds, index) in steps)
        steps[rewinds, index] = step
    return steps


def _unquoted(value: Any) -> Any:
    """The shorter transcript has each argument as JSON text, which it may have cut."""
    from pydantic_core import from_json

    with suppress(ValueError):
        if isinstance(value, str) and value.startswith(('"', "[{", '{"')):
            return from_json(value, allow_partial="trailing-strings")
    return value


def steps_of(files: Sequence[LogFile], diagnostics: Diagnostics) -> list[Step]:
    """One conversation's, in order, each with all that any of its files says."""
    stores = [file for file in files if database.is_database(file)]
    steps: dict[tuple[int, int], Step] = {}
    for file in sorted({*files} - {*stores}, key=lambda file: ("full" in file.path[-25:], file)):
        logged = _logged(file, diagnostics)
        diagnostics.skip(COPIES, len(logged.keys() & steps.keys()))
        steps |= logged
    latest = {index: step for (_, index), step in sorted(steps.items())}
    rewinds = max((rewinds for rewinds, _ in steps), default=0)
    for store in stores:
        for step in database.load(store, diagnostics, partial(_stored, file=store.name)) or ():
            if known := latest.get(step.index):
                known.start, known.end, known.origin = step.start, step.end, step.origin
                known.model, known.attempts = known.model or step.model, step.attempts
                if step.usage and not known.usage:
                    known.usage, known.inferred = step.usage, True
            else:
                steps[rewinds, step.index] = step
    return [step for _, step in sorted(steps.items())]
