"""Whether coordinators keep to the delegation floor."""

from collections import defaultdict
from dataclasses import dataclass, field

from otel_bridge.model import Attributes, Event
from otel_bridge.reports.amounts import Mean, flag, number, plus, ratio, text, whole
from otel_bridge.reports.document import Column, Figures, Row, Section, Table
from otel_bridge.reports.topics.judgements import TRACE, WHEN, newest_first
from otel_bridge.reports.view import View

_D = "agentic.delegation."
_COORDINATOR = Column("coordinator", "Coordinator", "name")
_TURNS = Column("turns", "Turns")
_MET = Column("floor_met_rate", "Floor met", "rate")
_JUSTIFIED = Column("justified", "Below, justified")
_UNJUSTIFIED = Column("unjustified", "Below, unjustified")
_VIOLATIONS = Column("violations", "Logged violations")
_INLINE = Column("inline_work", "Turns with inline work")
_MEAN = Column("mean_dispatches", "Mean dispatches", "number")


def _justified(given: Attributes) -> bool:
    return bool(flag(given, _D + "below_floor.justified") or given.get(_D + "below_floor.reason"))


def _breaches(given: Attributes) -> list[str]:
    below = flag(given, _D + "floor_met") is False and not _justified(given)
    inline = bool(flag(given, _D + "inline_work_detected"))
    return ["below floor"] * below + ["inline work"] * inline


def _same_turn(violation: Attributes, turn: Attributes) -> bool:
    keys = (_D + "coordinator", _D + "count", "agentic.dispatch.id")
    return all(violation[key] == turn[key] for key in keys if key in violation and key in turn)


@dataclass(slots=True)
class _Turns:
    turns: int = 0
    met: int = 0
    justified: int = 0
    unjustified: int = 0
    violations: int = 0
    inline: int | None = None
    writes: int | None = None
    dispatches: Mean = field(default_factory=Mean)
    parallel: Mean = field(default_factory=Mean)
    tree: Mean = field(default_factory=Mean)

    def add(self, given: Attributes) -> None:
        self.turns += 1
        met = flag(given, _D + "floor_met")
        self.met += met is True
        self.justified += met is False and _justified(given)
        self.unjustified += met is False and not _justified(given)
        inline = flag(given, _D + "inline_work_detected")
        self.inline = plus(self.inline, None if inline is None else int(inline))
        self.writes = plus(self.writes, whole(given, _D + "brain_writes_count"))
        self.dispatches.add(number(given, _D + "count"))
        self.parallel.add(number(given, _D + "parallel_vs_serial_ratio"))
        self.tree.add(number(given, _D + "tree_size"))

    def row(self) -> Row:
        judged = self.met + self.justified + self.unjustified
        return {
            "turns": self.turns or None,
            "floor_met": self.met if judged else None,
            "floor_met_rate": ratio(self.met, judged),
            "justified": self.justified if judged else None,
            "unjustified": self.unjustified if judged else None,
            "compliance_rate": ratio(self.met + self.justified, judged),
            "violations": self.violations if self.turns or self.violations else None,
            "inline_work": self.inline,
            "mean_dispatches": self.dispatches.value,
            "mean_parallel_ratio": self.parallel.value,
            "mean_tree_size": self.tree.value,
            "brain_writes": self.writes,
        }


class Delegation:
    def __init__(self) -> None:
        self.all = _Turns()
        self._coordinators: defaultdict[str, _Turns] = defaultdict(_Turns)
        self._violations: list[Row] = []
        self._unaudited: int | None = None

    def _totals(self, event: Event) -> tuple[_Turns, _Turns]:
        return self.all, self._coordinators[text(event.attributes, _D + "coordinator") or ""]

    def add(self, view: View) -> None:
        turns = [event for event, _ in view.events["agentic.delegation"]]
        if view.audited and view.nodes["dispatch"]:
            self._unaudited = plus(self._unaudited, int(not turns))
        for turn in turns:
            for totals in self._totals(turn):
                totals.add(turn.attributes)
        unreported = [turn for turn in turns if _breaches(turn.attributes)]
        for event, _ in view.events["agentic.violation"]:
            for totals in self._totals(event):
                totals.violations += 1
            same = [turn for turn in unreported if _same_turn(event.attributes, turn.attributes)]
            given = event.attributes
            if same:
                turn = min(same, key=lambda turn: abs(turn.time - event.time))
                unreported.remove(turn)
                given = turn.attributes | given
            self._violation(view, event.time, given, logged=True)
        for turn in unreported:
            self._violation(view, turn.time, turn.attributes, logged=False)

    def _violation(self, view: View, time: int, given: Attributes, logged: bool) -> None:
        reasons = (_D + "below_floor.reason", _D + "swarm_override_reason", "agentic.record.notes")
        self._violations.append(
            {
                **view.cite(time),
                "coordinator": text(given, _D + "coordinator"),
                "dispatches": whole(given, _D + "count"),
                "breaches": _breaches(given) or None,
                "logged": logged,
                "note": next(filter(None, (text(given, key) for key in reasons)), None),
            }
        )

    def sections(self) -> list[Section]:
        compliance = Column("compliance_rate", "Met or justified", "rate")
        values = self.all.row() | {"tasks_without_turns": self._unaudited}
        headline = (
            *(_TURNS, _MET, compliance, _UNJUSTIFIED, _VIOLATIONS),
            Column("tasks_without_turns", "Tasks with no audit row"),
        )
        by_coordinator = (
            *(_COORDINATOR, _TURNS, _MET, _JUSTIFIED, _UNJUSTIFIED, _VIOLATIONS, _INLINE, _MEAN),
            Column("mean_parallel_ratio", "Parallel ratio", "number"),
            Column("mean_tree_size", "Mean tree size", "number"),
            Column("brain_writes", "Brain writes"),
        )
        incidents = (
            *(TRACE, WHEN, _COORDINATOR),
            Column("dispatches", "Dispatches"),
            Column("breaches", "Breach", "names"),
            Column("logged", "Logged", "name"),
            Column("note", "Note", "prose", optional=True),
        )
        rows = [
            {"coordinator": name or None, **turns.row()}
            for name, turns in sorted(self._coordinators.items())
        ]
        note = (
            "One that is not logged comes from a turn's own counters: below the floor with no "
            "justification, or inline work."
        )
        violations = newest_first(self._violations) if rows else None
        return [
            Figures("summary", "Floor compliance", headline, values),
            Table("coordinators", "Coordinators", by_coordinator, rows or None),
            Table("violations", "Violations", incidents, violations, note),
        ]
