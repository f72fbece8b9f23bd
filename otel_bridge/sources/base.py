"""The shape that every source has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.notes import Notes
from otel_bridge.model import Task


class Label(NamedTuple):
    """What a source can tell about a file from its opening."""

    # Files of one source that share a key are read together, and again when one of them changes.
    keys: tuple[str, ...]
    # Groups are read oldest first, so that an original comes before a later copy of part of it.
    start: int = 0


@dataclass(slots=True)
class Context:
    """What a source is given beside its files."""

    notes: Notes = field(default_factory=Notes)
    # Prompts and tool text are wanted. Translation removes them otherwise, so this only saves work.
    full_content: bool = False


class Source(Protocol):
    """A module that reads one format."""

    def usual_places(self, home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
        """The files and folders to look in when no path is given. They need not exist."""

    def recognise(self, head: Head) -> Label | None:
        """Claim a file by its content."""

    def read(self, files: Sequence[LogFile], context: Context) -> Iterator[Task]:
        """Yield the tasks of one group of files, oldest first, and note all that is left out."""


class Annotating(Protocol):
    """A source whose logs also say more about tasks in Claude Code's transcripts."""

    def annotator(self, files: Sequence[LogFile], context: Context) -> Callable[[Task], None]:
        """A function that adds what these files know to one such task."""
