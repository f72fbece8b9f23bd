"""The Observe skill's `_logs` folder: a Markdown file for each run of a skill, and their flags."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.readers.source import Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [cwd / "_logs"]


SOURCE = Source(
    name="observe",
    usual_places=usual_places,
    recognise=deferred(__name__, "reader.recognise"),
    read=deferred(__name__, "reader.read"),
    records=("flags",),
    agent=False,
)
