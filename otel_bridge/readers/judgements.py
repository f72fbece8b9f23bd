"""Scores, verdicts and labels, as the sources that record judgements share them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from otel_bridge.model import Attributes, Event, Node, Outcome, Value

_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(("pass", "passed", "success", "accept", "accepted", "approved"), "success"),
    **dict.fromkeys(("fail", "failed", "failure", "reject", "rejected"), "failed"),
    **dict.fromkeys(("revise", "block", "blocked"), "failed"),
    **dict.fromkeys(("cancelled", "canceled", "aborted"), "cancelled"),
    **dict.fromkeys(("skip", "skipped"), "skipped"),
}
_LONGEST_LABEL = 60
_MOST_WORDS = 7
_ADDRESS = re.compile(r"\S@\S|://")


def given(attributes: Mapping[str, Value | None]) -> Attributes:
    """The attributes that have a value."""
    return {k: v for k, v in attributes.items() if v is not None and v != "" and v != []}


def label(text: str, otherwise: str) -> str:
    """Text that was typed as a name, unless it is prose or an address: names always leave."""
    short = len(text) <= _LONGEST_LABEL and len(text.split()) <= _MOST_WORDS
    return text if short and not _ADDRESS.search(text) else otherwise


def judge(node: Node, verdict: str) -> None:
    """Record a verdict on a node. One that is not a known word leaves the outcome as it was."""
    verdict = label(verdict, "other")
    node.attributes["agentic.verdict"] = verdict
    if verdict in _OUTCOMES:
        node.outcome = _OUTCOMES[verdict]
        node.error_type = f"verdict_{verdict}" if node.outcome == "failed" else None


def score(
    name: str,
    time: int,
    kind: Literal["criterion", "overall", "revision"],
    value: float | None = None,
    top: float | None = None,
    grade: str | None = None,
    notes: str | None = None,
) -> Event:
    attributes = {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.value": value,
        "gen_ai.evaluation.score.label": grade,
        "gen_ai.evaluation.explanation": notes,
        "agentic.evaluation.kind": kind,
        "agentic.evaluation.score.max": None if value is None else top,
    }
    return Event("gen_ai.evaluation.result", time, given(attributes))


class Repeats:
    """Makes keys for records that have no id and may rightly be alike."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def key(self, *parts: object) -> str:
        key = ":".join("" if part is None else str(part) for part in parts)
        self._seen[key] += 1
        return f"{key}:{self._seen[key]}"
