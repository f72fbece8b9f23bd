"""The logs of Acme, an invented coding agent: one file a session, one JSON record a line."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.readers import (
    Attribute,
    Context,
    EventName,
    Fields,
    Head,
    Label,
    LogFile,
    SessionBuilder,
    Source,
    Task,
    Turn,
    Usage,
    quoted,
    records,
)


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [home / ".acme/sessions"]


def recognise(head: Head) -> Label | None:
    """Label a file with its session, so that a session and its copies are read together."""
    for record in head.records:
        if "acme" in record and (session := record.text("session")):
            return Label((session,), record.time("time") or 0)
    return None


def _step(
    builder: SessionBuilder, turn: Turn, record: Fields, key: str, time: int, context: Context
) -> None:
    """Tell the builder of one record that follows a prompt."""
    match record.word("type"):
        case "reply":
            tokens = record.nested("tokens")
            usage = Usage(
                uncached=tokens.integer("input") or 0,
                cache_read=tokens.integer("cached") or 0,
                output=tokens.integer("output") or 0,
            )
            turn.model_call(
                f"{key}:reply",
                time,
                record.text("model"),
                usage if "tokens" in record else None,
                text=record.text("text"),
            )
        case "tool":
            name, arguments = record.text("name"), record.raw("input")
            turn.tool_call(f"{key}:tool", time, name, id=record.text("id"), arguments=arguments)
        case "result":
            if call := builder.tool(f"{key}:tool"):
                call.finish(time, result=record.text("output"), exit_code=record.integer("exit"))
        case "done":
            # The builder counts calls once by their keys. An event has none, so see to it here.
            if (note := record.text("note")) and not turn.node.events:
                turn.event("acme.note", time, {"acme.note.text": note})
            turn.end(time)
        case other:
            context.diagnostics.skip(f"records of unknown type {quoted(other)}")


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    builder = SessionBuilder(context, "acme")
    for file in files:
        turn = None
        for line, found in records(file, context.diagnostics):
            record = Fields(found, file.name, line, context.diagnostics)
            session, own_id, time = record.text("session"), record.text("id"), record.time("time")
            # Span ids are hashes of keys, so a key is made only of what the record itself says.
            key = f"acme:{session}:{own_id}"
            if not (session and own_id and time):
                record.bad("the record lacks a session, an id or a time")
            elif record.word("type") == "prompt":
                prompt, folder = record.text("text"), record.text("cwd")
                turn = builder.turn(
                    key, time, after=turn, id=own_id, prompt=prompt, session=session, folder=folder
                )
                if mode := record.word("mode"):
                    turn.node.attributes["acme.mode"] = mode
            elif turn:
                _step(builder, turn, record, key, time, context)
            else:
                context.diagnostics.skip("records before the first prompt")
    return builder.tasks()


SOURCE = Source(
    name="acme",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    records=("tools",),
    attributes=(
        Attribute("acme.mode", "string", "How much the agent may do unasked: careful or bold"),
        Attribute("acme.note.text", "string", "What the agent wants remembered", "audit"),
    ),
    events=(EventName("acme.note", "The agent left a note for its next session", "audit"),),
)
