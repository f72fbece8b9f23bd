"""Prompts and replies in the GenAI conventions' form, from which backends draw a conversation."""

from bisect import bisect_right
from typing import Final

import msgspec

from otel_bridge.model import Attributes
from otel_bridge.privacy.content import MAX_TEXT_CHARS

INPUT: Final = "gen_ai.input.messages"
OUTPUT: Final = "gen_ai.output.messages"


def _message(role: str, text: object, limit: int, **more: str) -> str:
    """JSON of at most `limit` characters, or nothing. It is the text inside that is cut."""
    whole = str(text)

    def encoded(chars: int) -> str:
        parts = [{"type": "text", "content": whole[:chars]}]
        return msgspec.json.encode([{"role": role, "parts": parts, **more}]).decode()

    if len(full := encoded(len(whole))) <= limit:
        return full
    fitting = bisect_right(range(len(whole)), limit, key=lambda chars: len(encoded(chars))) - 1
    return encoded(fitting) if fitting > 0 else ""


def add_messages(attributes: Attributes, limit: int = MAX_TEXT_CHARS) -> None:
    """Add them to a span's attributes, where those hold the plain text."""
    if text := attributes.get("input.value"):
        attributes[INPUT] = _message("user", text, limit)
    if text := attributes.get("output.value"):
        reasons = attributes.get("gen_ai.response.finish_reasons")
        usual = "stop" if attributes.get("agentic.outcome") != "failed" else "error"
        reason = reasons[0] if isinstance(reasons, list) and reasons else usual
        attributes[OUTPUT] = _message("assistant", text, limit, finish_reason=reason)
    for name in (INPUT, OUTPUT):
        if attributes.get(name) == "":
            del attributes[name]
