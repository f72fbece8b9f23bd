"""The work behind each pull request."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_bridge.history.facts import Headline, Place
from otel_bridge.reports.amounts import stamp, total_of
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.totals import COST, TOKENS

# Everybody's work starts from these, so being on one ties a task to nothing.
_TRUNKS = frozenset(("main", "master", "trunk", "develop", "dev", "HEAD"))
_COLUMNS = (
    Column("repo", "Repository", "name"),
    Column("pull_request", "Pull request", "name"),
    Column("branch", "Branch", "name", optional=True),
    Column("started", "Started", "time"),
    *(Column("tasks", "Tasks"), Column("sessions", "Sessions"), TOKENS, COST),
)
_NOTE = (
    "A task belongs to the next pull request from its branch, or else from its session. "
    "One that made several is divided equally."
)


class Share(NamedTuple):
    """A task's part in a pull request."""

    repo: str | None
    number: str
    place: Place
    task: Headline
    # How many pull requests the task is divided between.
    among: int


def shares(tasks: Iterable[tuple[Place, Headline]]) -> Iterator[Share]:
    ahead: dict[object, list[str]] = {}
    for place, task in sorted(tasks, key=lambda t: (t[1].start, t[1].span_id), reverse=True):
        repo, ties = place.repo or place.project, list[object]()
        if place.branch and place.branch not in _TRUNKS:
            ties.append((repo, place.branch))
        if place.session:
            ties.append((repo, place.source, place.session))
        if task.pull_requests:
            numbers = task.pull_requests.split()
            ahead.update(dict.fromkeys(ties, numbers))
        else:
            numbers = next((ahead[tie] for tie in ties if tie in ahead), [])
        yield from (Share(repo, number, place, task, len(numbers)) for number in numbers)


def _row(parts: list[Share]) -> Row:
    """The parts come newest first."""
    tokens = total_of(p.task.tokens and p.task.tokens / p.among for p in parts)
    cost = total_of(p.task.cost and p.task.cost / p.among for p in parts)
    return {
        "repo": parts[0].repo,
        "pull_request": parts[0].number,
        "branch": parts[0].place.branch,
        "started": stamp(parts[-1].task.start),
        "tasks": len(parts),
        "sessions": len({part.place.session for part in parts} - {None}) or None,
        "tokens": None if tokens is None else round(tokens),
        "estimated_cost_usd": None if cost is None else round(cost, 6),
    }


def table(tasks: Iterable[tuple[Place, Headline]]) -> Table:
    parts = defaultdict(list)
    for share in shares(tasks):
        parts[share.repo, share.number].append(share)
    rows = sorted(map(_row, parts.values()), key=lambda row: -(row["estimated_cost_usd"] or 0))
    return Table("pull_requests", "Cost by pull request", _COLUMNS, rows or None, _NOTE)
