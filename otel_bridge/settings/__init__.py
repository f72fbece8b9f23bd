"""The settings of a run. Flags beat the environment, which beats otel-bridge.toml."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, Literal

from otel_bridge.backends.table import Backend
from otel_bridge.errors import SettingsError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.ledger_file import ledger_path
from otel_bridge.model import Content
from otel_bridge.otlp.signals import SIGNALS, Signal
from otel_bridge.privacy.exclusion import Exclusion, parse
from otel_bridge.settings import otlp, places, resource, values
from otel_bridge.settings.found_config import FoundConfig
from otel_bridge.settings.layers import Layer, Layers
from otel_bridge.sources import names

DEFAULT_OUT = "otel-out"
# The fields of Settings that are one setting each, as parsed.
_PLAIN = (
    *("fallback_limit", "retry_for", "settle", "jobs", "strict", "dry_run", "resend", "ui_url"),
    *("history", "history_keep", "include_imported", "join", "commands", "parent", "listen"),
)


@dataclass(frozen=True, slots=True)
class Selection:
    """Which work is read, and how it is shown."""

    sources: tuple[str, ...] = field(default_factory=names)
    since: int | None = None
    until: int | None = None
    content: Content = "audit"
    trace_per: Literal["task", "session"] = "task"
    # The most that a question may store, whatever it is asked to show.
    kept_content: Content = "audit"


@dataclass(frozen=True, slots=True)
class Settings:
    selection: Selection
    # Empty if there is no destination at all, when a run only adds to the history.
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
    history: bool = True
    # In nanoseconds.
    history_keep: int | None = None
    include_imported: bool = False
    # In bytes.
    fallback_limit: int = 2 * 2**30
    # Both are in `resource` too.
    user: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    join: bool = True
    commands: tuple[str, ...] = ()
    # The trace id and span id of the caller's span.
    parent: tuple[bytes, bytes] | None = None
    timezone: tzinfo = UTC
    attribute_length_limit: int | None = None
    # Tables of the config file, whose insides are checked where they are used.
    prices: Mapping[str, Any] = field(default_factory=dict)
    budget: Mapping[str, Any] = field(default_factory=dict)
    config_path: Path | None = None
    # The host and port at which `watch` takes the agents' exports.
    listen: tuple[str, int] | None = None
    # Those that were named. Each endpoint has its own, which may also come from its address.
    backends: tuple[Backend, ...] = ()
    exclude: Exclusion = field(default_factory=Exclusion)
    shift: bool = False
    native_names: bool = False
    # Send only what `verify` has found missing of these runs, by their numbers in the ledger.
    repair: frozenset[int] = frozenset()

    @property
    def point_labels(self) -> dict[str, str]:
        return {**self.labels, **({"user": self.user} if self.user else {})}

    def ledger_path(self, endpoint: Endpoint) -> Path:
        return ledger_path(self.state_dir, endpoint.name)


def _selection(layers: Layers, zone: tzinfo) -> Selection:
    selection = Selection(
        layers.get("source", default=names()),
        layers.get("since", zone),
        layers.get("until", zone),
        layers.get("content"),
        layers.get("trace_per"),
        "none" if any(given.value == "none" for given in layers.each("content")) else "audit",
    )
    if selection.since and selection.until and selection.since >= selection.until:
        raise SettingsError("--since is not before --until")
    return selection


def _layers(
    flags: Mapping[str, Any], env: Mapping[str, str], text: str | None
) -> tuple[Layers, FoundConfig | None]:
    if named := flags.get("config") or env.get("OTEL_BRIDGE_CONFIG"):
        return Layers(flags, env, values.expanded(named), text), None
    local, own = Path(places.CONFIG_NAME), places.user_config()
    if not local.exists() or (own and own.samefile(local)):
        return Layers(flags, env, own), None
    layers = Layers(flags, env, local)
    rules = FoundConfig(layers, Layers(flags, env, own))
    rules.restrain()
    return layers, rules


def _exclude(layers: Layers) -> Exclusion:
    """Every place adds to the list, and so does the user's own file while another is in use."""
    own, every = places.user_config(), [layers]
    if own and own != layers.config and b"exclude" in own.read_bytes():
        every.append(Layers({}, {}, own))
    found = Exclusion()
    for one, given in ((place, each) for place in every for each in place.each("exclude")):
        base = one.config.parent if one.config and given.layer is Layer.FILE else Path()
        entries = one.read("exclude", given)
        for entry in entries:
            meaning = "is not in the excluded places" if entry.startswith("!") else "never leaves"
            layers.origins[f"exclude {entry}"] = meaning, given.origin
        try:
            found |= parse(entries, base)
        except ValueError as error:
            raise SettingsError(f"{given.origin}: {error}") from None
    return found


