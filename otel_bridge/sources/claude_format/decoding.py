"""Which records can be taken as they decode, and how the others are put right."""

from typing import Any

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.jsonl import Object
from otel_bridge.inputs.times import YEARS
from otel_bridge.readers.decoding import Decoder, refuse_usage
from otel_bridge.readers.lenient import conform
from otel_bridge.sources.claude_format.records import Edit, Input, Record, Result, Todo, dig

TALK = ("user", "assistant")
READ_TYPES = frozenset(
    (*TALK, "system", "progress", "attachment", "queue-operation", "permission-mode")
) | {"ai-title", "custom-title", "pr-link"}
# These describe no work. A cost-state record has the running totals of calls that are logged.
IDLE_TYPES = frozenset(
    ("summary", "file-history-snapshot", "last-prompt", "mode", "atis-latch", "relocated")
) | {"worktree-state", "agent-name", "cost-state"}
# A record of any other type is searched for usage.
_PLAIN_TYPES = READ_TYPES | IDLE_TYPES
_SILENT_TYPES = _PLAIN_TYPES - {*TALK}
_FIRST_YEAR, _LAST_YEAR = YEARS[0], YEARS[-1]

# Gateways to other models may pass their own names through.
_ALIASES = {"prompttokens": "input_tokens", "completiontokens": "output_tokens"}
_WORDS = {"type", "subtype", "stopreason", "status", "operation", "permissionmode"}
# A tool's input is the tool's own data, so its keys stay as they are unless all keys were recased.
_OPAQUE = ("input", "tooluseresult")
_SPELLINGS = _ALIASES | {
    fold(name): name
    for kind in (Input, Edit, Todo, Result)
    for name in kind.__struct_encode_fields__
}


def _tidied(value: Any, recased: bool) -> Any:
    if isinstance(value, list):
        return [_tidied(item, recased) for item in value]
    if not isinstance(value, dict):
        return value
    result: Object = {}
    for key, item in value.items():
        name = fold(key)
        if name in _WORDS and isinstance(item, str):
            item = item.strip().lower()
        elif recased or name not in _OPAQUE:
            item = _tidied(item, recased)
        result[_SPELLINGS.get(name) or key] = item
    return result


def _lenient(found: Object, diagnostics: Diagnostics) -> Record:
    kind = dig(found, "type")
    if not isinstance(kind, str) or not kind.strip():
        raise ValueError("the record has no type")
    if (kind := kind.strip().lower()) not in READ_TYPES:
        if kind == "cost-state":
            return Record(kind, session_cost=dig(found, "totalCostUSD"))
        refuse_usage(kind, found)
        return Record(kind)
    fields = _tidied(found, "type" not in found)
    message = dig(fields, "message")
    if not isinstance(message, dict):
        if kind in TALK:
            raise ValueError(f"the {kind} record has no message")
    elif isinstance(content := message.get("content"), dict | list):
        message["content"] = [
            {"type": "text", "text": block} if isinstance(block, str) else block
            for block in (content if isinstance(content, list) else [content])
        ]
    return conform(Record, fields, diagnostics)


def _are_plain(found: list[Record]) -> bool:
    for record in found:
        if record.type not in (_PLAIN_TYPES if record.message else _SILENT_TYPES):
            return False
        if (moment := record.timestamp) and not _FIRST_YEAR <= moment.year <= _LAST_YEAR:
            return False
    return True


TRANSCRIPT = Decoder(Record, are_plain=_are_plain, lenient=_lenient)
