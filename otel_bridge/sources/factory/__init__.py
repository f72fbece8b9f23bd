"""The Justice League factory's SQLite database, in any of its schemas."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [cwd / "eval/factory.db"]


def recognise(head: Head) -> Label | None:
    if not head.data.startswith(b"SQLite format 3"):
        return None
    from otel_bridge.sources.factory import reader

    return reader.recognise(head)


def annotator(files: Sequence[LogFile], context: Context) -> Callable[[Task], None]:
    """Make a function that adds the database's skills and verdicts to a Claude Code task."""
    from otel_bridge.sources.factory.joining import Annotator

    # `read` is given the same files, and reports their faults.
    return Annotator(SOURCE.read(files, Context()))


SOURCE = Source(
    name="factory",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    annotates="claude-code",
    annotator=annotator,
)
