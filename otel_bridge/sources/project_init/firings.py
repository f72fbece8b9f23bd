"""The lines of a hook log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.jsonl import records
from otel_bridge.model import SECOND, UNDATED, Event
from otel_bridge.readers.judgements import Repeats, given, label

_KNOWN = ("SessionStart", "SessionEnd", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
_SPELLINGS = {fold(name): name for name in _KNOWN}
_DRIVE = re.compile(r"([A-Za-z]):(?=/)")


@dataclass(slots=True)
class Firing:
    key: str
    # Cut down to a whole second by the writer.
    time: int
    estimated: bool
    hook: str
    trigger: str | None
    project: str | None
    session: str | None
    decision: str | None
    command: str | None

    def event(self, time: int) -> Event:
        attributes = {
            "agentic.hook.name": self.hook,
            "agentic.hook.event": self.trigger,
            "agentic.hook.decision": self.decision,
            "agentic.hook.command": self.command,
            "otel_bridge.time.estimated": self.estimated or None,
        }
        return Event("agentic.hook", time, given(attributes), self.key)


def one_spelling(folder: str) -> str:
    """On Windows the shell hooks write /c/src where the Python ones write C:\\src."""
    folder = folder.replace("\\", "/")
    if drive := _DRIVE.match(folder):
        folder = f"/{drive[1].lower()}{folder[2:]}"
    return folder.rstrip("/")


def _firings(file: LogFile, diagnostics: Diagnostics) -> Iterator[Firing]:
    repeats = Repeats()
    waiting: list[Firing] = []
    latest = None
    for line, record in records(file, diagnostics):
        row = Fields(record, file.name, line, diagnostics)
        hook = row.text("hook")
        if hook is None:
            row.bad("the record names no hook")
            continue
        # The shell hooks write this word when `date` fails.
        time = None if str(row.raw("ts")).lower() == "unknown" else row.time("ts")
        latest = time or latest
        trigger = row.text("event") or ""
        trigger = _SPELLINGS.get(fold(trigger)) or label(trigger, "other")
        project, session, decision = row.text("project"), row.text("session"), row.word("decision")
        # The command stays out of the key, as ids leave at every --content.
        folder = one_spelling(project or "")
        key = repeats.key("project-init", folder, session, latest, hook, trigger, decision)
        hook, decision = label(hook, "other"), decision and label(decision, "other")
        details = hook, trigger, project, session, decision, row.text("command")
        waiting.append(Firing(key, latest or UNDATED, time is None, *details))
        if time is None:
            diagnostics.remark("Hook firings with no time took a neighbour's.")
        if latest:
            for firing in waiting:
                firing.time = latest
            yield from waiting
            waiting.clear()
    yield from waiting


def by_project(files: Sequence[LogFile], diagnostics: Diagnostics) -> dict[str, list[Firing]]:
    """Each project's firings, oldest first."""
    projects: dict[str, list[Firing]] = defaultdict(list)
    seen = set()
    for file in files:
        for firing in _firings(file, diagnostics):
            if firing.key in seen:
                diagnostics.skip(COPIES)
                continue
            seen.add(firing.key)
            projects[one_spelling(firing.project or "")].append(firing)
    for firings in projects.values():
        firings.sort(key=lambda firing: firing.time)
        _share_sessions(firings)
    return projects


def _share_sessions(firings: list[Firing]) -> None:
    """Shell hooks log no session, but fire on the same call as a Python guard, which does."""
    named: dict[tuple[int, str | None], set[str]] = defaultdict(set)
    for firing in firings:
        if firing.session:
            named[firing.time // SECOND, firing.trigger].add(firing.session)
    for firing in firings:
        if not firing.session:
            second = firing.time // SECOND
            near = (named.get((second + step, firing.trigger), ()) for step in (-1, 0, 1))
            sessions = {session for found in near for session in found}
            firing.session = sessions.pop() if len(sessions) == 1 else None
