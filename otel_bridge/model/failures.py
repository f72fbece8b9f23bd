"""Sorts failures into a small fixed set of classes, which hold nothing of the error's words."""

import re
from functools import cache
from typing import Final

from otel_bridge.model import Node

CLASS: Final = "agentic.error.class"

# What tools and providers say, in lower case. The first class that fits stands.
_WORDING = {
    "not_read": r"not been read|must read|read (?:it|the file) (?:first|before)|modified since",
    "edit_mismatch": r"to replace (?:was )?not found|found (?:\d+|multiple) (?:match|occurrence)"
    r"|old_?(?:string|text|str)\b|could not find the (?:exact|string)|no match found"
    r"|failed to find (?:expected|context)|patch (?:verification )?failed|0 occurrences",
    "rate_limit": r"rate.?limit|usage.?limit|too many requests|quota|resource.exhausted"
    r"|hit your (?:\w+ )?limit|limit reached|credit balance",
    "timeout": r"timed.?out|time.?out\b|deadline",
    "permission": r"permission|requires? approval|\bblocked\b|denied|not (?:allowed|permitted)"
    r"|eacces|eperm|forbidden|unauthori[sz]ed|authenticat|api key|sandbox",
    "too_large": r"exceeds? (?:the )?max|too (?:large|long|big)|context.?(?:window|length)",
    "invalid_input": r"validation|invalid|schema|required param|eisdir|is a directory"
    r"|not supported|unsupported|failed to parse|no changes to make|bad.?request",
    "not_found": r"(?<!\be)not.?found|no such|not exist|enoent|no \w+ found|unknown (?:tool|skill)",
    "network": r"connect|econn|enotfound|eai_again|network|socket|\bdns\b|fetch failed|^terminated",
    "server_error": r"overloaded|server.?error|unavailable|bad gateway|malformed response",
    "command_exit": r"command failed|exit(?:ed with)? code",
    "check_failed": r"verdict|tests?.fail|gate.fail|assertion",
}
CLASSES: Final = (*_WORDING, "api_error", "agent_failed", "other")
# A command's output can say anything, so only what its runner says in place of it is believed.
_OF_RUNNER = {
    "timeout": r"(?m)^(?:error: )?(?:command )?timed out",
    "permission": r"\A.{0,200}?(?:requires? approval|was blocked|blocked by|requested permissions"
    r"|permission to use|hook error|denied by)",
    "invalid_input": r"\A.{0,80}(?:validationerror|invalid arguments|failed to parse function)",
}
_EXITS = {124: "timeout", 126: "permission", 127: "not_found"}
_STATUSES = {
    **dict.fromkeys((401, 403, 407), "permission"),
    **dict.fromkeys((404, 410), "not_found"),
    **dict.fromkeys((408, 504), "timeout"),
    413: "too_large",
    429: "rate_limit",
}
_STATUS = r"(?:^|status(?: code)?:? |http |error:? )([45]\d\d)\b"
# Paths and quoted text are the user's, and a file may well be called timeout.py.
_QUOTED = r"""\S*[/\\]\S*|\w+\.[a-z]{1,4}\b|`[^`]*`|\nstring:[\s\S]*"""
_BY_ROLE = {"model_call": "api_error", "check": "check_failed", "tool_call": "other"}
_compiled = cache(re.compile)


def _first(wordings: dict[str, str], text: str) -> str | None:
    return next((name for name, rule in wordings.items() if _compiled(rule).search(text)), None)


def of_text(text: str, status: object = None) -> str | None:
    """The class that an error's message, its code or its HTTP status gives away."""
    text = _compiled(_QUOTED).sub("", text[:300].lower())
    if not isinstance(status, int):
        status = int(match[1]) if (match := _compiled(_STATUS).search(text)) else 0
    general = "server_error" if status >= 500 else "invalid_input" if status >= 400 else None
    return _STATUSES.get(status) or _first(_WORDING, text) or general


def of_command(output: str, exit_code: object) -> str:
    if isinstance(exit_code, int) and exit_code in _EXITS:
        return _EXITS[exit_code]
    found = _first(_OF_RUNNER, f"{output[:300]}\n{output[-80:]}".lower())
    return found if found and (found == "timeout" or not exit_code) else "command_exit"


def class_of(node: Node) -> str:
    """The class of a failed node: what its reader found in the text, or what its codes say."""
    attributes, kind = node.attributes, node.error_type or ""
    if (known := attributes.get(CLASS)) in CLASSES:
        return str(known)
    if kind != "timeout" and (code := attributes.get("process.exit.code")):
        return of_command("", code)
    told = [attributes, *(e.attributes for e in node.events if e.name == "agentic.api_error")][-1]
    words = f"{kind} {told.get('agentic.error.message', '')}".replace("_", " ")
    if kind == "nonzero_exit":
        return "command_exit"
    if found := of_text(words, told.get("http.response.status_code")):
        return found
    if kind == "api_error" or told is not attributes:
        return "api_error"
    return "agent_failed" if kind == "agent_error" else _BY_ROLE.get(node.role, "agent_failed")
