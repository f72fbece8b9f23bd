"""project-init's `usage.jsonl`: a line for each time that one of its hooks fired."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [cwd / folder / "observability/usage.jsonl" for folder in (".agents", ".claude")]


def recognise(head: Head) -> Label | None:
    from otel_bridge.sources.project_init import reader

    return reader.recognise(head)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.project_init import reader

    return reader.read(files, context)


def annotator(files: Sequence[LogFile], context: Context) -> Callable[[Task], None]:
    from otel_bridge.sources.project_init import reader

    return reader.annotator(files, context)


SOURCE = Source(
    name="project-init",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    agent=False,
    annotates="claude-code",
    annotator=annotator,
)
