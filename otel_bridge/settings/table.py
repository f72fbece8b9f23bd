"""Every setting, declared once. Options, config keys and doctor's listing follow from here."""

import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from otel_bridge.otlp.signals import SIGNALS
from otel_bridge.settings import values

# What a config file may hold for a key, before the setting's own parser sees it.
Switch = bool | Literal["true", "false", "yes", "no", "on", "off"]
Length = float | str
Words = str | list[str]
Pairs = dict[str, str] | list[str]


class Setting(NamedTuple):
    # Also the config key and the Python argument.
    name: str
    read: Callable[[Any], Any]
    default: Any = None
    # The flag as help shows it: "--out DIR", with "..." if it repeats. Empty for none.
    option: str = ""
    help: str = ""
    # None for a setting that neither a config file nor a variable can give.
    in_file: Any = str
    # Set by OTEL_EXPORTER_OTLP_<NAME> instead of OTEL_BRIDGE_<NAME>.
    standard: bool = False

    @property
    def flag(self) -> str:
        return self.option.partition(" ")[0].partition("/")[0] or self.name

    @property
    def is_path(self) -> bool:
        return self.read in (values.folder, values.file)

    def variables(self, signal: str | None = None) -> tuple[str, ...]:
        """The variables that give it, strongest first."""
        name = self.name.upper()
        if self.standard:
            own = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}",) if signal else ()
            return (*own, f"OTEL_EXPORTER_OTLP_{name}")
        return (f"OTEL_BRIDGE_{name}",) if self.in_file and self.read is not dict else ()


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Past this many workers, the one process that delivers is the limit.
    return min(usable or 1, 8)


# A default is written as a user would write it, and goes through the parser.
# fmt: off
# ruff: noqa: E501
_ROWS = (
    Setting("endpoint", str, None, "--endpoint URL", "OTLP base address, such as http://localhost:4318.", standard=True),
    Setting("protocol", values.one_of("http/protobuf", "grpc", "http/json"), "http/protobuf", "--protocol NAME", "http/protobuf (default), grpc or http/json.", standard=True),
    Setting("headers", values.headers, None, "--header K=V...", "A header for each request. May be repeated.", Pairs, standard=True),
    Setting("backend", values.backends, None, "--backend NAME...", "The backend behind the endpoint, such as prometheus or newrelic. May be repeated.", Words),
    Setting("max_age", values.age_limit, None, "--max-age AGE", "The oldest data that the backend takes, such as 18h, or none.", Length),
    Setting("query_url", values.web_address, None, "--query-url URL", "The backend's query address, to check there what was sent."),
    Setting("query_headers", values.headers, None, "--query-header K=V...", "A header for the query address. May be repeated.", Pairs),
    Setting("compression", values.one_of("gzip", "none"), standard=True),
    Setting("timeout", values.seconds, 10.0, in_file=Length, standard=True),
    Setting("certificate", values.file, standard=True),
    Setting("client_certificate", values.file, standard=True),
    Setting("client_key", values.file, standard=True),
    Setting("insecure", values.one_of("true", "false"), in_file=None, standard=True),
    Setting("out", values.folder, None, "--out DIR", "Write OTLP files here. With no endpoint: ./otel-out."),
    Setting("default_out", values.switch, True, "--default-out/--no-default-out", "With no endpoint and no --out, write ./otel-out (default on).", None),
    Setting("zero_egress", values.switch, False, "--zero-egress", "Open no socket, whatever else is set.", Switch),
    Setting("fallback_dir", values.folder, None, "--fallback-dir DIR", "Where data wait while the endpoint is down."),
    Setting("fallback_limit", values.size, "2GiB", "--fallback-limit SIZE", "The most that may wait there, such as 500MB (default 2GiB).", int | str),
    Setting("retry_for", values.seconds, 20.0, "--retry-for SECONDS", "How long to retry a request (default 20).", Length),
    Setting("since", values.moment, None, "--since WHEN", "Only tasks begun from this date, time, age (7d) or period (today, yesterday, last-week, last-month, 2026-05).", Any),
    Setting("until", values.end_moment, None, "--until WHEN", "Only tasks begun before this time, or by the end of this date or period.", Any),
    Setting("timezone", values.zone, "UTC", "--timezone ZONE", "The zone of dates: a name such as Europe/Paris, or local (default UTC)."),
    Setting("source", values.sources, None, "--source NAME...", "Only this source; doctor lists them. May be repeated.", Words),
    Setting("content", values.one_of("none", "audit", "full"), "audit", "--content LEVEL", "Text to include: none, audit (default) or full."),
    Setting("trace_per", values.one_of("task", "session"), "task", "--trace-per UNIT", "One trace a task (default) or a session."),
    Setting("join", values.switch, True, "--join/--no-join", "Put each dispatch and the agent run that did it in one trace (default on).", Switch),
    Setting("parent", values.traceparent, None, "--parent TRACEPARENT", "Put the tasks under this span of another trace.", None),
    Setting("shift", values.one_of("now"), None, "--shift now", "Send a copy of the work that ends now, with new ids and no metrics.", None),
    Setting("native_names", values.switch, False, "--native-names", "Also send Claude Code's past under the names of its own metrics and events.", None),
    Setting("exclude", values.entries, in_file=Words),
    Setting("signals", values.some_of(SIGNALS), "traces", "--signals LIST", "Any of traces,metrics,logs (default traces).", Words),
    Setting("user", values.user, None, "--user NAME", "Say whose work this is. git takes the name from git's settings."),
    Setting("labels", values.labels, None, "--label KEY=VALUE...", "A label for all that is sent, such as team=web. May be repeated.", dict[str, str | int] | list[str]),
    Setting("history", values.switch, True, "--history/--no-history", "With no PATH, keep what is read in the local history (default on).", Switch),
    Setting("history_keep", values.retention, None, in_file=str),
    Setting("include_imported", values.switch, False, "--include-imported", "Also send other people's work that was added to the history.", None),
    Setting("dry_run", values.switch, False, "--dry-run", "Show what would go; send and write nothing.", None),
    Setting("resend", values.switch, False, "--resend", "Send everything, whatever the ledger says.", None),
    Setting("strict", values.switch, False, "--strict", "Exit 1 if any record is unreadable.", Switch),
    Setting("settle", values.seconds, 900.0, "--settle SECONDS", "A task this long silent counts as finished (default 900).", Length),
    Setting("listen", values.local_address, None, "--listen HOST:PORT", "Take the agents' own OpenTelemetry exports here, such as 127.0.0.1:4319."),
    Setting("state_dir", values.folder, None, "--state-dir DIR", "Where the history and the endpoints' ledgers are kept."),
    Setting("jobs", values.count, _cores(), "--jobs N", "Worker processes (default: one a core, at most 8).", int),
    Setting("ui_url", values.web_address, None, "--ui-url URL", "Jaeger's web address, to print traces as links."),
    Setting("config", values.expanded, None, "--config FILE", "Settings file. Default: ./otel-bridge.toml, else the user's.", None),
    Setting("commands", values.commands, "", in_file=Words),
    Setting("slo", dict, in_file=dict[str, float]),
    Setting("prices", dict, in_file=dict[str, Any]),
    Setting("budget", dict, in_file=dict[str, Any]),
)
# fmt: on
SETTINGS = {setting.name: setting for setting in _ROWS}


def written(name: str) -> str:
    """A setting as the config file has it."""
    return name.replace("history_", "[history] ", 1)
