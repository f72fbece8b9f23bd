"""What agents decided, and how evaluators scored the work."""

from collections import Counter, defaultdict

from otel_bridge.analysis.figures import LARGEST, text, texts
from otel_bridge.model import Attributes
from otel_bridge.reports.amounts import cited, mean, ranked
from otel_bridge.reports.document import TRACE, WHEN, Column, Row, Table
from otel_bridge.reports.work import Work

_TOLD = {"agent": "agent", "type": "type", "decision": "text", "rationale": "rationale"}
_DECISIONS = (
    *(TRACE, WHEN, Column("agent", "Agent", "name"), Column("type", "Type", "name")),
    Column("decision", "Decision", "prose", optional=True),
    Column("rationale", "Why", "prose", optional=True),
    Column("alternatives", "Instead of", "prose", optional=True),
)
_RUBRICS = (
    *(Column("subject", "Of", "name"), Column("criterion", "Criterion", "name")),
    *(Column("kind", "Kind", "name"), Column("scores", "Scores"), Column("mean", "Mean", "number")),
    *(Column("min", "Lowest", "number"), Column("max", "Highest", "number")),
    *(Column("scale", "Out of", "number"), Column("grades", "Grades", "names", optional=True)),
)


def _decision(given: Attributes) -> Row:
    row: Row = {key: text(given, f"agentic.decision.{name}") for key, name in _TOLD.items()}
    return row | {"alternatives": texts(given, "agentic.decision.alternatives") or None}


def decisions(work: Work) -> Table:
    rows = cited((one, _decision(one["attributes"])) for one in work.events("agentic.decision"))
    return Table("decisions", "Decision audit", _DECISIONS, rows or None)


def rubrics(work: Work) -> Table:
    """Scores on different scales are never averaged together."""
    scored, rows = defaultdict(list), []
    for event in work.events("gen_ai.evaluation.result"):
        given = event["attributes"]
        kind = text(given, "agentic.evaluation.kind")
        top = given.get("agentic.evaluation.score.max")
        name, scale = text(given, "gen_ai.evaluation.name"), isinstance(top, int | float) and top
        scored[event["subject"], kind or "criterion", name or "", scale].append(given)
    for (subject, kind, name, scale), own in sorted(scored.items()):
        logged = (given.get("gen_ai.evaluation.score.value") for given in own)
        values = [v for v in logged if isinstance(v, int | float) and abs(v) < LARGEST]
        grades = Counter(filter(None, (text(one, "gen_ai.evaluation.score.label") for one in own)))
        rows.append(
            {
                "subject": subject,
                "criterion": name or None,
                "kind": kind,
                "scores": len(own),
                "mean": mean(values),
                "min": min(values, default=None),
                "max": max(values, default=None),
                "scale": scale or None,
                "grades": dict(ranked(grades)) or None,
            }
        )
    return Table("rubrics", "Rubric scores", _RUBRICS, rows or None)
