"""Splits the records that share a task id into the separate pieces of work that they describe.

An id such as task-001 comes back in other projects and on other days. Only audit rows must name
their episode (`trace_id`) and project, so they found the episodes, and the rest join them.
"""

import json
import unicodedata
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from otel_bridge.audit.attributes import folder_name
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import DAY, SECOND
from otel_bridge.sources.swarm.records import Record

AMBIGUOUS = (
    "Some audit records have no time or trace_id, and their task id was used more than once: "
    "they are on the earliest such task."
)
# Records further apart than this are not joined on the strength of a task id alone.
_NEAR = DAY
# Records of differently named projects must be this close to be joined.
_CLOSE = 600 * SECOND
# The rows that an attempt has at most once.
_MILESTONES = ("dispatch", "started", "completed", "failed", "timeout")
# Looking only at the neighbours in time keeps a much reused id linear.
_NEIGHBOURS = 8


class Period(NamedTuple):
    start: int
    end: int

    def gap(self, other: "Period") -> int:
        return max(self.start - other.end, other.start - self.end, 0)


@dataclass(eq=False)
class Episode:
    """The records of one trace."""

    key: str
    trace: str
    project: str
    period: Period | None
    # Where it is filed: its start when it was founded, or 0.
    position: int
    records: list[Record] = field(default_factory=list)
    metric: Record | None = None

    @cached_property
    def steps(self) -> set[tuple[object, ...]]:
        """Its audit rows' milestones. Meeting one again shows that the ids were used twice."""
        return _steps(self.records)

    @cached_property
    def places(self) -> set[tuple[str | None, str | None]]:
        """The pipelines and stages that its audit rows name, once it has all of those."""
        rows = (record.values for record in self.records if record.kind == "subagent")
        return {(values.get("pipeline"), values.get("stage_id")) for values in rows}

    def gap(self, period: Period | None) -> int:
        return self.period.gap(period) if self.period and period else _NEAR

    def take(self, records: list[Record], period: Period | None) -> None:
        self.records += records
        if period:
            own = self.period or period
            self.period = Period(min(own.start, period.start), max(own.end, period.end))


def root_key(*identity: object) -> str:
    """Stored data, as the trace id is its hash."""
    return f"swarm {json.dumps(identity)}"


def _steps(rows: list[Record]) -> set[tuple[object, ...]]:
    return {
        (values.get("dispatch_id"), values.get("attempt"), values.get("event_type"))
        for values in (row.values for row in rows)
        if values.get("event_type") in _MILESTONES
    }


def period_of(records: list[Record]) -> Period | None:
    """From the first to the last of all the times that records give."""
    found = [record.time for record in records]
    for metric in [record.values for record in records if record.kind == "metric"]:
        found.append(metric.get("updated_at"))
        for stage in metric.get("stages_executed", ()):
            found += stage.get("started_at"), stage.get("completed_at")
    times = list(filter(None, found))
    return Period(min(times), max(times)) if times else None


@lru_cache(maxsize=1024)
def _project_in(folder: str) -> str:
    name = "" if folder == "org-global" else folder_name(folder)
    return unicodedata.normalize("NFKC", name).casefold()


def _project(record: Record) -> str:
    get = record.values.get
    return _project_in(get("workspace_root") or get("target_repo") or get("slug", ""))


def _sittings(rows: list[Record]) -> Iterator[list[Record]]:
    """Cut rows at long silences. Undated rows stay with the first part."""
    part = [row for row in rows if row.time is None]
    latest = None
    for row in rows:
        if row.time is not None:
            if latest is not None and row.time - latest > _NEAR:
                yield part
                part = []
            part.append(row)
            latest = row.time
    yield part


def _position(episode: Episode) -> int:
    return episode.position


def neighbours(filed: list[Episode], period: Period | None) -> list[Episode]:
    """Of episodes in order of position, those around a time, the nearest first."""
    if not period or len(filed) < 2:
        return filed[:_NEIGHBOURS]
    middle = bisect_left(filed, period.start, key=_position)
    # The first may be undated, and so near to anything.
    around = filed[:1] + filed[max(middle - _NEIGHBOURS, 1) : middle + _NEIGHBOURS]
    return sorted(around, key=lambda e: (e.gap(period), abs(e.position - period.start)))


def _same_metric(one: Record, other: Record) -> bool:
    """Whether two metric records are versions of each other, as before and after promotion."""
    if len({_project(one), _project(other)} - {""}) > 1:
        return False
    first, second = period_of([one]), period_of([other])
    return not first or not second or not first.gap(second)


def _borne_out(episode: Episode, record: Record, period: Period | None) -> bool:
    """Whether a record tells of the same hours, pipeline and stages as an episode's audit rows."""
    if episode.period and period and episode.gap(period) > _CLOSE:
        return False
    pipeline = record.values.get("pipeline")
    stages = {stage.get("stage_id") for stage in record.values.get("stages_executed", ())}
    return any(
        pipeline in (None, own_pipeline) and (not stages or own_stage in stages)
        for own_pipeline, own_stage in episode.places
    )


