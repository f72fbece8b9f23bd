"""A planner, generator and evaluator harness: sprint contracts, rubrics and runtime logs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [
        cwd / f"{name}.md" for name in ("sprint-contract", "evaluator-rubric", "quality-document")
    ]


def recognise(head: Head) -> Label | None:
    from otel_bridge.sources.harness import reader

    return reader.recognise(head)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.harness import reader

    return reader.read(files, context)


SOURCE = Source(
    name="harness", usual_places=usual_places, recognise=recognise, read=read, agent=False
)
