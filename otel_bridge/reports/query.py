"""Tasks that pass some filters, listed or totalled."""

from collections.abc import Iterator, Sequence
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from otel_bridge.errors import SettingsError
from otel_bridge.history.facts import Place
from otel_bridge.reports.calendar import ALWAYS
from otel_bridge.reports.document import Report, Table
from otel_bridge.reports.facts import facts_of, place_of, places_of
from otel_bridge.reports.groups import DIMENSIONS, Groups, needs_detail
from otel_bridge.reports.totals import Totals
from otel_bridge.reports.view import View
from otel_bridge.reports.words import counted
from otel_bridge.reports.work import Work

OUTCOMES = ("success", "failed", "dead_letter", "cancelled", "skipped", "unknown")
# Short names for --sort, and the keys that they stand for: the first that the rows have.
_SORTS = {
    "cost": ("estimated_cost_usd",),
    "duration": ("duration_ms", "total_duration_ms"),
    "errors": ("errors", "failed", "count"),
    **dict.fromkeys(("time", "date", "start", "started"), ("started", "day", "week", "month")),
}


def _any_of(wanted: frozenset[str], *words: object) -> bool:
    return not wanted or any(str(word).casefold() in wanted for word in words if word)


def _begins(wanted: frozenset[str], *words: str | None) -> bool:
    return not wanted or any(word.casefold().startswith(tuple(wanted)) for word in words if word)


def _mentions(view: View, wanted: str) -> bool:
    for node in view.owner:
        texts = [node.name, *node.attributes.values()]
        texts += [value for event in node.events for value in event.attributes.values()]
        if any(wanted in str(text).casefold() for text in texts if isinstance(text, str | list)):
            return True
    return False


class Filter(Struct, frozen=True):
    """Words in lower case. A task must match one word of each set that has any."""

    projects: frozenset[str] = frozenset()
    repos: frozenset[str] = frozenset()
    branches: frozenset[str] = frozenset()
    sessions: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    agents: frozenset[str] = frozenset()
    outcomes: frozenset[str] = frozenset()
    commits: frozenset[str] = frozenset()
    pull_requests: frozenset[str] = frozenset()
    text: str = ""

    @property
    def by_place_alone(self) -> bool:
        return self == Filter(self.projects, self.repos, self.branches, self.sessions)

    @property
    def places(self) -> list[str]:
        """The fields of a place that it asks about."""
        sets = self.projects, self.repos, self.branches, self.sessions
        return list(compress(("project", "repo", "branch", "session"), sets))

    def admits(self, place: Place) -> bool:
        return (
            _any_of(self.projects, place.project)
            and _any_of(self.repos, place.repo)
            and _any_of(self.branches, place.branch)
            and _begins(self.sessions, place.session)
        )

    def _passes(self, view: View) -> bool:
        stages = (stage.attributes.get("agentic.stage.agent") for stage in view.nodes["stage"])
        ending = view.attributes.get("agentic.task.final_outcome")
        # A log often has only the start of a commit's hash, and the user all of it.
        commit = _begins(self.commits, *view.commits) or any(
            _begins(frozenset([made.casefold()]), *self.commits) for made in view.commits
        )
        return (
            any(map(self.admits, places_of(view).values()))
            and _any_of(self.types, view.type)
            and _any_of(self.agents, *view.agents, *stages)
            and _any_of(self.outcomes, view.root.outcome, ending)
            and commit
            and (not self.text or _mentions(view, self.text))
        )

    def views(self, work: Work) -> Iterator[View]:
        """The tasks that pass, and have any part in the window."""
        views = filter(self._passes, work.touching()) if self != Filter() else work.touching()
        if not self.pull_requests:
            return views
        from otel_bridge.reports.topics.pull_requests import shares

        every = shares(work.within(ALWAYS).headlines())
        behind = {s.task.span_id for s in every if _any_of(self.pull_requests, s.number)}
        return (view for view in views if view.root.id in behind)


