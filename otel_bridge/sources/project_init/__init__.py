"""project-init's `usage.jsonl`: a line for each time that one of its hooks fired."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.readers.source import Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [cwd / folder / "observability/usage.jsonl" for folder in (".agents", ".claude")]


SOURCE = Source(
    name="project-init",
    usual_places=usual_places,
    recognise=deferred(__name__, "reader.recognise"),
    read=deferred(__name__, "reader.read"),
    agent=False,
    annotates="claude-code",
    annotator=deferred(__name__, "reader.annotator"),
)
