"""Who wrote a `user` record. Fewer than half of those without a tool result are typed prompts."""

import re
from typing import Literal, TypeAlias

from otel_bridge.sources.claude_format.records import Record, dig

Speaker: TypeAlias = Literal[
    "prompt", "command", "client", "feedback", "output", "interrupt", "notification", "teammate"
]

_INTERRUPT = "[Request interrupted by user"
_BY_OPENING: tuple[tuple[tuple[str, ...], Speaker], ...] = (
    ((_INTERRUPT,), "interrupt"),
    (("<task-notification>",), "notification"),
    (("<command-name>", "<command-message>", "<bash-input>"), "command"),
    (("<local-command-", "<bash-stdout>", "<bash-stderr>"), "output"),
)


def is_interrupt(text: str | None) -> bool:
    return text is not None and text.startswith(_INTERRUPT)


def speaker(record: Record, text: str) -> Speaker:
    origin = dig(record.origin, "kind")
    if origin == "coordinator":
        return "teammate"
    if origin == "peer" and dig(record.origin, "senderTaskId"):
        return "notification"
    if record.is_compact_summary or record.is_meta:
        return "feedback" if text.startswith("Stop hook feedback") else "client"
    opening = text[:200].lstrip()
    for openings, kind in _BY_OPENING:
        if opening.startswith(openings):
            return kind
    if origin == "task-notification":
        return "notification"
    return "teammate" if origin != "human" and "<teammate-message" in opening else "prompt"


def tagged(text: str, tag: str) -> str | None:
    """The single word inside a tag, as in <task-id>b12</task-id>."""
    match = re.search(rf"<{tag}>\s{{0,9}}([^<\s]{{1,200}})", text)
    return match[1] if match else None
