"""Records that mark an instant: hooks, API retries and errors, and compaction."""

import re
from contextlib import suppress

from otel_bridge.inputs.fields import to_integer
from otel_bridge.model import Attributes, Event
from otel_bridge.readers.builder import Turn
from otel_bridge.sources.claude_format.records import Detail, Record, dig, text_of

# Version 1.0 logs a hook as coloured text.
_OLD_HOOK = re.compile(r"\x1b\[1m((\w+)[^\x1b]{0,200})\x1b\[22m \[(.*?)\] (completed|failed)", re.S)
_STATUS = re.compile(r"API Error:? \(?(\d{3})\b")
_WORD = re.compile(r"[\w.-]{1,60}")


def _put_integer(attributes: Attributes, name: str, value: object) -> None:
    if value is not None:
        with suppress(ValueError):
            attributes[name] = to_integer(value)


def word(*candidates: object) -> str | None:
    """The first value that is a code and not a sentence, as error.type is never content."""
    return next((c for c in candidates if isinstance(c, str) and _WORD.fullmatch(c)), None)


def _hook(time: int, name: str, fired_on: str, command: object, duration: object) -> Event:
    attributes: Attributes = {"agentic.hook.name": name, "agentic.hook.event": fired_on}
    if isinstance(command, str):
        attributes["agentic.hook.command"] = command
    if duration is not None:
        _put_integer(attributes, "agentic.hook.duration_ms", duration)
    return Event("agentic.hook", time, attributes)


def hook(detail: Detail, time: int) -> Event:
    fired_on = detail.hook_event or "unknown"
    event = _hook(time, detail.hook_name or fired_on, fired_on, detail.command, detail.duration_ms)
    if detail.type != "hook_progress":
        event.attributes["agentic.hook.outcome"] = detail.type.removeprefix("hook_")
    return event


def stop_hooks(record: Record, time: int) -> list[Event]:
    infos = record.hook_infos if isinstance(record.hook_infos, list) else []
    return [
        _hook(time, "Stop", "Stop", dig(info, "command"), dig(info, "durationMs"))
        for info in infos or [None]
    ]


def old_hook(record: Record, time: int) -> Event | None:
    match = _OLD_HOOK.match(text_of(record.content))
    if not match:
        return None
    event = _hook(time, match[1], match[2], match[3], None)
    event.attributes["agentic.hook.outcome"] = "success" if match[4] == "completed" else "error"
    return event


def api_retry(record: Record, time: int) -> Event:
    attributes: Attributes = {}
    error = record.error
    _put_integer(attributes, "http.response.status_code", dig(error, "status"))
    _put_integer(attributes, "agentic.retry.attempt", record.retry_attempt)
    _put_integer(attributes, "agentic.retry.delay_ms", record.retry_in_ms)
    if kind := word(dig(error, "error", "error", "type"), dig(error, "type")):
        attributes["error.type"] = kind
    return Event("agentic.api_retry", time, attributes)


def api_error(record: Record, time: int) -> Event:
    text = text_of(record.message and record.message.content)
    attributes: Attributes = {"agentic.error.message": text}
    match = _STATUS.match(text)
    status = record.api_error_status or (match and match[1])
    _put_integer(attributes, "http.response.status_code", status)
    kind = word(record.error)
    attributes["error.type"] = kind if kind and kind != "unknown" else "api_error"
    return Event("agentic.api_error", time, attributes)


def asks_for_login(error: Event) -> bool:
    kind, text = error.attributes["error.type"], str(error.attributes["agentic.error.message"])
    return kind == "authentication_failed" or "/login" in text


def compaction(record: Record, time: int) -> Event:
    attributes: Attributes = {}
    if trigger := word(dig(record.compact_metadata, "trigger")):
        attributes["agentic.compaction.trigger"] = trigger
    before = dig(record.compact_metadata, "preTokens")
    _put_integer(attributes, "agentic.compaction.pre_tokens", before)
    return Event("agentic.compaction", time, attributes)


def stop(turn: Turn, event: Event) -> None:
    """An API error or a person cut the work short. Unlike a logged end, this may be taken back."""
    kind = event.attributes.get("error.type")
    turn.node.outcome, turn.node.error_type = ("failed", str(kind)) if kind else ("cancelled", None)
    turn.answered = turn.ended = True
    turn.event(event.name, event.time, event.attributes)
