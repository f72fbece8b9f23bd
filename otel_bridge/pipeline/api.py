"""The replay command, for Python programs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from os import PathLike
from typing import Literal, TypeAlias

from otel_bridge.errors import SettingsError
from otel_bridge.model import Content
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.replay import replay as run
from otel_bridge.pipeline.summary import Summary
from otel_bridge.settings import resolve, values
from otel_bridge.system.workers import can_fork

StrPath: TypeAlias = str | PathLike[str]


def replay(
    paths: StrPath | Iterable[StrPath] | None = None,
    *,
    endpoint: str | None = None,
    protocol: Literal["http/protobuf", "grpc", "http/json"] | None = None,
    headers: Mapping[str, str] | None = None,
    out: StrPath | None = None,
    zero_egress: bool | None = None,
    fallback_dir: StrPath | None = None,
    retry_for: float | None = None,
    since: str | date | datetime | None = None,
    until: str | date | datetime | None = None,
    source: str | Sequence[str] | None = None,
    content: Content | None = None,
    trace_per: Literal["task", "session"] | None = None,
    signals: str | Sequence[str] | None = None,
    dry_run: bool = False,
    resend: bool = False,
    strict: bool | None = None,
    settle: float | None = None,
    state_dir: StrPath | None = None,
    jobs: int | None = None,
    config: StrPath | None = None,
    fallback_limit: int | str | None = None,
    timezone: str | None = None,
    join: bool | None = None,
    parent: str | None = None,
    user: str | None = None,
    labels: Mapping[str, str] | None = None,
    history: bool | None = None,
    include_imported: bool = False,
    default_out: bool = True,
    backend: str | Sequence[str] | None = None,
    max_age: float | str | None = None,
    shift: Literal["now"] | None = None,
    native_names: bool = False,
    query_url: str | None = None,
    query_headers: Mapping[str, str] | None = None,
    session: str | Sequence[str] | None = None,
    project: str | Sequence[str] | None = None,
    repo: str | Sequence[str] | None = None,
    trace: str | Sequence[str] | None = None,
) -> Summary:
    """Do what `otel-bridge replay` does, print nothing, and return the summary.

    Each argument is the flag of that name; None leaves it to the environment and the config file.
    With `paths` None, the agents' usual folders are read; an empty list reads nothing.
    Check `Summary.exit_code` for how delivery went. Raises SettingsError for a wrong setting,
    and BridgeError when a ledger cannot be used.
    """
    settings = resolve(dict(locals()))
    if jobs is None and not can_fork():
        # Other ways to start workers run the caller's main module again, which only they can allow.
        settings = replace(settings, jobs=1)
    given = {"session": session, "project": project, "repo": repo, "trace": trace}
    filters = {k: [v] if isinstance(v, str) else v for k, v in given.items() if v is not None}
    if not all(words and all(words) for words in filters.values()):
        raise SettingsError("session, project, repo and trace may not be empty")
    listed = [paths] if isinstance(paths, str | PathLike) else paths
    named = None if listed is None else values.paths(os.fspath(path) for path in listed)
    return run(named, settings, Controls(), filters)
