"""A planner, generator and evaluator harness: sprint contracts, rubrics and runtime logs."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.readers.source import Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [
        cwd / f"{name}.md" for name in ("sprint-contract", "evaluator-rubric", "quality-document")
    ]


SOURCE = Source(
    name="harness",
    usual_places=usual_places,
    recognise=deferred(__name__, "reader.recognise"),
    read=deferred(__name__, "reader.read"),
    agent=False,
)
