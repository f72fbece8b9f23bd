"""The harness's runtime log: JSON lines, among whatever else the console printed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.files import LogFile, lines
from otel_bridge.inputs.jsonl import Lines, parse_records
from otel_bridge.model import MILLISECOND, SECOND, UNDATED, Event, Node
from otel_bridge.readers.decoding import has_usage, uncounted
from otel_bridge.readers.judgements import Repeats, given, label
from otel_bridge.readers.source import Context

_SHAPES = (
    ("timestamp", "level", "service", "message"),
    ("timestamp", "level", "component", "action"),
)
_READ = frozenset((*_SHAPES[0], *_SHAPES[1], "correlationid", "durationms", "error"))
_LEVELS = {"warning": "warn", "fatal": "error", "critical": "error"}
_JSON_LINE = re.compile(rb'[\s\x00]*+(\[\s*+)?\{\s*+"')
_PRETTY = re.compile(rb"\s*+(\[(\s*+\{)?|\{)\s*+")
# Process managers put their own label before each line.
_ENTRY = re.compile(rb'\{\s*"timestamp"', re.I)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_PAUSE = 30 * 60 * SECOND
_MOST_LINES = 2000


@dataclass(slots=True)
class Run:
    """The lines of one request, or else of one stretch of running."""

    request: str | None
    nodes: list[Node]


def is_entry(record: Fields) -> bool:
    return any(all(key in record for key in shape) for shape in _SHAPES)


def json_lines(source: Lines, diagnostics: Diagnostics) -> Lines:
    """Leave out the console's other output, which is expected and so is no damage."""
    compact = False
    for number, printed in source:
        line = _COLOUR.sub(b"", printed)
        if not compact and _PRETTY.fullmatch(line):
            yield number, line
            yield from source
        elif _JSON_LINE.match(line):
            compact = True
            yield number, line
        elif entry := _ENTRY.search(line):
            compact = True
            yield number, line[entry.start() :]
        elif line.strip(b" \t\r\n[],"):
            diagnostics.skip("console lines that are not JSON")


def _json(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def _node(row: Fields, time: int, repeats: Repeats) -> Node:
    """A span that was sent takes no more events, so each line brings a span of its own."""
    level = row.word("level") or ""
    level = _LEVELS.get(level) or label(level, "other")
    component = label(row.text("service") or row.text("component") or "unknown", "unknown")
    action, request = label(row.text("action") or "", "other"), row.text("correlationId")
    duration = row.number("durationMs")
    if duration is None:
        duration = row.nested("data").number("durationMs")
    message, error = row.raw("message"), row.raw("error")
    attributes = {
        "agentic.log.level": level,
        "agentic.log.component": component,
        "agentic.log.action": action,
        "agentic.log.correlation_id": label(request or "", ""),
        "agentic.log.duration_ms": duration,
        "agentic.log.message": message.strip() if isinstance(message, str) else None,
        "agentic.error.message": _json(error) if error else None,
    }
    key = repeats.key("harness:line", time, component, level, action, request)
    # A duration is logged when its work ends.
    start = max(time - round(max(duration or 0, 0) * MILLISECOND), 1)
    node = Node("check", key, f"{component} {action}".strip(), start, time, "unknown")
    node.events, node.estimated = [Event("agentic.log", time, given(attributes))], not duration
    if level == "error" or error:
        node.outcome, node.error_type = "failed", "logged_error"
    return node


def runs(file: LogFile, context: Context) -> Iterator[Run]:
    diagnostics, repeats = context.diagnostics, Repeats()
    current: dict[str | None, Run] = {}
    time = UNDATED
    for line, record in parse_records(
        file.name, json_lines(lines(file, diagnostics), diagnostics), diagnostics
    ):
        row = Fields(record, file.name, line, diagnostics)
        if "level" not in row or not ("service" in row or "component" in row):
            diagnostics.skip("JSON on the console that is no log entry")
            if has_usage(record):
                row.bad(uncounted(str(row.raw("type") or "JSON")))
            continue
        logged = row.time("timestamp")
        if logged is None:
            diagnostics.remark("Runtime log lines with no time took that of the line before.")
        time = logged or time
        node = _node(row, time, repeats)
        node.estimated |= logged is None
        if logged is None:
            node.start = node.end
        details = {
            key: value
            for key, value in record.items()
            if fold(key) not in _READ or (fold(key) == "message" and not isinstance(value, str))
        }
        if details and context.full_content:
            node.events[0].attributes["agentic.log.data"] = _json(details)
        request = row.text("correlationId")
        run = current.get(request)
        if run and (abs(time - run.nodes[-1].end) > _PAUSE or len(run.nodes) == _MOST_LINES):
            yield current.pop(request)
        current.setdefault(request, Run(request, [])).nodes.append(node)
    yield from current.values()
