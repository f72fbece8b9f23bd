"""What agents decided, and how evaluators scored the work."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from otel_bridge.reports.amounts import ranked, ratio, text, texts
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.view import View

WHEN = Column("time", "When", "time")
TRACE = Column("trace_id", "Trace", "trace")


def newest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row["time"] or "", row["trace_id"]), reverse=True)


class Decisions:
    def __init__(self) -> None:
        self._rows: list[Row] = []

    def add(self, view: View) -> None:
        for event, _ in view.events["agentic.decision"]:
            given = event.attributes
            self._rows.append(
                {
                    **view.cite(event.time),
                    "agent": text(given, "agentic.decision.agent"),
                    "type": text(given, "agentic.decision.type"),
                    "decision": text(given, "agentic.decision.text"),
                    "rationale": text(given, "agentic.decision.rationale"),
                    "alternatives": texts(given, "agentic.decision.alternatives") or None,
                }
            )

    def audit(self) -> Table:
        columns = (
            TRACE,
            WHEN,
            Column("agent", "Agent", "name"),
            Column("type", "Type", "name"),
            Column("decision", "Decision", "prose", optional=True),
            Column("rationale", "Why", "prose", optional=True),
            Column("alternatives", "Instead of", "prose", optional=True),
        )
        return Table("decisions", "Decision audit", columns, newest_first(self._rows) or None)


@dataclass(slots=True)
class _Scores:
    count: int = 0
    values: list[float] = field(default_factory=list)
    grades: Counter[str] = field(default_factory=Counter)


class Rubrics:
    def __init__(self) -> None:
        # Scores on different scales are never averaged together.
        self._scores: defaultdict[tuple[str, str, str, float], _Scores] = defaultdict(_Scores)

    def add(self, view: View) -> None:
        for event, _ in view.events["gen_ai.evaluation.result"]:
            given = event.attributes
            top = given.get("agentic.evaluation.score.max")
            scores = self._scores[
                view.root.name,
                text(given, "agentic.evaluation.kind") or "criterion",
                text(given, "gen_ai.evaluation.name") or "",
                top if isinstance(top, int | float) else 0,
            ]
            scores.count += 1
            value = given.get("gen_ai.evaluation.score.value")
            if isinstance(value, int | float) and abs(value) < 1e15:
                scores.values.append(value)
            if grade := text(given, "gen_ai.evaluation.score.label"):
                scores.grades[grade] += 1

    def scores(self) -> Table:
        columns = (
            Column("subject", "Of", "name"),
            Column("criterion", "Criterion", "name"),
            Column("kind", "Kind", "name"),
            Column("scores", "Scores"),
            Column("mean", "Mean", "number"),
            Column("min", "Lowest", "number"),
            Column("max", "Highest", "number"),
            Column("scale", "Out of", "number"),
            Column("grades", "Grades", "names", optional=True),
        )
        rows = [
            {
                "subject": subject,
                "criterion": name or None,
                "kind": kind,
                "scores": scores.count,
                "mean": ratio(sum(scores.values), len(scores.values)),
                "min": min(scores.values, default=None),
                "max": max(scores.values, default=None),
                "scale": top or None,
                "grades": dict(ranked(scores.grades)) or None,
            }
            for (subject, kind, name, top), scores in sorted(self._scores.items())
        ]
        return Table("rubrics", "Rubric scores", columns, rows or None)
