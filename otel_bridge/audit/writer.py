"""Writes the swarm audit ledgers, which agents otherwise have to keep by hand."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

from otel_bridge.audit import FOLDER_VARIABLE
from otel_bridge.audit.attributes import folder_name
from otel_bridge.audit.checks import checked, json_schema, refusal, written
from otel_bridge.audit.ledger_files import append_line, file_name, locked, unused
from otel_bridge.audit.schema import Values
from otel_bridge.audit.sessions import with_session
from otel_bridge.audit.task_metric import SESSION, TaskMetric, read_record, write_record
from otel_bridge.audit.validation import Fault
from otel_bridge.model import MILLISECOND

Kind = Literal["subagent", "metric", "decision", "brain"]
_ORCHESTRATION = "org/global/orchestration"
_NO_PROJECT = "org-global"


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """A record as it was stored, with its stamps and generated ids, and the file that holds it."""

    path: Path
    record: Mapping[str, Any]


def _subagent(folder: Path, values: Values, now: int) -> AuditEntry:
    record = written("subagent", {"created_at": now} | with_session(values))
    path = folder / _ORCHESTRATION / "subagent-audit-log.jsonl"
    append_line(path, record)
    return AuditEntry(path, record)


def _brain(folder: Path, values: Values, now: int) -> AuditEntry:
    slug = values.get("slug") or folder_name(values.get("workspace_root", "")) or _NO_PROJECT
    record = written("brain", {"ts": now, "slug": slug} | values)
    place = _ORCHESTRATION if slug == _NO_PROJECT else f"projects/{file_name(slug)}/.meta"
    path = folder / place / "brain-audit-log.jsonl"
    append_line(path, record)
    return AuditEntry(path, record)


def _metric(folder: Path, values: Values, now: int) -> AuditEntry:
    metric = TaskMetric.find(folder, values, now)
    metric.add(values, now)
    metric.save()
    return AuditEntry(metric.path, written("metric", metric.values))


def _decision(folder: Path, given: Values, now: int) -> AuditEntry:
    task = given["task_id"]
    metric = TaskMetric.find(folder, given, now)
    trail = metric.trail
    names = (f"dec-{number:03}" for number in count(len(trail) + 1))
    name = given.get("decision_id") or next(name for name in names if name not in trail)
    path = folder / SESSION / file_name(task) / f"decision-{file_name(name)}.md"
    if name in trail and path.exists():
        for other in path, *path.parent.glob(f"{path.stem}~*.md"):
            old = read_record("decision", other)
            # A caller that did not see the answer may well call again.
            if old.get("decision") == given["decision"]:
                return AuditEntry(other, written("decision", old))
        raise refusal(Fault("decision_id", f"{name} is taken; leave it out to get the next one"))
    values: Values = {
        "decision_id": name,
        "created_at": now,
        "entity_name": f"{SESSION}.decision.{task}.{name}",
        "namespace": SESSION,
        "status": "accepted",
        "tags": ["observability", "decision-audit"],
    } | given
    path = unused(path)
    write_record("decision", path, values)
    identity = {key: values[key] for key in ("task_id", "trace_id") if key in values}
    metric.add(identity | {"decision_trail": [name]}, values["created_at"])
    metric.save()
    return AuditEntry(path, written("decision", values))


_WRITERS = {"subagent": _subagent, "metric": _metric, "decision": _decision, "brain": _brain}


def write(folder: Path, kind: Kind, fields: Mapping[str, object]) -> AuditEntry:
    values = checked(kind, fields)
    with locked(folder):
        # Stamped under the lock, so that a ledger's times never go backwards.
        now = time.time_ns() // MILLISECOND * MILLISECOND
        return _WRITERS[kind](folder, values, now)


class AuditLog:
    """Validates, stamps and stores audit records. Safe from many threads and processes.

    Each method takes its schema's optional fields as further keywords. It raises
    InvalidRecordError for a record that breaks the schema, and OSError if it cannot write.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        """The folder defaults to $OTEL_BRIDGE_LEDGER_DIR, or else ~/ai-brain."""
        chosen = folder or os.environ.get(FOLDER_VARIABLE) or "~/ai-brain"
        self.folder = Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111

    def subagent(
        self,
        *,
        trace_id: str,
        task_id: str,
        dispatch_id: str,
        agent_run_id: str,
        parent_agent: str,
        target_agent: str,
        dispatch_level: str,
        pipeline: str,
        stage_id: str,
        workspace_root: str | os.PathLike[str],
        event_type: str,
        event_outcome: str,
        attempt: int,
        **optional: object,
    ) -> AuditEntry:
        """Append one step in the life of a dispatch."""
        return self._write("subagent", locals())

    def metric(
        self,
        *,
        task_id: str,
        stage: Mapping[str, object] | None = None,
        final_outcome: str | None = None,
        **optional: object,
    ) -> AuditEntry:
        """Add to a task's metric. A final outcome promotes it to its project's folder and index."""
        return self._write("metric", locals() | {"stage": stage or None})

    def decision(
        self,
        *,
        task_id: str,
        decision_type: str,
        decision: str,
        rationale: str | None = None,
        alternatives_considered: Sequence[str] | None = None,
        **optional: object,
    ) -> AuditEntry:
        """Store a decision and add it to its task's trail."""
        return self._write("decision", locals())

    def brain(
        self, *, trace_id: str, task_id: str, event_type: str, ladder_depth: str, **optional: object
    ) -> AuditEntry:
        """Append a knowledge-base event to its project's ledger."""
        return self._write("brain", locals())

    def _write(self, kind: Kind, arguments: Values) -> AuditEntry:
        """Store a method's arguments, which are named as the record's fields are."""
        named = {
            name: value
            for name, value in arguments.items()
            if name not in ("self", "optional") and value is not None
        }
        return write(self.folder, kind, named | arguments["optional"])

    @staticmethod
    def schema(kind: Kind) -> dict[str, Any]:
        """The JSON Schema of one kind of record."""
        if kind not in _WRITERS:
            raise ValueError(f"{kind!r} is not one of {', '.join(_WRITERS)}")
        return json_schema(kind)

    @staticmethod
    def estimate_tokens(words: int) -> int:
        """The ledgers' rule of thumb: 1.3 tokens a word."""
        return (words * 13 + 5) // 10
