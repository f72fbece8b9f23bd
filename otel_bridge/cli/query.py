"""The query command."""

import re
from typing import Annotated

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.asking import SETTINGS, choice, option, reading, settings_of
from otel_bridge.cli.output import FORMATS, File, Output, format_option
from otel_bridge.cli.terminal import explained
from otel_bridge.errors import SettingsError

_BY = (
    "Total by any of day, week, month, user, project, repo, branch, session, source, model, tool, "
    "agent and a label's key, or by failure pattern."
)
_OUTCOME = "Only tasks that ended so: success, failed, dead_letter, cancelled, skipped, unknown."
_GREP = "Only tasks that mention this, in any case. Prompts and replies need --content full."
_SORT = "cost, tokens, duration, time or any key of a row. Add :asc or :desc to set the direction."
Words = list[str] | None
By = Annotated[Words, option("GROUPS", _BY, "--by")]
Projects = Annotated[Words, option("NAME", "Only this project.", "--project")]
Repos = Annotated[Words, option("NAME", "Only this repository.", "--repo")]
Branches = Annotated[Words, option("NAME", "Only this git branch.", "--branch")]
Sessions = Annotated[Words, option("ID", "Only this session. The start will do.", "--session")]
Types = Annotated[Words, option("TYPE", "Only tasks of this type.", "--type")]
Agents = Annotated[Words, option("NAME", "Only tasks this agent ran in.", "--agent")]
Outcomes = Annotated[Words, option("OUTCOME", _OUTCOME, "--outcome")]
Commits = Annotated[Words, option("HASH", "Only the task that made this commit.", "--commit")]
Pulls = Annotated[Words, option("NUMBER", "Only the work behind this pull request.", "--pr")]
Grep = Annotated[str, option("TEXT", _GREP, "--grep")]
Sort = Annotated[str | None, option("KEY", _SORT, "--sort")]
Limit = Annotated[int | None, option("N", "Only the first N rows.", "--limit")]
Format = Annotated[str | None, format_option(FORMATS)]


def _split(given: Words) -> list[str]:
    return [word.strip() for item in given or () for word in item.split(",")]


def _words(given: Words) -> frozenset[str]:
    return frozenset(word.casefold() for word in _split(given))


def _number(pull_request: str) -> str:
    """Takes 86, #86 or the address of its page."""
    if not (
        found := re.search(r"(?:^[#!]?|/(?:pull|merge_requests)/)(\d+)(?:[/#?]|$)", pull_request)
    ):
        raise SettingsError(f"--pr: {pull_request!r} is not the number of a pull request")
    return found[1]


@o.takes(SETTINGS, "user labels")
def query(
    context: typer.Context,
    paths: o.Paths = None,
    by: By = None,
    projects: Projects = None,
    repos: Repos = None,
    branches: Branches = None,
    sessions: Sessions = None,
    types: Types = None,
    agents: Agents = None,
    outcomes: Outcomes = None,
    commits: Commits = None,
    pulls: Pulls = None,
    grep: Grep = "",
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
      otel-bridge query --by month,project -o cost.csv
      otel-bridge query --since 7d --sort cost --limit 5
      otel-bridge query --grep migration --content full
    """
    from otel_bridge.reports import query as queries
    from otel_bridge.reports.groups import DIMENSIONS
    from otel_bridge.reports.kinds import Built

    with explained():
        output, known = Output(file, form, as_json), (*DIMENSIONS, "pattern")
        # The key of a label keeps its case.
        names = list(dict.fromkeys(n.lower() if n.lower() in known else n for n in _split(by)))
        for outcome in sorted(_words(outcomes)):
            choice("--outcome", outcome, queries.OUTCOMES)
        if limit is not None and limit < 1:
            raise SettingsError(f"--limit: {limit} is not 1 or more")
        if "" in _words(sessions) | _words(commits):
            raise SettingsError("--session and --commit need an id, or the start of one")
        wanted = queries.Filter(
            projects=_words(projects),
            repos=_words(repos),
            branches=_words(branches),
            sessions=_words(sessions),
            types=_words(types),
            agents=_words(agents),
            outcomes=_words(outcomes),
            commits=_words(commits),
            pull_requests=frozenset(map(_number, _split(pulls))),
            text=grep.casefold(),
        )
        settings = settings_of(context.params)
        with reading(paths, settings) as logs:
            answer = logs.ask(lambda work: queries.query(work, wanted, names, sort, limit))
            answer.remarks += logs.remarks()
            if grep and settings.selection.content != "full":
                answer.remarks.append("--grep searches prompts and replies only at --content full.")
            output.write_report(Built(answer), answer.sections[1].key, every_row=True)
