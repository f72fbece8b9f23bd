"""The task folders of Cline and of its fork Roo Code, and Cline's newer sessions."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from otel_bridge.inputs.head import Head
from otel_bridge.readers.places import placed
from otel_bridge.readers.source import Label, Source, deferred
from otel_bridge.sources.editors import FORKS, VS_CODE, user_folders

Form = Literal["ui", "history", "messages", "manifest"]
_DATED = r'\s*\{\s*"version":\s*\d+,\s*"updated_at":[^,]*,'
# The opening is searched as text too, as a document does not parse while it is being rewritten.
_OPENINGS: dict[Form, str] = {
    "ui": r'\s*\[\s*\{\s*"ts":\s*\d+,\s*"type":\s*"(?:say|ask)"',
    "history": r'\s*\[\s*\{\s*"role":\s*"user",[^<]{0,99}"text":\s*"<(?:task|user_message)>',
    "messages": rf'{_DATED}\s*"agent":',
    "manifest": r'\s*\{\s*"version":\s*\d+,\s*"session_id":[^,]*,\s*"source":[^,]*,\s*"pid":',
}
_KEYS: dict[Form, tuple[str, ...]] = {
    "ui": ("ts", "type", "say"),
    "messages": ("updated_at", "agent", "sessionId", "messages"),
    "manifest": ("session_id", "started_at", "enable_spawn"),
}
_ROO = (
    *("rooveterinaryinc.roo-cline", "rooveterinaryinc.roo-code-nightly"),
    *("zoocodeorganization.zoo-code", "kilocode.kilo-code"),
)
# Searched as text, as an editor's settings may have comments.
_MOVED = re.compile(r'(?m)^[^/\n]*"(?:roo-cline|zoo-code|kilo-code)\.customStoragePath":\s*(".+?")')
_CLINE = ("saoudrizwan.claude-dev", "saoudrizwan.cline-nightly")
_label = deferred(__name__, "reader.label")


def _task_folders(extensions: tuple[str, ...], home: Path, env: Mapping[str, str]) -> list[Path]:
    users = user_folders(VS_CODE | FORKS, home, env)
    return [user / f"globalStorage/{name}/tasks" for user in users for name in extensions]


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    data = Path(env.get("CLINE_DATA_DIR") or Path(env.get("CLINE_DIR") or home / ".cline", "data"))
    sessions = Path(env.get("CLINE_SESSION_DATA_DIR") or data / "sessions")
    return [sessions, data / "tasks", *_task_folders(_CLINE, home, env)]


def _roo_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    # The first two are those of the command-line programs.
    stores = [home / ".vscode-mock/global-storage", home / ".kilocode/cli/global"]
    for user in user_folders(VS_CODE | FORKS, home, env):
        with suppress(OSError, ValueError):
            settings = (user / "settings.json").read_text("utf-8")
            stores += [placed(json.loads(path), home, home) for path in _MOVED.findall(settings)]
    return [*_task_folders(_ROO, home, env), *(store / "tasks" for store in stores)]


def form_of(head: Head) -> Form | None:
    # Earlier sessions name no agent, and so could be any program's but for the file's name.
    if ".messages.json" in Path(head.file.path).name and re.match(_DATED, head.text):
        return "messages"
    for form, pattern in _OPENINGS.items():
        if re.match(pattern, head.text):
            return form
    for first in head.records[:1]:
        if "role" in first and "<environment_details>" in str(first.raw("content")):
            return "history"
        return next((form for form, keys in _KEYS.items() if all(k in first for k in keys)), None)
    return None


def _writer(head: Head, form: Form) -> str:
    """The two write the same files, so the extension's folder is the surest sign."""
    parts = Path(head.file.path.lower()).parts
    if form in ("messages", "manifest") or {*_CLINE, ".cline"}.intersection(parts):
        return "cline"
    if {*_ROO}.intersection(parts):
        return "roo"
    # Cline names a task's folder after its time, and Roo at random.
    timed = len(parts) > 1 and parts[-2].isdigit()
    return "cline" if timed or re.search(r'"say":\s*"task"|"modelInfo"', head.text) else "roo"


def _recognise(name: str, head: Head) -> Label | None:
    form = form_of(head)
    return _label(head.file, form) if form and _writer(head, form) == name else None


SOURCE = Source(
    name="cline",
    usual_places=usual_places,
    recognise=partial(_recognise, "cline"),
    read=deferred(__name__, "reader.read"),
    rewrites=True,
    records=("tools", "subagents", "mcp_servers", "api_retries"),
    # A task's checkpoints are a copy of the whole project.
    skipped_paths=r"/globalStorage/[^/]+/tasks/[^/]+/checkpoints(?:$|/)",
)
ROO = replace(
    SOURCE,
    name="roo",
    usual_places=_roo_places,
    recognise=partial(_recognise, "roo"),
    read=deferred(__name__, "reader.read", source="roo"),
)
