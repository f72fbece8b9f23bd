"""Runs `setup`: ask, show, test, write, install. Nothing is changed before the last two."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from otel_bridge import service
from otel_bridge.cli.terminal import plain, progress_bar, say, warn
from otel_bridge.errors import BridgeError, SettingsError
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.replay import replay
from otel_bridge.receiver.address import check_settings, pointing_lines, url_of
from otel_bridge.reports.words import counted
from otel_bridge.service import command
from otel_bridge.settings import Settings, places, resolve, values
from otel_bridge.settings.editing import Draft
from otel_bridge.settings.layers import Layers
from otel_bridge.settings.table import SETTINGS
from otel_bridge.system.files import write_private
from otel_bridge.verify.probe import probe

_CONTENT = {
    "none": "names, ids, counts and times",
    "audit": "names, ids, counts, times and audit records; no prompts, replies or commands",
    "full": "prompts, replies, commands, tool output and paths, with known secrets masked",
}


def _prompt(question: str, now: object, hidden: bool = False) -> str | None:
    question += plain(f" (Enter keeps {now})" if now else " (Enter for none)")
    hide = hidden and sys.stdin.isatty()
    return typer.prompt(question, "", show_default=False, hide_input=hide).strip() or None


def _ask(flags: dict[str, Any], before: Mapping[str, Any]) -> None:
    if flags["endpoint"] is None:
        flags["endpoint"] = _prompt("OTLP endpoint", before.get("endpoint", "").partition("?")[0])
    if flags["token"] is None and (flags["endpoint"] or "endpoint" in before):
        kept = "headers" in before and flags["endpoint"] in (None, before.get("endpoint"))
        flags["token"] = _prompt("Token", kept and "the saved one", hidden=True)
    if flags["user"] is None:
        flags["user"] = _prompt("Your name, or git to take it from git", before.get("user"))
    if not flags["labels"]:
        labels = Layers({"labels": before.get("labels")}, {}, None).get("labels") or {}
        now = ",".join(f"{key}={value}" for key, value in labels.items())
        flags["labels"] = _prompt("Labels, such as team=web,site=oslo", now)


def _fill(draft: Draft, flags: Mapping[str, Any]) -> None:
    given = Layers(flags, {}, None)
    dropped = [] if flags["endpoint"] is None else draft.set_endpoint(flags["endpoint"])
    for name in ("protocol", "content", "signals", "join", "user"):
        if flags[name] is not None:
            value = given.get(name)
            draft.set(
                name, ",".join(value) if name == "signals" else "" if value is None else value
            )
    if given.get("listen"):
        draft.set("listen", flags["listen"])
    if given.get("backend"):
        draft.set("backend", ",".join(backend.name for backend in given.get("backend")))
    if given.get("max_age"):
        draft.set("max_age", flags["max_age"])
    # The service will not see this variable, and cannot reach a private gateway without it.
    if flags["endpoint"] and (authority := os.environ.get("OTEL_EXPORTER_OTLP_CERTIFICATE")):
        draft.set("certificate", str(values.expanded(authority).absolute()))
    headers = given.read("headers", given.find("headers")) or {}
    if token := (flags["token"] or "").strip():
        if not (token.isascii() and token.isprintable()):
            raise SettingsError("the token is not printable ASCII")
        if not flags["endpoint"] and (flags["endpoint"] == "" or "endpoint" not in draft.before):
            raise SettingsError("a token needs the endpoint that it is for; give --endpoint")
        # A token that comes with its scheme, such as Basic, keeps it.
        headers["authorization"] = token if " " in token else f"Bearer {token}"
    draft.add("headers", headers)
    draft.add("labels", given.get("labels") or {})
    for name in dropped:
        if name.lower() not in headers:
            say(f"The header {name} was for the old endpoint, and is left out.")


def _settings(draft: Draft, path: Path, **flags: object) -> Settings:
    """The settings as the service will have them, which is without this shell's variables."""
    return resolve({"config": path, "default_out": False, **flags}, env={}, text=draft.text())


def _check_variables(settings: Settings) -> None:
    """A service will not have this shell's variables, so what they hold back would leave."""
    if settings.endpoints and Layers({}, os.environ, None).get("zero_egress"):
        raise SettingsError("OTEL_BRIDGE_ZERO_EGRESS is on, so no endpoint is set up from here")
    for name, setting in SETTINGS.items():
        for variable in filter(os.environ.get, setting.variables()):
            if settings.origins.get(name, ("", "default"))[1] == "default" and not setting.standard:
                warn(f"The service will not see {variable}. To keep it, put {name} in the config.")