class _Splitter:
    def __init__(self, task_id: str, diagnostics: Diagnostics) -> None:
        self.task_id, self.diagnostics = task_id, diagnostics
        self.episodes: dict[str, Episode] = {}
        # By trace and project, where None stands for any.
        self._filed: dict[tuple[str | None, str | None], list[Episode]] = defaultdict(list)

    def _found(self, trace: str, project: str, period: Period | None, start: int) -> Episode:
        identity: list[object] = [self.task_id, trace, project]
        # A time can change as earlier records arrive, so it is the last resort.
        if not trace or (self.episodes and root_key(*identity) in self.episodes):
            identity.append(start)
        while (key := root_key(*identity)) in self.episodes:
            identity.append(len(self.episodes))
        episode = Episode(key, trace, project, period, start)
        self.episodes[episode.key] = episode
        for heading in (trace, project), (trace, None), (None, project), (None, None):
            insort(self._filed[heading], episode, key=_position)
        return episode

    def _nearest(
        self, trace: str | None, project: str | None, period: Period | None
    ) -> list[Episode]:
        return neighbours(self._filed.get((trace, project), []), period)

    def add_audit_rows(self, rows: list[Record]) -> None:
        groups: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for row in rows:
            get = row.values.get
            groups[get("trace_id", ""), _project_in(get("workspace_root", ""))].append(row)
        parts = [
            (trace, project, period_of(part), part)
            for (trace, project), group in groups.items()
            for part in _sittings(group)
        ]
        parts.sort(key=lambda p: (not p[0], not p[1], p[2].start if p[2] else 2**63, p[0], p[1]))
        for trace, project, period, part in parts:
            near = self._nearest(trace or None, None if trace else project or None, period)
            steps = _steps(part) if near else set()
            # One episode may work in several folders, and may be resumed after days.
            for episode in near:
                resumed = trace and episode.project == project
                fresh = steps.isdisjoint(episode.steps)
                # A row that lacks its episode or project may repeat one that has them.
                vaguer = trace in ("", episode.trace) and project in ("", episode.project)
                gap = episode.gap(period)
                if (fresh and (resumed or gap <= _NEAR)) or (vaguer and not gap):
                    episode.steps.update(steps)
                    break
            else:
                episode = self._found(trace, project, period, period.start if period else 0)
            episode.take(part, period)

    def _candidates(self, record: Record, period: Period | None) -> list[Episode]:
        trace, project = record.values.get("trace_id"), _project(record)
        found = self._nearest(trace, project or None, period)
        if project:
            # A repository and the folder that it is checked out in can have different names.
            found = found + [
                episode
                for episode in self._nearest(trace, None, period)
                if not episode.project
                or (episode.places and (trace or _borne_out(episode, record, period)))
            ]
        return [
            episode
            for episode in found
            if (trace or episode.gap(period) <= _NEAR)
            and not (
                record.kind == "metric"
                and episode.metric
                and not _same_metric(episode.metric, record)
            )
        ]

    def misfit(self, metric: Record) -> tuple[bool, int]:
        """Sorts metrics so that each episode goes to the one that fits it best."""
        period = period_of([metric])
        for episode in self._candidates(metric, period):
            return episode.project != _project(metric), episode.gap(period)
        return True, 2**63

    def add(self, record: Record) -> None:
        period = period_of([record])
        found = self._candidates(record, period)
        if record.kind == "decision" and len(found) > 1:
            citing = [episode for episode in found if _cites(episode, record)]
            found = citing if citing and not period else found
        if not period and len(set(found)) > 1 and "trace_id" not in record.values:
            self.diagnostics.remark(AMBIGUOUS)
        trace = record.values.get("trace_id", "")
        # A metric's own date stays as it is when stages are added to it.
        start = record.time or (period.start if period else 0)
        episode = found[0] if found else self._found(trace, _project(record), period, start)
        # Stray events must not stretch an episode towards the next one.
        stretches = record.kind == "metric" or not (episode.places or episode.metric)
        episode.take([record], period if stretches else None)
        if record.kind == "metric":
            episode.metric = episode.metric or record


def _cites(episode: Episode, decision: Record) -> bool:
    trail = episode.metric.values.get("decision_trail", ()) if episode.metric else ()
    return decision.values.get("decision_id") in trail


def split(task_id: str, records: list[Record], diagnostics: Diagnostics) -> list[Episode]:
    """The episodes of one task id, oldest first. `records` are in order of time."""
    splitter = _Splitter(task_id, diagnostics)
    splitter.add_audit_rows([record for record in records if record.kind == "subagent"])
    metrics = [record for record in records if record.kind == "metric"]
    events = [record for record in records if record.kind not in ("subagent", "metric")]
    # What names its episode goes first, so that a metric which comes later changes no key.
    for record in events:
        if "trace_id" in record.values:
            splitter.add(record)
    for record in sorted(metrics, key=splitter.misfit):
        splitter.add(record)
    for record in events:
        if "trace_id" not in record.values:
            splitter.add(record)
    return sorted(splitter.episodes.values(), key=_position)
