"""The query command."""

from typing import TYPE_CHECKING, Annotated

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.asking import SETTINGS, option, reading, settings_of
from otel_bridge.cli.filters import filtered, filters_of
from otel_bridge.cli.output import FORMATS, File, Output, format_option
from otel_bridge.cli.terminal import explained
from otel_bridge.errors import SettingsError

if TYPE_CHECKING:
    from otel_bridge.reports.work import Work

_BY = (
    "Total by any of day, week, month, user, project, repo, branch, session, source, model, tool, "
    "agent, outcome, pipeline, type, stage, skill, mcp_server, provider, agent_version, command, "
    "error_class, a label and an attribute, or by failure pattern."
)
_SORT = "cost, tokens, duration, time or any key of a row. Add :asc or :desc to set the direction."
By = Annotated[list[str] | None, option("GROUPS", _BY, "--by")]
Sort = Annotated[str | None, option("KEY", _SORT, "--sort")]
Limit = Annotated[int | None, option("N", "Only the first N rows.", "--limit")]
Format = Annotated[str | None, format_option(FORMATS)]


@o.takes(SETTINGS)
@filtered()
def query(
    context: typer.Context,
    paths: o.Paths = None,
    by: By = None,
    sort: Sort = None,
    limit: Limit = None,
    form: Format = None,
    file: File = None,
    as_json: o.Json = False,
) -> None:
    """List tasks, or total them by day, person, project, model and more.

    --by and the filters take several values, with commas or repeated. A task must pass every
    filter.

    \b
    Examples:
      otel-bridge query --since yesterday --until yesterday --by session
      otel-bridge query --label team=web --since last-month --until last-month --by user
      otel-bridge query --since 7d --sort cost --limit 5
    """
    from otel_bridge.reports import query as queries
    from otel_bridge.reports.filters import dimension

    with explained():
        output, filters = Output(file, form, as_json), filters_of(context.params)
        names = list(
            dict.fromkeys(dimension(word) for item in by or () for word in item.split(","))
        )
        if limit is not None and limit < 1:
            raise SettingsError(f"--limit: {limit} is not 1 or more")
        with reading(paths, settings_of(context.params), filters) as logs:

            def answer(work: "Work") -> str:
                built = queries.query(work, names, sort, limit)
                built.report.remarks += logs.remarks(built.work or work)
                return output.rendered(built, built.report.sections[1].key, every_row=True)

            output.write(logs.ask(answer, names))
