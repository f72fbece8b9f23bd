"""What skill and agent files say: when a skill was last reviewed, and which agents load it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import PurePath
from typing import Any

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.redaction import privacy_at
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.files import LogFile, text_lines
from otel_bridge.inputs.markdown import documents
from otel_bridge.inputs.times import parse_time, to_datetime

_HEAD_LINES = 200


@dataclass(slots=True)
class SkillFiles:
    # Every skill that has a file, with its last_reviewed if it gives one.
    reviewed: dict[str, date | None] = field(default_factory=dict)
    of_agent: dict[str, list[str]] = field(default_factory=dict)

    def name_for(self, logged: str) -> str:
        """A plugin's skill is logged as plugin:name, which its own file does not say."""
        return logged if logged in self.reviewed else logged.rpartition(":")[2].lstrip("/")


def _front_matter(file: LogFile, diagnostics: Diagnostics) -> tuple[int, dict[str, Any]]:
    head = list(islice(text_lines(file, diagnostics), _HEAD_LINES))
    fences = [at for at, (_, line) in enumerate(head) if line.rstrip() == "---"]
    # What follows the first block is instructions, which may quote front matter of their own.
    if len(fences) < 2 or any(line.strip() for _, line in head[: fences[0]]):
        return 0, {}
    for document in documents(head[: fences[1] + 1], file.name, diagnostics):
        return document.line, {fold(key): value for key, value in document.fields.items()}
    return 0, {}


def _reviewed(
    fields: dict[str, Any], file: LogFile, line: int, diagnostics: Diagnostics
) -> date | None:
    nested = fields.get("metadata")
    given = fields.get(fold("last_reviewed"))
    if not given and isinstance(nested, dict):
        given = nested.get("last_reviewed")
    try:
        return to_datetime(parse_time(given, Diagnostics())).date() if given else None
    except ValueError as error:
        diagnostics.bad(file.name, line, f"last_reviewed: {error}")
        return None


def read(files: Iterable[LogFile], diagnostics: Diagnostics) -> SkillFiles:
    """Pick the skill and agent files out of any files. The first for a name wins."""
    found, safe = SkillFiles(), privacy_at("none").name
    for file in files:
        path = PurePath(file.path)
        is_skill = path.name.lower() == "skill.md"
        if path.suffix != ".md" or not (is_skill or path.parent.name in ("skills", "agents")):
            continue
        line, fields = _front_matter(file, diagnostics)
        named = fields.get("name")
        name = named if isinstance(named, str) else path.parent.name if is_skill else path.stem
        if not is_skill and path.parent.name == "agents":
            listed = fields.get("skills") or []
            listed = listed.split(",") if isinstance(listed, str) else listed
            skills = (safe(s.strip()) for s in listed if isinstance(s, str) and s.strip())
            found.of_agent.setdefault(safe(name), list(dict.fromkeys(skills)))
        elif (is_skill or fields) and not found.reviewed.get(safe(name)):
            found.reviewed[safe(name)] = _reviewed(fields, file, line, diagnostics)
    return found
