"""The settings of a run. Flags beat the environment, which beats otel-bridge.toml."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from otel_bridge.errors import SettingsError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.model import Content
from otel_bridge.otlp.batch import SIGNALS, Signal
from otel_bridge.settings import otlp, values
from otel_bridge.settings.layers import Layers
from otel_bridge.sources import names

DEFAULT_OUT = "otel-out"


@dataclass(frozen=True, slots=True)
class Selection:
    """Which work is read, and how it is shown."""

    sources: tuple[str, ...] = field(default_factory=names)
    since: int | None = None
    until: int | None = None
    content: Content = "audit"
    trace_per: Literal["task", "session"] = "task"


@dataclass(frozen=True, slots=True)
class Settings:
    selection: Selection
    signals: tuple[Signal, ...]
    # For every signal that has one, whether or not it is in `signals`. Empty under zero egress.
    endpoints: Mapping[Signal, Endpoint]
    out: Path | None
    zero_egress: bool
    state_dir: Path
    fallback_dir: Path
    retry_for: float
    settle: float
    jobs: int
    strict: bool
    dry_run: bool
    resend: bool
    ui_url: str | None
    resource: Mapping[str, str]
    # Targets for the weekly report, by name.
    slo: Mapping[str, float]
    # Each effective setting as it may be shown, and where it came from.
    origins: Mapping[str, tuple[str, str]] = field(repr=False)
    remarks: tuple[str, ...] = ()

    def ledger_path(self, endpoint: Endpoint) -> Path:
        return self.state_dir / f"ledger-{endpoint.name}.sqlite"


def _state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path("otel-bridge", appauthor=False)


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Past this many workers, the one process that delivers is the limit.
    return min(usable or 1, 8)


def _selection(layers: Layers) -> Selection:
    selection = Selection(
        layers.get("source", values.some_of(names()), names()),
        layers.get("since", values.moment, None),
        layers.get("until", values.end_moment, None),
        layers.get("content", values.one_of("none", "audit", "full"), "audit"),
        layers.get("trace_per", values.one_of("task", "session"), "task"),
    )
    if selection.since and selection.until and selection.since >= selection.until:
        raise SettingsError("--since is not before --until")
    return selection


def resolve(flags: Mapping[str, Any], *, files_too: bool = True) -> Settings:
    """Work out the settings. A flag that is None was not given. Raises SettingsError.

    Callers that only ever send turn `files_too` off, so that `out` does not hide the endpoint.
    """
    layers = Layers(flags, os.environ)
    zero_egress = layers.get("zero_egress", values.switch, False)
    signals: tuple[Signal, ...] = layers.get("signals", values.some_of(SIGNALS), ("traces",))
    out = layers.get("out", values.folder, None) if files_too else None
    endpoints = {} if zero_egress else otlp.endpoints(layers)
    if out and layers.rank("endpoint") < layers.rank("out"):
        # Naming a folder alone means files only, whatever endpoint a weaker setting gives.
        endpoints = {}
    if not endpoints and not out:
        out = Path(DEFAULT_OUT)
        layers.origins["out"] = DEFAULT_OUT, "default"
    state_dir = layers.get("state_dir", values.folder, None) or _state_dir()
    layers.origins["state_dir"] = str(state_dir), layers.origins["state_dir"][1]
    return Settings(
        selection=_selection(layers),
        signals=signals,
        endpoints=endpoints,
        out=out,
        zero_egress=zero_egress,
        state_dir=state_dir,
        fallback_dir=layers.get("fallback_dir", values.folder, state_dir / "fallback"),
        retry_for=layers.get("retry_for", values.seconds, 20.0),
        settle=layers.get("settle", values.seconds, 900.0),
        jobs=layers.get("jobs", values.count, _cores()),
        strict=layers.get("strict", values.switch, False),
        dry_run=bool(flags.get("dry_run")),
        resend=bool(flags.get("resend")),
        ui_url=layers.get("ui_url", values.web_address, None),
        resource=otlp.resource(layers),
        slo=layers.file.get("slo", {}),
        origins=layers.origins,
        remarks=tuple(layers.remarks),
    )
