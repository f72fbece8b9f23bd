"""The fields of each audit record, and the attribute that each becomes.

The reader, the writer, its options and the JSON Schemas all come from these tables. A dotted name
is a field inside an object.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

Type: TypeAlias = Literal["text", "word", "int", "number", "boolean", "time", "list", "records"]
# A record's valid fields by name. Times are nanoseconds.
Values: TypeAlias = dict[str, Any]
# The key in Values for everything that the schema has no place for, as it was written.
EXTRA = "+"


class Field(NamedTuple):
    """One field. For "records", `choices` holds the kind of the items."""

    name: str
    type: Type
    attribute: str | None = None
    required: bool = False
    choices: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()


BRAIN_EVENTS = ("kb_query", "kb_promote", "kb_demote", "session_flag", "stale_trap")
# These must come with a rationale and the alternatives.
ORCHESTRATION_DECISIONS = (
    "dispatch",
    "specialist_escalation",
    "folder_resolution",
    "fallback",
    "cleanup_audit",
    "intra_role_fanout",
    "loop_partial",
)
_DECISIONS = ("routing", "strategy", "escalation", "override", *ORCHESTRATION_DECISIONS)
_SUBAGENT_EVENTS = (
    "dispatch",
    "started",
    "heartbeat",
    "completed",
    "failed",
    "timeout",
    "retry",
    "fallback",
    "protocol_malformed",
    "protocol_secret_redaction",
    "timeout_or_retry",
    "protocol_malformed_or_secret_redaction",
)
SESSION_FIELDS = ("session_id", "transcript_path")
_LEVELS = ("L1", "L2", "L3", "L4")
_TIMES = ("created_at", "ts", "ts_utc", "timestamp", "time", "date")


def _time(name: str) -> Field:
    return Field(name, "time", aliases=_TIMES)


def _under(prefix: str, **types: Type) -> tuple[Field, ...]:
    """Fields whose attribute has their own name."""
    return tuple(Field(name, type_, f"agentic.{prefix}.{name}") for name, type_ in types.items())


def _inside(group: str, *fields: Field, bare: bool = False) -> tuple[Field, ...]:
    """Put fields inside an object. With `bare`, they are also found outside it."""
    return tuple(
        field._replace(name=f"{group}.{field.name}", aliases=(field.name,) * bare + field.aliases)
        for field in fields
    )


_TASK = Field("task_id", "text", "agentic.task.id", True)
_TRACE = Field("trace_id", "text", "agentic.task.trace_id")
_PARENT_TASK = Field("parent_task_id", "text", "agentic.task.parent_id")
_PIPELINE = Field("pipeline", "text", "agentic.task.pipeline")
_STAGE = Field("stage_id", "text", "agentic.stage.id")
_DISPATCH = Field("dispatch_id", "text", "agentic.dispatch.id")
_PARENT = Field("parent_agent", "text", "agentic.dispatch.parent_agent")
_TARGET = Field("target_agent", "text", "agentic.dispatch.target_agent")
_LEVEL = Field("dispatch_level", "word", "agentic.dispatch.level", choices=_LEVELS)
_WORKSPACE = Field("workspace_root", "text", "agentic.dispatch.workspace_root")
_PARALLELISM = Field("parallelism_decision", "text", "agentic.dispatch.parallelism_decision")
_NOTES = Field("notes", "text", "agentic.record.notes")
_TOKENS = _inside("token_estimate", *_under("token_estimate", input="int", output="int"))
FRONT_MATTER = (
    Field("category", "text"),
    *_under("record", entity_name="text", namespace="text", status="text", tags="list"),
)
_INSTANCE = (
    *_under(
        "dispatch",
        folder_root="text",
        instance_id="text",
        partition_basis="text",
        retry_target="text",
        escalation_trigger="text",
    ),
    Field("iteration_n", "int", "agentic.dispatch.iteration"),
)

_SUBAGENT = (
    *(
        field._replace(required=True)
        for field in (
            _TRACE,
            _TASK,
            _DISPATCH,
            Field("agent_run_id", "text", "gen_ai.agent.id"),
            _PARENT,
            _TARGET,
            _LEVEL,
            _PIPELINE,
            _STAGE,
            _WORKSPACE,
            Field("event_type", "word", "agentic.dispatch.event_type", choices=_SUBAGENT_EVENTS),
            Field(
                "event_outcome",
                "word",
                "agentic.dispatch.event_outcome",
                choices=("success", "failed", "blocked", "degraded"),
            ),
            Field("attempt", "int", "agentic.dispatch.attempt"),
        )
    ),
    _time("created_at"),
    _PARENT_TASK,
    Field("parent_dispatch_id", "text", "agentic.dispatch.parent_id"),
    *_under("dispatch", duration_ms="number", artifact_ref="text"),
    *_TOKENS,
    _PARALLELISM,
    Field("error_code", "text", "agentic.error.code"),
    Field("error_summary", "text", "agentic.error.summary"),
    *(Field(name, "text") for name in SESSION_FIELDS),
    *_INSTANCE,
    _NOTES,
)

_STAGE_ITEM = (
    _STAGE._replace(required=True),
    Field("started_at", "time"),
    Field("completed_at", "time", aliases=("ended_at", "finished_at")),
    Field(
        "outcome",
        "word",
        "agentic.stage.outcome",
        choices=("success", "failed", "skipped", "timeout"),
    ),
    *_under(
        "stage",
        agent="text",
        duration_ms="number",
        retry_count="int",
        validation_passed="boolean",
        validation_catches="list",
        feedback_items_produced="int",
        feedback_loop_triggered="boolean",
    ),
    *_TOKENS,
)

_STRATEGY = (
    Field("strategy", "text", "agentic.strategy.name", True),
    *_under("strategy", uses="int", success_rate="number", avg_attempts="number"),
)

_FEEDBACK = (
    *_inside(
        "feedback_loops",
        Field("pre_validation_runs", "int", "agentic.feedback.pre_validation_runs"),
        Field("pre_validation_catches", "int", "agentic.feedback.pre_validation_catch_count"),
        Field("cross_stage_iterations", "int", "agentic.feedback.cross_stage_feedback_iterations"),
        Field("regression_checks", "int", "agentic.feedback.regression_checks_run"),
        Field("regressions_found", "int", "agentic.feedback.regressions_detected"),
    ),
    *_inside(
        "feedback_loop_metrics",
        *_under(
            "feedback",
            pre_validation_runs="int",
            pre_validation_pass_rate="number",
            pre_validation_catches="list",
            self_critique_runs="int",
            self_critique_catch_rate="number",
            self_critique_categories="list",
            cross_stage_feedback_iterations="int",
            cross_stage_feedback_resolutions="int",
            cross_stage_escalations="int",
            regression_checks_run="int",
            regression_checks_skipped="int",
            regressions_detected="int",
            regressions_auto_fixed="int",
        ),
        Field("strategy_effectiveness.per_strategy", "records", choices=("strategy",)),
        bare=True,
    ),
)
STRATEGIES = _FEEDBACK[-1].name

_METRIC = (
    _TASK,
    _TRACE,
    _PARENT_TASK,
    Field("task_type", "text", "agentic.task.type"),
    _PIPELINE,
    Field("target_repo", "text", "agentic.task.target_repo_path"),
    _time("created_at"),
    Field("updated_at", "time"),
    Field("stages_executed", "records", choices=("stage",), aliases=("stage", "stages")),
    *_under("task", total_duration_ms="number", total_retries="int", decision_trail="list"),
    Field(
        "final_outcome",
        "word",
        "agentic.task.final_outcome",
        choices=("success", "failed", "dead_letter", "cancelled"),
    ),
    *_FEEDBACK,
    _NOTES,
)

_DECISION = (
    _TASK,
    Field("decision_type", "word", "agentic.decision.type", True, _DECISIONS),
    Field("decision", "text", "agentic.decision.text", True),
    Field("decision_id", "text", "agentic.decision.id"),
    Field(
        "alternatives_considered",
        "list",
        "agentic.decision.alternatives",
        aliases=("alternatives",),
    ),
    *_under(
        "decision",
        rationale="text",
        agent="text",
        context_summary="text",
        instance_count="int",
        partition_basis="text",
        disjoint_groups="list",
    ),
    Field("strategy", "text", "agentic.strategy.name"),
    *_under("strategy", pattern_id="text", succeeded="boolean", attempts="int"),
    _time("created_at"),
    _TRACE,
    _STAGE,
    _DISPATCH,
    _NOTES,
)

_BRAIN = (
    _TRACE._replace(required=True),
    _TASK,
    Field("event_type", "word", "agentic.memory.operation", True, BRAIN_EVENTS),
    Field("ladder_depth", "word", "agentic.memory.ladder_depth", True, ("L0", "L1", "L2", "L3")),
    _time("ts"),
    _DISPATCH,
    Field("slug", "text", "agentic.memory.slug"),
    _WORKSPACE,
    _NOTES,
)

_DELEGATION = (
    _TASK,
    _TRACE,
    _DISPATCH,
    _time("ts_utc"),
    Field("coordinator_agent", "text", "agentic.delegation.coordinator", aliases=("coordinator",)),
    Field("delegation_count", "int", "agentic.delegation.count"),
    Field(
        "floor_met", "boolean", "agentic.delegation.floor_met", aliases=("delegation_floor_met",)
    ),
    Field("effective_delegation_tree_size", "int", "agentic.delegation.tree_size"),
    Field(
        "parallelism",
        "word",
        "agentic.delegation.parallelism",
        choices=("swarm", "serial", "partial"),
    ),
    *_under(
        "delegation",
        swarm_override_reason="text",
        multitask_override_reason="text",
        plan_path="text",
        inline_work_detected="boolean",
        brain_writes_count="int",
        parallel_vs_serial_ratio="number",
    ),
    *_inside(
        "below_floor_justification",
        Field(
            "reason",
            "text",
            "agentic.delegation.below_floor.reason",
            aliases=("below_floor_justification",),
        ),
        Field("floor", "int", "agentic.delegation.floor", aliases=("floor",)),
        *_under(
            "delegation.below_floor",
            dispatched_count="int",
            attempted_decomposition="text",
            scope="text",
        ),
    ),
    _NOTES,
)

_ORCHESTRATION = (_TASK, _TRACE, _time("ts"), _PARENT, _TARGET, _LEVEL, _PARALLELISM, _NOTES)

KINDS: dict[str, tuple[Field, ...]] = {
    "subagent": _SUBAGENT + FRONT_MATTER,
    "metric": _METRIC + FRONT_MATTER,
    "decision": _DECISION + FRONT_MATTER,
    "brain": _BRAIN,
    "delegation": _DELEGATION,
    "violation": _DELEGATION,
    "orchestration": _ORCHESTRATION + _INSTANCE,
    "stage": _STAGE_ITEM,
    "strategy": _STRATEGY,
}
