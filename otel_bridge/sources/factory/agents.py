"""Rows of `agent_runs`, each with its transcript."""

import json
import sqlite3
from dataclasses import dataclass, field

from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.jsonl import repair
from otel_bridge.inputs.limits import check_json
from otel_bridge.model import MILLISECOND, UNDATED, Attributes, Node
from otel_bridge.readers.database import rows
from otel_bridge.readers.judgements import given, label
from otel_bridge.readers.source import Context
from otel_bridge.sources.factory.transcripts import Transcript, Transcripts

_INPUT_COLUMNS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens")


@dataclass(slots=True, eq=False)
class AgentRun:
    """One row. `node` holds what its columns say, and has no children yet."""

    node: Node
    run_id: str | None
    phase: str | None
    retries: int
    verdict: str | None
    estimates: Attributes
    transcript: Transcript = field(default_factory=Transcript)

    @property
    def attributes(self) -> Attributes:
        return self.node.attributes | ({} if self.transcript.recounted else self.estimates)


def json_cell(row: Fields, column: str) -> object:
    """What a column of JSON holds, or else its text."""
    text = row.text(column)
    if text is None or not text.startswith(("[", "{")):
        return text
    try:
        check_json(text)
        return json.loads(text)
    except (ValueError, RecursionError):
        row.bad(f"{column}: not valid JSON")
        return None


def _names(row: Fields, column: str) -> list[str]:
    value = json_cell(row, column)
    items = value.split(",") if isinstance(value, str) and value != "null" else value
    if not isinstance(items, list | dict):
        return []
    return [repair(item.strip()) for item in items if isinstance(item, str) and item.strip()]


def timed(row: Fields, node: Node, duration_column: str) -> int | None:
    """Set a node's times from what the row has of them, and return the start that it logs."""
    start, end = row.time("started_at"), row.time("completed_at")
    duration = max(row.integer(duration_column) or 0, 0) * MILLISECOND
    node.incomplete = end is None and not duration
    if start and end and start < end:
        node.start, node.end = start, end
    elif end:
        # The hook writes the time of the stop in both columns.
        node.start, node.end = max(end - duration, 1), end
        node.estimated = True
    else:
        node.start = start or UNDATED
        node.end = node.start + duration
        node.estimated = not (start and duration)
    return start


def estimates(tokens_in: int, tokens_out: int) -> Attributes:
    """The database's token sums. Zero is what the hook writes when it knows nothing."""
    return given(
        {
            "agentic.token_estimate.input": max(tokens_in, 0) or None,
            "agentic.token_estimate.output": max(tokens_out, 0) or None,
        }
    )


def _agent_run(row: Fields) -> AgentRun:
    name, run_id = row.text("agent") or "unknown", row.text("run_id")
    node = Node("dispatch", "", name, 0, 0, "unknown")
    started = timed(row, node, "duration_ms")
    node.key = f"factory:agent-run:{run_id}:{row.line}:{name}:{started}"
    phase, retries = row.text("phase"), max(row.integer("retry_count") or 0, 0)
    phase = phase and label(phase, "phase")
    node.attributes = given(
        {
            "gen_ai.request.model": row.text("model"),
            "agentic.factory.phase": phase,
            # The hook's rows have a constant 0 here, which is no count.
            "agentic.factory.retry_count": retries if retries or not node.estimated else None,
            "agentic.dispatch.attempt": retries + 1 if retries else None,
            "agentic.factory.logged_cost_usd": row.number("cost_usd") or None,
            "agentic.factory.artifacts_produced": _names(row, "artifacts_produced"),
            "agentic.factory.artifacts_consumed": _names(row, "artifacts_consumed"),
            "agentic.skills.loaded": _names(row, "skills_loaded"),
            "agentic.gate.status": label(row.word("gate_status") or "", "other"),
        }
    )
    tokens_in = sum(row.integer(column) or 0 for column in _INPUT_COLUMNS)
    sums = estimates(tokens_in, row.integer("output_tokens") or 0)
    return AgentRun(node, run_id, phase, retries, row.word("verdict"), sums)


def agent_runs(connection: sqlite3.Connection, file: str, context: Context) -> list[AgentRun]:
    diagnostics = context.diagnostics
    runs = {row.line: _agent_run(row) for row in rows(connection, "agent_runs", file, diagnostics)}
    transcripts = Transcripts(context)
    for row in rows(connection, "agent_transcripts", file, diagnostics):
        run = runs.get(row.integer("agent_run_id") or -1)
        if run is None:
            row.bad("the transcript's agent run is not in the database")
            continue
        if text := row.text("full_transcript"):
            earlier = run.transcript
            where = f"{file}[agent_transcripts]:{row.line}"
            run.transcript = transcripts.read(text, where, run.node.end)
            run.transcript.calls += earlier.calls
        if context.full_content:
            prompt = row.text("prompt_text") or run.transcript.prompt
            texts = {"input.value": prompt, "output.value": row.text("response_text")}
            run.node.attributes |= given(texts)
    return list(runs.values())