def _grouped(work: Work, wanted: Filter, by: Sequence[str]) -> tuple[Totals, Table]:
    if "pattern" in by:
        raise SettingsError("--by: pattern cannot be combined with another dimension")
    if unknown := [name for name in by if name not in (*DIMENSIONS, "user.name", "service.name")]:
        labels = sorted(work.labels())
        for name in set(unknown).difference(labels):
            choices = ", ".join((*DIMENSIONS, "pattern", *labels))
            raise SettingsError(f"--by: no task has the label {name!r}; use any of {choices}")
    groups, asked = Groups(by, work), wanted.places
    if wanted.by_place_alone:
        parts = work.facts(needs_detail(by), [*by, *asked])
    else:
        parts = work.placed(wanted.views(work))
    for place, facts in parts:
        if not asked or wanted.admits(place):
            groups.add(place, facts)
    return groups.totals(), groups.table()


def _listed(work: Work, wanted: Filter) -> tuple[Totals, Table]:
    from otel_bridge.reports.topics.tasks import Tasks

    totals, tasks = Totals(), Tasks()
    for view in wanted.views(work):
        totals.add(work.facts_in(view))
        if work.window.holds(view.root.start):
            tasks.add(view)
            tasks.rows[-1]["user"] = work.resource(place_of(view).resource).get("user.name")
    return totals, tasks.table()


def _of_whole_tasks(work: Work, wanted: Filter, by: str) -> tuple[Totals, Table]:
    from otel_bridge.reports.topics.agents import Agents
    from otel_bridge.reports.topics.failures import Failures

    totals, topic = Totals(), Agents(wanted.agents) if by == "agent" else Failures(wanted.agents)
    for view in wanted.views(work):
        if work.window.holds(view.root.start):
            totals.add(facts_of(view))
            topic.add(view)
    return totals, topic.usage() if isinstance(topic, Agents) else topic.analysis()


def _sorted(table: Table, order: str) -> Table:
    """Amounts and times go from the largest and names from A, unless :asc or :desc follows."""
    word, _, way = order.strip().removeprefix("-").partition(":")
    way = "desc" if order.startswith("-") else way.lower()
    if not table.rows:
        return table
    keys = [k for k in table.rows[0] if not any(isinstance(r[k], list) for r in table.rows)]
    key = next((key for key in (word, *_SORTS.get(word.lower(), ())) if key in keys), None)
    if key is None or way not in ("", "asc", "desc"):
        choices = ", ".join([*(short for short in _SORTS if set(_SORTS[short]) & {*keys}), *keys])
        raise SettingsError(f"--sort: {order!r} is not one of {choices}, with :asc or :desc")
    known = [row for row in table.rows if row[key] is not None]
    is_name = key not in _SORTS["time"] and any(isinstance(row[key], str) for row in known)
    known.sort(key=lambda row: row[key], reverse=way == "desc" if way else not is_name)
    return replace(table, rows=known + [row for row in table.rows if row[key] is None])


def query(
    work: Work, wanted: Filter, by: Sequence[str], order: str | None, limit: int | None
) -> Report:
    if not by:
        totals, table = _listed(work, wanted)
    elif list(by) in (["agent"], ["pattern"]):
        totals, table = _of_whole_tasks(work, wanted, by[0])
    else:
        totals, table = _grouped(work, wanted, by)
    table, remarks = _sorted(table, order) if order else table, totals.remarks()
    # An answer is always a list, so that scripts need no special case for no match.
    rows = table.rows or []
    table.rows = rows[:limit]
    if left := len(rows) - len(table.rows):
        remarks.append(f"--limit leaves out {counted(left, 'rows')}. The summary is of all.")
    days, zone = totals.days(work.calendar), work.calendar.zone
    return Report("query", "Query", *days, [totals.summary(), table], remarks, zone)
