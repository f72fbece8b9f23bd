"""What a rollout's first line says about its thread."""

from typing import Any, NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.times import parse_time
from otel_bridge.sources.codex.labels import unnamed
from otel_bridge.sources.codex.records import Payload, pick, pick_text


class Header(NamedTuple):
    id: str
    # When the thread was made. Whatever its file holds from before that is a copy.
    born: int
    # The thread that this one was forked from or started by.
    parent: str | None = None
    # The thread at the top of a tree of subagents.
    top: str | None = None
    # Only a subagent has a role.
    role: str | None = None
    nickname: str | None = None
    path: str | None = None
    first_own_ordinal: int | None = None
    folder: str | None = None
    branch: str | None = None
    repository: str | None = None
    version: str | None = None
    provider: str | None = None
    # Its rollout has a record for each command that a script runs.
    paginated: bool = False


def time_or_none(value: Any, diagnostics: Diagnostics) -> int | None:
    """A time that the reader can do without."""
    try:
        return None if value is None else parse_time(value, diagnostics)
    except ValueError:
        return None


def header_of(payload: Payload, time: int, diagnostics: Diagnostics) -> Header:
    subagent = pick(payload.source, "subagent")
    spawn = pick(subagent, "thread_spawn")
    starter = pick_text(spawn, "parent_thread_id") or payload.parent_thread_id
    role = None
    if subagent or starter:
        role = (
            payload.agent_role
            or pick_text(spawn, "agent_role")
            or pick_text(subagent)
            or pick_text(subagent, "other")
            or "default"
        )
    own = payload.id or pick_text(payload.session_id) or unnamed(time)
    parent = starter or payload.forked_from_id or pick_text(payload.history_base, "thread_id")
    return Header(
        own,
        min(time, time_or_none(payload.timestamp, diagnostics) or time),
        parent if parent != own else None,
        pick_text(payload.session_id),
        role,
        payload.agent_nickname or pick_text(spawn, "agent_nickname"),
        payload.agent_path or pick_text(spawn, "agent_path"),
        payload.subagent_history_start_ordinal,
        payload.cwd,
        pick_text(payload.git, "branch"),
        pick_text(payload.git, "repository_url"),
        payload.cli_version,
        payload.model_provider,
        payload.history_mode == "paginated",
    )