def _leaving(settings: Settings) -> Iterator[str]:
    endpoints = [settings.endpoints[s] for s in settings.signals if s in settings.endpoints]
    if not endpoints:
        cause = "zero_egress is on" if settings.zero_egress else "There is no endpoint"
        yield f"{cause}, so nothing leaves this machine."
        if settings.history:
            yield f"The history is kept in {settings.state_dir}."
        return
    with progress_bar(True) as progress:
        summary = replay(None, settings, Controls(progress))
    content = settings.selection.content
    whose = ", ".join(f"{key}={value}" for key, value in settings.resource.items())
    yield "What would leave this machine"
    yield from (f"  To        {endpoint.url}" for endpoint in endpoints)
    yield f"  Content   {content}: {_CONTENT[content]}"
    yield f"  Sender    {whose or 'not named'}"
    since = f", from {summary.first_time[:10]} on" if summary.first_time else ""
    yield f"  At once   {counted(summary.traces, 'traces')}{since}; then each task as it finishes"
    if too_old := max((delivery.too_old for delivery in summary.deliveries), default=0):
        yield f"  Too old   {counted(too_old, 'tasks')}, which the backend would drop"


def _works(settings: Settings) -> bool:
    for signal in settings.signals:
        if signal in settings.endpoints:
            found = probe(settings.endpoints[signal])
            if not found.accepts:
                warn(f"{found.url} does not work: {found.reply}", *found.advice)
                return False
            say(f"{found.url} accepts OTLP.", *found.advice)
    return True


def _install(path: Path, settings: Settings) -> None:
    env, secret = command.variables(settings)
    manager = service.manager()
    try:
        manager.install(command.arguments(path, settings), env)
    except BridgeError as error:
        raise BridgeError(
            f"{error}. The config is written, but no service runs. Run otel-bridge watch in "
            "another way, or otel-bridge replay from cron."
        ) from None
    say(f"Started the service with {manager.name} ({manager.path}).")
    warn(*(f"{name} holds a password, so the service was not given it." for name in secret))
    say("otel-bridge doctor shows how it is doing.")


def set_up(flags: dict[str, Any]) -> int:
    named = flags["config"] or os.environ.get("OTEL_BRIDGE_CONFIG")
    path = values.expanded(named or places.user_config() or places.new_config()).absolute()
    draft = Draft(path)
    try:
        if not flags["yes"]:
            _ask(flags, draft.before)
        _fill(draft, flags)
        settings = _settings(draft, path, endpoint=flags["endpoint"] or None)
        _check_variables(settings)
        if settings.listen:
            check_settings(settings.listen, settings.endpoints.values(), settings.zero_egress)
        metrics = None if flags["no_check"] else settings.endpoints.get("metrics")
        # A team's totals and this machine's health are metrics, which not every backend takes.
        kept = metrics and "metrics" in metrics.backend.signals and probe(metrics).accepts
        if kept and settings.origins["signals"][1] == "default":
            draft.set("signals", "traces,metrics")
        settings = _settings(draft, path, dry_run=True)
        say(*_leaving(settings))
        if not (flags["no_check"] or _works(settings)):
            warn("Nothing was changed. To set up without the test, pass --no-check.")
            return 1
        if not (flags["yes"] or typer.confirm("Go ahead?", default=True)):
            warn("Nothing was changed.")
            return 1
    except typer.Abort:
        raise SettingsError("no answer, so nothing was changed. A script passes --yes.") from None
    write_private(path, draft.text().encode())
    say(f"Wrote {path}")
    if not flags["no_service"]:
        _install(path, settings)
    if settings.listen:
        say(
            "To have each agent send its own export here:", *pointing_lines(url_of(settings.listen))
        )
    else:
        say("To take in the agents' own exports too, run setup with --listen 127.0.0.1:4319.")
    return 0


def remove() -> int:
    manager = service.manager()
    if not manager.path.exists():
        say("No service is installed.")
        return 0
    manager.remove()
    say("Stopped and removed the service. The config file and the history are still there.")
    return 0
