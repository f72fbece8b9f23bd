"""Whether coordinators keep to the delegation floor."""

from collections.abc import Iterator

from otel_bridge.analysis.figures import number, text, total_of, whole
from otel_bridge.model import Attributes
from otel_bridge.reports.amounts import cited, flag, grouped, mean, ratio
from otel_bridge.reports.document import TRACE, WHEN, Column, Figures, Row, Section, Table
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.work import Work

_D = "agentic.delegation."
_COORDINATOR, _TURNS = Column("coordinator", "Coordinator", "name"), Column("turns", "Turns")
_MET = Column("floor_met_rate", "Floor met", "rate")
_BELOW = Column("unjustified", "Below, unjustified"), Column("violations", "Logged violations")
_SUMMARY = (
    *(_TURNS, _MET, Column("compliance_rate", "Met or justified", "rate"), *_BELOW),
    Column("tasks_without_turns", "Tasks with no audit row"),
)
_COORDINATORS = (
    *(_COORDINATOR, _TURNS, _MET, Column("justified", "Below, justified"), *_BELOW),
    Column("inline_work", "Turns with inline work"),
    Column("mean_dispatches", "Mean dispatches", "number"),
    Column("mean_parallel_ratio", "Parallel ratio", "number"),
    *(Column("mean_tree_size", "Mean tree size", "number"), Column("brain_writes", "Brain writes")),
)
_VIOLATIONS = (
    *(TRACE, WHEN, _COORDINATOR, Column("dispatches", "Dispatches")),
    *(Column("breaches", "Breach", "names"), Column("logged", "Logged", "name")),
    Column("note", "Note", "prose", optional=True),
)
_NOTE = (
    "One that is not logged comes from a turn's own counters: below the floor with no "
    "justification, or inline work."
)


def _justified(given: Attributes) -> bool:
    return bool(flag(given, _D + "below_floor.justified") or given.get(_D + "below_floor.reason"))


def _breaches(given: Attributes) -> list[str]:
    below = flag(given, _D + "floor_met") is False and not _justified(given)
    inline = bool(flag(given, _D + "inline_work_detected"))
    return ["below floor"] * below + ["inline work"] * inline


def _same_turn(violation: Attributes, turn: Attributes) -> bool:
    keys = (_D + "coordinator", _D + "count", "agentic.dispatch.id")
    return all(violation[key] == turn[key] for key in keys if key in violation and key in turn)


def _figures(events: list[Row]) -> Row:
    turns = [event["attributes"] for event in events if event["name"] == "agentic.delegation"]
    met = sum(flag(turn, _D + "floor_met") is True for turn in turns)
    below = [_justified(turn) for turn in turns if flag(turn, _D + "floor_met") is False]
    judged = met + len(below)
    return {
        "turns": len(turns) or None,
        "floor_met": met if judged else None,
        "floor_met_rate": ratio(met, judged),
        "justified": sum(below) if judged else None,
        "unjustified": below.count(False) if judged else None,
        "compliance_rate": ratio(met + sum(below), judged),
        "violations": len(events) - len(turns) if events else None,
        "inline_work": total_of(flag(turn, _D + "inline_work_detected") for turn in turns),
        "mean_dispatches": mean(number(turn, _D + "count") for turn in turns),
        "mean_parallel_ratio": mean(number(t, _D + "parallel_vs_serial_ratio") for t in turns),
        "mean_tree_size": mean(number(turn, _D + "tree_size") for turn in turns),
        "brain_writes": total_of(whole(turn, _D + "brain_writes_count") for turn in turns),
    }


def _violation(given: Attributes, logged: bool) -> Row:
    reasons = (_D + "below_floor.reason", _D + "swarm_override_reason", "agentic.record.notes")
    return {
        "coordinator": text(given, _D + "coordinator"),
        "dispatches": whole(given, _D + "count"),
        "breaches": _breaches(given) or None,
        "logged": logged,
        "note": next(filter(None, (text(given, key) for key in reasons)), None),
    }


def _violations(turns: list[Row], logged: list[Row]) -> Iterator[tuple[Row, Row]]:
    unreported = grouped((turn for turn in turns if _breaches(turn["attributes"])), "task")
    for event in logged:
        given, own = event["attributes"], unreported.get((event["task"],), [])
        if same := [turn for turn in own if _same_turn(given, turn["attributes"])]:
            own.remove(turn := min(same, key=lambda turn: abs(turn["time"] - event["time"])))
            given = turn["attributes"] | given
        yield event, _violation(given, logged=True)
    for own in unreported.values():
        yield from ((turn, _violation(turn["attributes"], logged=False)) for turn in own)


def compliance(work: Work) -> float | None:
    rate: float | None = _figures(work.events("agentic.delegation"))["compliance_rate"]
    return rate


def build(work: Work, context: Context) -> Built:
    turns, logged = work.events("agentic.delegation"), work.events("agentic.violation")
    for event in turns + logged:
        event["by"] = text(event["attributes"], _D + "coordinator") or ""
    rows = [
        {"coordinator": name or None, **_figures(own)}
        for (name,), own in sorted(grouped(turns + logged, "by").items())
    ]
    audited = {turn["task"] for turn in turns}
    dispatching = work.select("DISTINCT t.id", "runs", "audited AND role = 'dispatch'")
    values = _figures(turns + logged)
    values["tasks_without_turns"] = total_of(task["id"] not in audited for task in dispatching)
    violations = cited(_violations(turns, logged)) if rows else None
    sections: list[Section] = [
        Figures("summary", "Floor compliance", _SUMMARY, values),
        Table("coordinators", "Coordinators", _COORDINATORS, rows or None),
        Table("violations", "Violations", _VIOLATIONS, violations, _NOTE),
    ]
    return report("delegation", work, sections)
