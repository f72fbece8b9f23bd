"""The shape that every source has."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from otel_bridge.attributes.declare import Attribute, EventName
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task

# "weak": other programs' files could look like this too. "likely": it has this format's shape.
# "certain": it names the program that wrote it, which tells a fork from the program that it copies.
Confidence: TypeAlias = Literal["weak", "likely", "certain"]
# "audit" stands for a record of each delegation, fallback and violation.
Recorded: TypeAlias = Literal[
    "tools", "subagents", "mcp_servers", "skills", "commands", "api_retries", "audit", "flags"
]

# Like `map`, for a function that gives some tasks and something else.
Share: TypeAlias = Callable[
    [Callable[[Any], tuple[list[Task], Any]], Iterable[Any]], Iterator[tuple[list[Task], Any]]
]


class Label(NamedTuple):
    """What a source can tell about a file from its opening."""

    # Files of one source that share a key are read together, and again when one of them changes.
    keys: tuple[str, ...]
    # Groups are read oldest first, so that an original comes before a later copy of part of it.
    start: int = 0
    # Of several sources that claim a file, the surest reads it.
    confidence: Confidence = "likely"


@dataclass(slots=True)
class Context:
    """What a source is given beside its files."""

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    # Prompts and tool text are wanted. Translation removes them otherwise, so this only saves work.
    full_content: bool = False
    # For files that hold many people's work: whether it is read to be sent, whether the user has
    # said whose it is, and whether it is read only to answer one question.
    sending: bool = False
    owned: bool = False
    fleeting: bool = False
    # The config's own names for agentic.tool.command.
    commands: tuple[str, ...] = ()
    # The rest is for a reader that can go on from where it stopped; any other ignores it.
    # What it saved as `checkpoint` last time. It is given only if each file that it read then is
    # still there, uncompressed, and has at most grown. The reader then yields just the tasks that
    # may have changed, while `diagnostics` still tell of the whole log.
    resume: bytes | None = None
    # The paths of the files that are as they were at the checkpoint, and of those that have
    # changed other than by growing, which only a source that `tracks_files` is given.
    unchanged: frozenset[str] = frozenset()
    rewritten: frozenset[str] = frozenset()
    # What it needs in order to go on. This is stored, so it holds no path and no text of the log.
    checkpoint: bytes | None = None
    # When going on, the trace ids of tasks that it yielded before and that are no longer tasks.
    withdrawn: list[bytes] = field(default_factory=list)
    # For a built-in reader: by a node's key, those that an earlier release or another of the
    # agent's stores gives it. A task's are here by the time that it is yielded.
    other_keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # For a source that `shares_work`. The function may run in other processes, and its tasks may
    # be taken there. The reader yields those that come back.
    share: Share = field(default_factory=lambda: map)


def deferred(package: str, name: str, **fixed: object) -> Callable[..., Any]:
    """A package's "module.function", imported when it is first called, as most runs never do."""
    module, _, function = f"{package}.{name}".rpartition(".")
    return lambda *given: getattr(import_module(module), function)(*given, **fixed)


class StaleCheckpointError(Exception):
    """Raised by a reader that cannot go on from its checkpoint. The log is then read whole."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """One log format, and the reader for it."""

    # What --source takes, and what `otel_bridge.source` says.
    name: str
    # Given the home folder, the working folder and the environment, the files and folders to look
    # in when no path is named. They need not exist.
    usual_places: Callable[[Path, Path, Mapping[str, str]], list[Path]]
    # Claims a file by its content.
    recognise: Callable[[Head], Label | None]
    # Yields the tasks of one log, oldest first, and notes all that is left out.
    read: Callable[[Sequence[LogFile], Context], Iterator[Task]]
    # Change it when the same log would give other tasks, and logs seen before are read again.
    version: str = ""
    # What the log would show if it had happened. Where there is none of it, reports then say 0,
    # and otherwise "not recorded".
    records: Sequence[Recorded] = ()
    # A task's root is a run of an agent, and not a document or a stretch of a log.
    agent: bool = True
    # Its own attributes and events. Those that nobody declares leave only at --content full.
    attributes: Sequence[Attribute] = ()
    events: Sequence[EventName] = ()
    # Its reader copes with files that were rewritten or are gone, so it is always given `resume`.
    tracks_files: bool = False
    # Its program writes a file again whole, so one that is cut off says nothing of the work's age.
    rewrites: bool = False
    # Its one log can be large, and its reader builds tasks through `Context.share`.
    shares_work: bool = False
    # Names of folders that are never entered, as what its program keeps there can look like a log.
    skipped_folders: tuple[str, ...] = ()
    # The same as a pattern that is searched for in a path with forward slashes.
    skipped_paths: str = ""
    # Where its program keeps skill and agent files, relative to the working folder.
    skill_folders: tuple[str, ...] = ()
    # The source whose tasks these logs say more about, and what adds that to one such task.
    annotates: str | None = None
    annotator: Callable[[Sequence[LogFile], Context], Callable[[Task], None]] | None = None
