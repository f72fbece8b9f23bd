"""Tells which kind of audit record some fields are. Any file is asked, so this loads no model."""

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from otel_bridge.inputs.fields import fold

BrainEvent: TypeAlias = Literal["kb_query", "kb_promote", "kb_demote", "session_flag", "stale_trap"]
_BRAIN_EVENTS = frozenset(map(fold, get_args(BrainEvent)))
_DELEGATION = ("delegationcount", "delegationfloormet", "floormet", "coordinatoragent")


def kind_of(get: Callable[[str], object]) -> str | None:
    """The kind of a record. `get` gives the value under a folded key, or None."""
    category = fold(str(get("category") or "")[:20])
    event = get("eventtype")
    if category in ("index", "metric", "decision"):
        return None if category == "index" else category
    # Agents add fields of one kind to rows of another, so the surest signs come first.
    if isinstance(event, str) and fold(event[:20]) in _BRAIN_EVENTS:
        return "brain"
    if event and (get("agentrunid") or get("targetagent")):
        return "subagent"
    if get("stagesexecuted") is not None or get("finaloutcome"):
        return "metric"
    if get("decisiontype"):
        return "decision"
    if get("ladderdepth"):
        return "brain"
    if any(get(key) is not None for key in _DELEGATION) or get("coordinator"):
        return "delegation"
    if event and get("dispatchid"):
        return "subagent"
    if get("targetagent"):
        return "subagent" if get("dispatchid") or get("agentrunid") else "orchestration"
    return None