def _destinations(
    layers: Layers, files_too: bool
) -> tuple[tuple[Signal, ...], dict[Signal, Endpoint], Path | None]:
    signals, out = layers.get("signals"), layers.get("out") if files_too else None
    if layers.get("native_names") and layers.get("shift"):
        raise SettingsError("--native-names sends the past at its own dates, so leave out --shift")
    if layers.get("shift"):
        # The copy is no further work, and would add to the totals.
        signals = tuple(signal for signal in signals if signal != "metrics")
        if not signals:
            raise SettingsError("--shift sends no metrics, so --signals needs traces or logs")
    named = max(layers.find("endpoint", signal).layer for signal in SIGNALS)
    # Naming a folder alone means files only, whatever endpoint a weaker setting gives.
    files_only = out and Layer.DEFAULT < named < layers.find("out").layer
    if layers.get("zero_egress") or files_only:
        endpoints = {}
    else:
        endpoints = otlp.endpoints(layers, signals, () if files_too else SIGNALS)
    if layers.get("native_names") and signals == ("traces",):
        taken = (s for s in SIGNALS if s in endpoints and s in endpoints[s].backend.signals)
        signals = tuple(taken) if endpoints else SIGNALS
        if not {"metrics", "logs"}.intersection(signals):
            raise SettingsError("--native-names needs a backend that takes metrics or logs")
    if not out and files_too:
        left = tuple(signal for signal in signals if signal not in layers.switched_off)
        signals, endpoints = (left, endpoints) if left else (signals, {})
    if not endpoints and not out and layers.get("default_out"):
        out = Path(DEFAULT_OUT)
        layers.origins["out"] = DEFAULT_OUT, "default"
    return signals if endpoints or out else (), endpoints, out


def resolve(
    flags: Mapping[str, Any],
    *,
    files_too: bool = True,
    env: Mapping[str, str] = os.environ,
    text: str | None = None,
) -> Settings:
    """Work out the settings. A flag that is None was not given. Raises SettingsError.

    Callers that only ever send turn `files_too` off, so that `out` does not hide the endpoint.
    `text` stands for the content of the file that the flag `config` names.
    """
    layers, rules = _layers(flags, env, text)
    signals, endpoints, out = _destinations(layers, files_too)
    if rules:
        rules.check(endpoints, out)
    zone = layers.get("timezone")
    state_dir = layers.get("state_dir", default=places.state_dir())
    labels = resource.labels(layers)
    attributes = resource.attributes(layers, layers.get("user"), labels)
    return Settings(
        **{name: layers.get(name) for name in _PLAIN},
        **{name: layers.file.get(name, {}) for name in ("slo", "prices", "budget")},
        selection=_selection(layers, zone),
        signals=signals,
        endpoints=endpoints,
        out=out,
        zero_egress=layers.get("zero_egress"),
        state_dir=state_dir,
        fallback_dir=layers.get("fallback_dir", default=state_dir / "fallback"),
        timezone=zone,
        user=attributes.get("user.name"),
        labels=labels,
        resource=attributes,
        attribute_length_limit=otlp.attribute_length_limit(layers),
        config_path=layers.config,
        exclude=_exclude(layers),
        shift=bool(layers.get("shift")),
        native_names=layers.get("native_names"),
        backends=layers.get("backend") or (),
        origins=layers.origins,
        remarks=tuple(dict.fromkeys(layers.remarks)),
    )
