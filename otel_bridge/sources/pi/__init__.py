"""The sessions of pi, in all three versions of their format, and of its fork Oh My Pi."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.places import placed, setting
from otel_bridge.readers.source import Label, Source, deferred

# Oh My Pi keeps a subagent's session in a folder that is named like its parent's file.
_PARENT = re.compile(r"[/\\]\d{4}-\d\d-\d\dT[\d-]+Z_([^/\\]+)[/\\]")
_OMP_FOLDER = re.compile(r"[/\\]\.?omp[/\\](?:profiles[/\\][^/\\]+[/\\])?(?:agent[/\\])?sessions\b")


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    own = placed(env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent", home, cwd)
    chosen = [setting(folder / "settings.json", "sessionDir") for folder in (own, cwd / ".pi")]
    chosen.append(env.get("PI_CODING_AGENT_SESSION_DIR"))
    return [own / "sessions", *(placed(path, home, cwd) for path in chosen if path)]


def _omp_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    own = home / (env.get("PI_CONFIG_DIR") or ".omp")
    data = Path(env.get("XDG_DATA_HOME") or home / ".local/share", "omp")
    profiles = [*own.glob("profiles/*/agent/sessions"), *data.glob("profiles/*/sessions")]
    # It follows pi's variables too.
    moved = [Path(env["PI_CODING_AGENT_DIR"], "sessions")] if env.get("PI_CODING_AGENT_DIR") else []
    return [own / "agent/sessions", data / "sessions", *sorted(profiles), *moved]


def parent_folder(path: str) -> str | None:
    return found[1] if (found := _PARENT.search(path)) else None


def session_of(path: str) -> str:
    """The id in a session file's name. A fork names its original only by its path."""
    return re.sub(r"(?s)^.*[/\\](?:[^/\\_]*_)?|\.jsonl[^/\\]*$", "", path)


def _is_omp(head: Head) -> bool:
    marks = ("title", "session_init", "title_change")
    return bool(_OMP_FOLDER.search(head.file.path)) or any(
        one.raw("type") in marks or (one.raw("type") == "session" and "title" in one)
        for one in head.records
    )


def _recognise_omp(head: Head) -> Label | None:
    label = _label(head)
    if not (label and _is_omp(head)):
        return None
    parent = parent_folder(head.file.path)
    return Label((*label.keys, parent)) if parent else label


def recognise(head: Head) -> Label | None:
    label = _label(head)
    return None if label and _is_omp(head) else label


def _label(head: Head) -> Label | None:
    for record in head.records:
        kind = record.word("type")
        if kind == "session" and all(name in record for name in ("id", "timestamp", "cwd")):
            original = record.raw("parentSession") or record.raw("branchedFrom")
            own = str(record.raw("id"))
            return Label((own, session_of(str(original))) if original else (own,))
        # The header may be damaged.
        if kind == "message" and all(
            name in record.nested("message") for name in ("api", "stopReason")
        ):
            return Label((session_of(head.file.path),))
    return None


SOURCE = Source(
    name="pi",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    records=("tools", "subagents", "mcp_servers", "api_retries"),
)
OMP = replace(
    SOURCE,
    name="omp",
    usual_places=_omp_places,
    recognise=_recognise_omp,
    read=deferred(__name__, "reader.read", source="omp"),
)
