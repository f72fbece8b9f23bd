"""The Observe skill's `_logs` folder: a Markdown file for each run of a skill, and their flags."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [cwd / "_logs"]


def recognise(head: Head) -> Label | None:
    from otel_bridge.sources.observe import reader

    return reader.recognise(head)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.observe import reader

    return reader.read(files, context)


SOURCE = Source(
    name="observe",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    records=("flags",),
    agent=False,
)
