"""The options that several commands share. Their values are checked in `settings`."""

from typing import Annotated

from typer import Argument, Option


def _text(flag: str, metavar: str, help_text: str) -> object:
    return Option(flag, metavar=metavar, help=help_text, show_default=False)


# fmt: off
Paths = Annotated[list[str] | None, Argument(metavar="[PATH]...", help="Log files, folders, or - for standard input. Default: the agents' usual folders.", show_default=False)]
Endpoint = Annotated[str | None, _text("--endpoint", "URL", "OTLP base address, such as http://localhost:4318.")]
Protocol = Annotated[str | None, _text("--protocol", "NAME", "http/protobuf (default), grpc or http/json.")]
Headers = Annotated[list[str] | None, _text("--header", "K=V", "A header for each request. May be repeated.")]
Out = Annotated[str | None, _text("--out", "DIR", "Write OTLP files here. With no endpoint: ./otel-out.")]
ZeroEgress = Annotated[bool | None, Option("--zero-egress", help="Open no socket, whatever else is set.")]
FallbackDir = Annotated[str | None, _text("--fallback-dir", "DIR", "Where data wait while the endpoint is down.")]
RetryFor = Annotated[str | None, _text("--retry-for", "SECONDS", "How long to retry a request (default 20).")]
Since = Annotated[str | None, _text("--since", "WHEN", "Only tasks begun from this UTC date, time or age (7d).")]
Until = Annotated[str | None, _text("--until", "WHEN", "Only tasks begun before this time, or by the end of this date.")]
Source = Annotated[list[str] | None, _text("--source", "NAME", "Only these: claude-code, codex, cursor, factory, swarm, observe, harness, project-init.")]
Content = Annotated[str | None, _text("--content", "LEVEL", "Text to include: none, audit (default) or full.")]
TracePer = Annotated[str | None, _text("--trace-per", "UNIT", "One trace a task (default) or a session.")]
Signals = Annotated[str | None, _text("--signals", "LIST", "Any of traces,metrics,logs (default traces).")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would go; send and write nothing.")]
Resend = Annotated[bool, Option("--resend", help="Send everything, whatever the ledger says.")]
Strict = Annotated[bool | None, Option("--strict", help="Exit 1 if any record is unreadable.")]
Settle = Annotated[str | None, _text("--settle", "SECONDS", "A task this long silent counts as finished (default 900).")]
StateDir = Annotated[str | None, _text("--state-dir", "DIR", "Where the endpoints' ledgers are kept.")]
Jobs = Annotated[str | None, _text("--jobs", "N", "Worker processes (default: one a core, at most 8).")]
UiUrl = Annotated[str | None, _text("--ui-url", "URL", "Jaeger's web address, to print traces as links.")]
Config = Annotated[str | None, _text("--config", "FILE", "Settings file. Default: ./otel-bridge.toml, else the user's.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only what went wrong.")]
# fmt: on
