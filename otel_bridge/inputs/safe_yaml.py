"""YAML as models write it, read within limits. Every scalar stays text: 007 is an id, not 7."""

import json
import re
from typing import Any

import yaml

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.jsonl import repair
from otel_bridge.inputs.limits import MAX_YAML_VALUES, LimitError

MAX_NESTING = 50
# What aliases may add to a document, in characters and values.
MAX_ALIASED = 1_000_000
# Each repair parses the document again, so a long one gets fewer.
_MAX_REPAIRS = 20
_REPAIR_CHARS = 2**20

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_PAIR = re.compile(r"( *(?:- +)?\w[\w -]{0,80}: +| *- +)(\S.*)")
_CLOSING = {'"': '"', "[": "]", "{": "}"}
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def _mapping(items: list[Any]) -> dict[str, Any]:
    # A key can be a list, as in an unfilled {{placeholder}}.
    pairs = zip(items[::2], items[1::2], strict=True)
    found = {key if isinstance(key, str) else "?": value for key, value in pairs}
    return found.pop("<<") | found if isinstance(found.get("<<"), dict) else found


def _build(text: str) -> Any:
    """Build values from parser events, as the library's own builder recurses without limit."""
    stack: list[tuple[str | None, list[Any], int]] = [(None, [], 0)]
    anchors: dict[str | None, tuple[Any, int, int]] = {}
    size = aliased = deepest = 0
    value: Any
    for count, event in enumerate(yaml.parse(text, _LOADER)):
        if count > MAX_YAML_VALUES:
            raise LimitError(f"YAML has over {MAX_YAML_VALUES:,} values")
        size += 1
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, [], size))
            deepest = max(deepest, len(stack))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, items, before = stack.pop()
            value = _mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
            anchors[anchor] = value, size - before, deepest - len(stack)
            stack[-1][1].append(value)
        elif isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else repair(event.value)
            size += len(event.value)
            anchors[event.anchor] = value, len(event.value), 0
            stack[-1][1].append(value)
        elif isinstance(event, yaml.AliasEvent):
            # With no such anchor, this is prose or a glob that starts with a star.
            value, weight, depth = anchors.get(event.anchor, (f"*{event.anchor}", 0, 0))
            size, aliased = size + weight, aliased + weight
            deepest = max(deepest, len(stack) + depth)
            stack[-1][1].append(value)
        if deepest > MAX_NESTING:
            raise LimitError(f"YAML is nested more than {MAX_NESTING} deep")
        if aliased > MAX_ALIASED:
            raise LimitError("YAML aliases expand too far")
    return next(iter(stack[0][1]), None)


def _quoted(line: str) -> str | None:
    """The line with its value in quotes, which is what `decision: Retry: once` needs."""
    match = _PAIR.fullmatch(line)
    if not match:
        return None
    text = match[2].strip()
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1]
    elif text[0] in _CLOSING and _CLOSING[text[0]] not in text[1:]:
        # Never closed, so it was cut off.
        return None
    return match[1] + json.dumps(text, ensure_ascii=False)


def load(lines: list[str], name: str, first_line: int, diagnostics: Diagnostics) -> Any:
    """Parse a document, leaving out and reporting the lines that are beyond repair."""
    lines = [_FORBIDDEN.sub(" ", line) for line in lines]
    lines = [line.expandtabs(2) if line.lstrip(" ")[:1] == "\t" else line for line in lines]
    quoted: set[int] = set()
    for _ in range(min(_MAX_REPAIRS, 3 + _REPAIR_CHARS // (sum(map(len, lines)) + 1))):
        try:
            return _build("\n".join(lines))
        except LimitError as error:
            diagnostics.bad(name, first_line, str(error))
            return None
        except yaml.MarkedYAMLError as error:
            # An unclosed quote or bracket is noticed later than where it opened.
            opened = any(word in (error.context or "") for word in ("scanning", "flow"))
            mark = error.context_mark if opened else error.problem_mark
            index = min(mark.line if mark else 0, len(lines) - 1)
            mended = None if index in quoted else _quoted(lines[index])
            quoted.add(index)
            if mended is None:
                diagnostics.bad(name, first_line + index, f"not valid YAML ({error.problem})")
            lines[index] = mended or ""
        except (yaml.YAMLError, ValueError):
            break
    diagnostics.bad(name, first_line, "the YAML is too damaged to read")
    return None
