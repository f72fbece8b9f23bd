"""The audit ledgers that a swarm of agents writes about itself under ~/ai-brain."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.audit import FOLDER_VARIABLE
from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    chosen = [Path(env[FOLDER_VARIABLE])] if env.get(FOLDER_VARIABLE) else []
    return [*chosen, home / "ai-brain", home / ".cursor/ai-brain"]


def recognise(head: Head) -> Label | None:
    from otel_bridge.sources.swarm.forms import form_of

    # A task's records are spread over files that nothing but their content ties together.
    return Label(("ledgers",)) if form_of(head) else None


SOURCE = Source(
    name="swarm",
    records=["audit"],
    tracks_files=True,
    shares_work=True,
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
)
