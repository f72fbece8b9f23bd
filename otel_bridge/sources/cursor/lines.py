"""The lines of Cursor's hook telemetry, from all its files, in the order they were written."""

from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.model import MILLISECOND, SECOND
from otel_bridge.sources.cursor.labels import STEPS, Step

# The hooks read seconds and milliseconds separately, so a time can be up to a second early.
_CLOCK_SLIP = 2 * SECOND
_LONGEST_MS = 30 * 86_400_000


class Line(NamedTuple):
    """One hook firing. A line that was too long for the writer has lost most of these."""

    id: str
    time: int
    step: Step
    session: str
    # False for lines that the writer could give to no session.
    has_session: bool
    # The outer name: Shell, Task, MCP:<tool> and so on. Only "MCP:" on a shortened inner line.
    tool: str | None
    call_id: str | None
    # What tells calls of one tool apart. For a command it can be a key, so it is never exported.
    mark: str | None
    target: str | None
    summary: str | None
    failed: bool
    error_class: str | None
    exit_code: int | None
    duration: int
    size: int
    server: str | None
    agent: str | None
    run_id: str | None
    parent_run_id: str | None
    folder: str | None


def _tool(record: Fields, kind: str) -> str | None:
    name = record.text("tool_name")
    if "shell" in kind:
        return "Shell"
    if "mcp" in kind:
        return f"MCP:{record.nested('mcp').text('tool') or (name or '').rpartition(':')[2]}"
    return name


def line_of(record: Fields, kind: str) -> Line | None:
    if record.raw("ts") in (None, ""):
        record.bad("the record has no ts")
    if not (time := record.time("ts")):
        return None
    counters, actor = record.nested("counters"), record.nested("actor")
    session = record.text("session_id") or "nosession"
    has_session = session.lower() != "nosession"
    if not has_session:
        session = f"nosession:{record.text('trace_id')}"
    tool, duration = _tool(record, kind), record.integer("duration_ms") or 0
    sizes = (counters.integer(f"{name}_bytes") for name in ("stdout", "stderr", "response"))
    return Line(
        id=record.text("event_id") or f"{session}:{time}:{kind}:{tool}",
        time=time,
        step=STEPS[kind],
        session=session,
        has_session=has_session,
        tool=tool,
        call_id=record.text("tool_call_id"),
        mark=record.text("shell_first_token"),
        target=record.text("target"),
        summary=None if record.boolean("truncated") else record.text("summary"),
        failed=kind == "posttoolusefailure" or record.word("outcome") == "failure",
        error_class=record.text("error_class"),
        exit_code=record.integer("exit_code"),
        duration=duration * MILLISECOND if 0 < duration < _LONGEST_MS else 0,
        size=sum(max(size or 0, 0) for size in sizes),
        server=record.nested("mcp").text("server"),
        agent=record.text("subagent_type"),
        run_id=record.text("subagent_run_id"),
        parent_run_id=record.text("parent_subagent_run_id"),
        folder=actor.text("workspace_root") or actor.text("cwd"),
    )


def in_order(files: list[list[Line]], diagnostics: Diagnostics) -> list[Line]:
    """Every line once. Within a file, its order is trusted over small steps back in time."""
    found: dict[str, tuple[int, Line]] = {}
    for lines in files:
        clock = 0
        for line in lines:
            clock = line.time if line.time < clock - _CLOCK_SLIP else max(clock, line.time)
            if line.id in found:
                diagnostics.skip("repeated Cursor records")
            else:
                found[line.id] = clock, line
    return [line for _, line in sorted(found.values(), key=lambda pair: pair[0])]
