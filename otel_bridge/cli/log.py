"""otel-bridge log: append one validated audit record."""

import json
from typing import Annotated, Any

import typer
from typer.core import TyperGroup


class _Masked(TyperGroup):
    """Usage errors quote their arguments. Those of a record are masked where they are parsed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from otel_bridge.privacy.masking import mask

        is_record = args and args[0] in _SUMMARIES
        return super().parse_args(ctx, args if is_record else list(map(mask, args)))


app = typer.Typer(
    cls=_Masked,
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

_SUMMARIES = {
    "subagent": "Append one step in the life of a dispatch.",
    "metric": "Add to a task's metric.",
    "decision": "Store a decision and add it to its task's trail.",
    "brain": "Append a knowledge-base event to its project's ledger.",
}


def _record(context: typer.Context) -> None:
    from otel_bridge.cli.log_call import call

    raise typer.Exit(call(context.info_name, context.args))  # type: ignore[arg-type]


for _kind, _summary in _SUMMARIES.items():
    # The arguments pass through untouched, --help included.
    app.command(
        _kind,
        help=_summary,
        add_help_option=False,
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    )(_record)


@app.command()
def schema(kind: Annotated[str, typer.Argument(help=", ".join(_SUMMARIES))]) -> None:
    """Print a record's JSON Schema.

    \b
    Example:
      otel-bridge log schema decision
    """
    from otel_bridge.audit.checks import json_schema

    if kind not in _SUMMARIES:
        raise typer.BadParameter(f"{kind[:40]!r} is not one of {', '.join(_SUMMARIES)}.")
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
    from otel_bridge.audit.writer import AuditLog
    from otel_bridge.cli.log_call import piped_text

    typer.echo(AuditLog.estimate_tokens(len(piped_text().split()) if words is None else words))
