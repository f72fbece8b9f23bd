"""otel-bridge log: append one validated audit record."""

import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from otel_bridge.sources.swarm.schema import KINDS, Field
from otel_bridge.translate.attributes import TABLE

if TYPE_CHECKING:
    from otel_bridge.live.audit_log import Kind

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="""Append one validated audit record.

    Give the fields as options, or as one JSON object on standard input. An invalid record is not
    written: the command exits 2 and lists what to correct.

    \b
    Example:
      otel-bridge log metric --task-id add-coupons --stage-id plan --agent architect
    """,
)

_HELP: dict["Kind", str] = {
    "subagent": """Append one step in the life of a dispatch.

    \b
    Example:
      otel-bridge log subagent --trace-id coupons-1 --task-id add-coupons \\
        --pipeline full-feature --stage-id plan --workspace-root "$PWD" \\
        --dispatch-id d1 --attempt 1 --agent-run-id d1-r1 --dispatch-level L2 \\
        --parent-agent cto --target-agent architect \\
        --event-type dispatch --event-outcome success
    """,
    "metric": """Add to a task's metric.

    --stage-id starts a stage, and with --outcome ends it. --final-outcome ends the task and
    promotes its metric to the project's folder and index.

    \b
    Example:
      otel-bridge log metric --task-id add-coupons --stage-id plan --outcome success
    """,
    "decision": """Store a decision and add it to its task's trail.

    Every type but routing, strategy, escalation and override needs --rationale and
    --alternatives-considered.

    \b
    Example:
      otel-bridge log decision --task-id add-coupons --decision-type fallback \\
        --decision "Route to senior-dev" --rationale "The project has no team" \\
        --alternatives-considered "Wait for onboarding"
    """,
    "brain": """Append a knowledge-base event to its project's ledger.

    \b
    Example:
      otel-bridge log brain --trace-id coupons-1 --task-id add-coupons \\
        --event-type kb_query --ladder-depth L1 --slug shop
    """,
}
_METAVARS = {"int": "N", "number": "N", "boolean": "true|false", "time": "TIME", "word": "WORD"}
# Fields that are filled in for the caller, or that have an option under another name.
_JSON_ONLY = ("category", "entity_name", "namespace", "status", "tags", "feedback_loops.")


def _stop(code: int, *lines: str) -> NoReturn:
    typer.echo("\n".join(lines), err=True)
    raise typer.Exit(code)


def _piped_text() -> str:
    from otel_bridge.inputs.files import decode

    data = sys.stdin.buffer.read()
    # PowerShell pipes UTF-16.
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16", "replace") if wide else decode(data).removeprefix("\ufeff")


def _piped_fields() -> dict[str, Any]:
    text = _piped_text()
    try:
        fields = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        _stop(2, f"Nothing was written: standard input is not one JSON object ({error}).")
    if not isinstance(fields, dict):
        _stop(2, "Nothing was written: standard input must be one JSON object, {...}.")
    return fields


def _log(kind: "Kind", fields: dict[str, Any], piped: bool, folder: Path | None) -> None:
    from otel_bridge.live.audit_log import AuditLog, write
    from otel_bridge.live.checks import InvalidRecordError

    # An agent's shell may hold standard input open for ever, so options alone never wait on it.
    if piped or not (fields or sys.stdin is None or sys.stdin.isatty()):
        fields = _piped_fields() | fields
    try:
        entry = write(AuditLog(folder).folder, kind, fields)
    except InvalidRecordError as error:
        _stop(
            2,
            f"Nothing was written. Correct this {kind} record and call again:",
            *(f"  {problem}" for problem in error.problems),
            "Give a field such as task_id as --task-id, or in JSON on standard input (add - to "
            f"use both). See otel-bridge log {kind} --help.",
        )
    except OSError as error:
        _stop(1, f"The {kind} record could not be stored: {error}")
    answer = {"status": "success", "entry_path": str(entry.path)}
    if kind == "decision":
        answer["decision_id"] = entry.record["decision_id"]
    typer.echo(json.dumps(answer))


def _option(field: Field, in_stage: bool) -> Any:
    """Options are plain text, so that one message can list every fault in the record."""
    if field.type == "time":
        text = "ISO 8601; stamped if left out"
    elif field.choices:
        text = ", ".join(field.choices)
    else:
        text = TABLE[field.attribute].brief if field.attribute else ""
    text += "; repeat for each" * (field.type == "list")
    text += "  [required]" * (field.required and not in_stage)
    option = typer.Option(metavar=_METAVARS.get(field.type, "TEXT"), help=text)
    return Annotated[list[str] | None if field.type == "list" else str | None, option]


def _command(kind: "Kind") -> Callable[..., None]:
    """Build a command whose options are the schema's fields."""
    names: dict[str, str] = {}
    hints: dict[str, Any] = {
        "dash": Annotated[
            str | None,
            typer.Argument(metavar="[-]", help="Read JSON on standard input as well as options."),
        ]
    }
    for field in KINDS[kind] + (KINDS["stage"] if kind == "metric" else ()):
        if field.type != "records" and not field.name.startswith(_JSON_ONLY):
            name = field.name.removeprefix("feedback_loop_metrics.").replace(".", "_")
            names[name] = field.name
            hints[name] = _option(field, in_stage=field not in KINDS[kind])
    hints["ledger_dir"] = Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: $OTEL_BRIDGE_LEDGER_DIR, or else ~/ai-brain"),
    ]

    def command(dash: str | None, ledger_dir: Path | None, **options: Any) -> None:
        if dash not in (None, "-"):
            _stop(2, f"Nothing was written: {dash[:40]!r} is no option. Quote text with spaces.")
        fields = {names[name]: value for name, value in options.items() if value}
        _log(kind, fields, dash == "-", ledger_dir)

    command.__annotations__ = hints
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, hint in hints.items()
        ]
    )
    return command


for _kind, _help in _HELP.items():
    app.command(_kind, help=_help)(_command(_kind))


@app.command()
def schema(kind: Annotated[str, typer.Argument(help=", ".join(_HELP))]) -> None:
    """Print a record's JSON Schema.

    \b
    Example:
      otel-bridge log schema decision
    """
    from otel_bridge.live.checks import json_schema

    if kind not in _HELP:
        _stop(2, f"{kind[:40]!r} is not one of {', '.join(_HELP)}.")
    typer.echo(json.dumps(json_schema(kind), indent=2))


@app.command()
def tokens(
    words: Annotated[
        int | None, typer.Argument(min=0, help="Left out, they are counted on standard input.")
    ] = None,
) -> None:
    """Estimate tokens from a word count, at 1.3 a word.

    \b
    Example:
      otel-bridge log tokens 2500
    """
    from otel_bridge.live.audit_log import AuditLog

    typer.echo(AuditLog.estimate_tokens(len(_piped_text().split()) if words is None else words))
