"""A record's fields as attributes."""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from otel_bridge.audit.schema import EXTRA, KINDS, Values
from otel_bridge.model import Attributes, Value

# The SDK and several backends keep 128 attributes a span.
MAX_EXTRAS = 48
_MAX_DEPTH = 3

_NAMES = {
    kind: {field.name: field.attribute for field in fields if field.attribute}
    for kind, fields in KINDS.items()
}
_DOUBLES = {
    kind: [field.name for field in fields if field.type == "number"]
    for kind, fields in KINDS.items()
}
_ERROR_CLASS = re.compile(r"[\w.:/-]{1,64}")
_SERIAL = re.compile(r"serial\W*(?:blocker\b[\s:=]*)?(.*)", re.IGNORECASE | re.DOTALL)
_HOME = re.compile(r"[/\\](?:home|Users)[/\\]+[^/\\]+[/\\]*$")
_LITERAL = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{0,8}[1-9])?")
# prompt_version says which prompt was used, and not what it said.
_VERSIONS, _VERSION = ("version", "variant", "revision"), re.compile(r"[A-Za-z0-9_.+-]{1,40}")
_CONTENT = re.compile(
    r"prompt|command|cmd|script|shell|input|output|stdin|stdout|stderr|path|file|folder|director"
    r"|workspace|artifact|repo(?!rt)|content|body|message|response|request|reply|answer|question"
    r"|diff|patch|snippet|query|result|transcript|brief|instruction|description|title|traceback"
    r"|stack|payload|excerpt|quote|disjoint|location|thinking|thought|completion|email|header"
    r"|(?<![a-z])(?:dirs?|root|cwd|pwd|home|ur[il]s?|text|code|src|source|arg(?:s|v|uments?)?"
    r"|params?|env|logs?|msg|raw|data|context|user|error|exception)(?![a-z])"
)
_SECRET = re.compile(
    r"secret|passw|passphrase|credential|authorization|cookie|(?:token|apikey|_key|_pass)$"
)


def folder_name(path: str) -> str:
    """The last part of a path or of a repository's address."""
    name = path.replace("\\", "/").rstrip("/").rpartition("/")[2].removesuffix(".git")
    return name if name.strip(".") else ""


def error_class(code: str) -> str | None:
    """The error code, unless it is free text."""
    return code if _ERROR_CLASS.fullmatch(code) else None


@lru_cache(maxsize=1024)
def field_name(key: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[:80]).lower()
    return re.sub(r"[^\w.]+", "_", words).strip("_.") or "unnamed"


def _leaves(fields: dict[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        name = prefix + field_name(str(key))
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _leaves(value, f"{name}.", depth + 1)
        elif value is not None:
            yield name, value


def _extra(name: str, value: Any) -> tuple[str, Value]:
    # YAML, tables and key=value lines give nothing but text.
    if isinstance(value, str) and _LITERAL.fullmatch(value):
        value = json.loads(value)
    if _SECRET.search(name) and not isinstance(value, bool):
        # Masking knows such a value only by the label before it, and here that is in the name.
        return f"agentic.extra.{name}", "[REDACTED]"
    if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
        return f"agentic.extra.{name}", value
    is_version = name.endswith(_VERSIONS) and _VERSION.fullmatch(str(value))
    prefix = (
        "agentic.extra_content" if _CONTENT.search(name) and not is_version else "agentic.extra"
    )
    if not isinstance(value, dict | list):
        return f"{prefix}.{name}", str(value)
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return f"{prefix}.{name}", [str(item) for item in value]
    # No one has looked at the names inside.
    return f"agentic.extra_content.{name}", json.dumps(value, ensure_ascii=False, default=str)


def _extras(fields: dict[Any, Any]) -> Attributes:
    leaves = list(_leaves(fields))
    if len(leaves) > MAX_EXTRAS:
        leaves[MAX_EXTRAS:] = [("other_fields", dict(leaves[MAX_EXTRAS:]))]
    return dict(_extra(name, value) for name, value in leaves)


def attributes_of(kind: str, values: Values) -> Attributes:
    names = _NAMES[kind]
    found: Attributes = {names[name]: value for name, value in values.items() if name in names}
    for name in _DOUBLES[kind]:
        if name in values:
            found[names[name]] = float(values[name])
    if decision := values.get("parallelism_decision"):
        if serial := _SERIAL.fullmatch(decision):
            found["agentic.dispatch.parallelism"] = "serial"
            if serial[1]:
                found["agentic.dispatch.serial_blocker"] = serial[1]
        elif decision.lower().startswith("parallel"):
            found["agentic.dispatch.parallelism"] = "parallel"
    if repository := values.get("target_repo"):
        # The last part of a home folder is a person's name.
        home = _HOME.search(repository)
        found["agentic.task.target_repo"] = "~" if home else folder_name(repository)
    if "below_floor_justification.reason" in values:
        found["agentic.delegation.below_floor.justified"] = True
    if EXTRA in values:
        found |= _extras(values[EXTRA])
    return found
