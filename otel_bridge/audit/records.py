"""The audit records. The reader, the writer, its options and the JSON Schemas all come from here.

A field becomes the attribute of its own name under its class's `prefix`, unless it is `SentAs`
another.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ConfigDict

from otel_bridge.audit.kinds import BrainEvent
from otel_bridge.audit.types import Boolean, Count, Number, Text, Texts, Time, Word


class SentAs(NamedTuple):
    attribute: str | None


class Also(NamedTuple):
    """Other names under which a field is found, with spaces between. The first is preferred."""

    names: str


# These must come with a rationale and the alternatives.
OrchestrationDecision: TypeAlias = Literal[
    "dispatch", "specialist_escalation", "folder_resolution", "fallback", "cleanup_audit",
    "intra_role_fanout", "loop_partial",
]  # fmt: skip
_Decision: TypeAlias = Literal[
    "routing", "strategy", "escalation", "override", OrchestrationDecision
]
_Step: TypeAlias = Literal[
    "dispatch", "started", "heartbeat", "completed", "failed", "timeout", "retry", "fallback",
    "protocol_malformed", "protocol_secret_redaction", "timeout_or_retry",
    "protocol_malformed_or_secret_redaction",
]  # fmt: skip

_TaskId: TypeAlias = Annotated[Text, SentAs("agentic.task.id")]
_TraceId: TypeAlias = Annotated[Text, SentAs("agentic.task.trace_id")]
_ParentTask: TypeAlias = Annotated[Text, SentAs("agentic.task.parent_id")]
_Pipeline: TypeAlias = Annotated[Text, SentAs("agentic.task.pipeline")]
_StageId: TypeAlias = Annotated[Text, SentAs("agentic.stage.id")]
_DispatchId: TypeAlias = Annotated[Text, SentAs("agentic.dispatch.id")]
_Level: TypeAlias = Annotated[
    Literal["L1", "L2", "L3", "L4"], Word(), SentAs("agentic.dispatch.level")
]
_StrategyName: TypeAlias = Annotated[Text, SentAs("agentic.strategy.name")]
_Notes: TypeAlias = Annotated[Text, SentAs("agentic.record.notes")]
_Stamp: TypeAlias = Annotated[Time, Also("created_at ts ts_utc timestamp time date")]


class Record(BaseModel):
    # A call of `log` needs one kind of record, and building the others would slow it.
    model_config = ConfigDict(defer_build=True)
    prefix: ClassVar[str]
    # As a field of another record, its own fields are also found outside it.
    bare: ClassVar[bool] = False


class FrontMatter(Record):
    prefix = "agentic.record"
    category: Annotated[Text, SentAs(None)] | None = None
    entity_name: Text | None = None
    namespace: Text | None = None
    status: Text | None = None
    tags: Texts | None = None


class TokenEstimate(Record):
    prefix = "agentic.token_estimate"
    input: Count | None = None
    output: Count | None = None


class _Instance(Record):
    prefix = "agentic.dispatch"
    folder_root: Text | None = None
    instance_id: Text | None = None
    partition_basis: Text | None = None
    retry_target: Text | None = None
    escalation_trigger: Text | None = None
    iteration_n: Annotated[Count, SentAs("agentic.dispatch.iteration")] | None = None


class _Subagent(Record):
    prefix = "agentic.dispatch"
    trace_id: _TraceId
    task_id: _TaskId
    dispatch_id: _DispatchId
    agent_run_id: Annotated[Text, SentAs("gen_ai.agent.id")]
    parent_agent: Text
    target_agent: Text
    dispatch_level: _Level
    pipeline: _Pipeline
    stage_id: _StageId
    workspace_root: Text
    event_type: Annotated[_Step, Word()]
    event_outcome: Annotated[Literal["success", "failed", "blocked", "degraded"], Word()]
    attempt: Count
    created_at: _Stamp | None = None
    parent_task_id: _ParentTask | None = None
    parent_dispatch_id: Annotated[Text, SentAs("agentic.dispatch.parent_id")] | None = None
    duration_ms: Number | None = None
    artifact_ref: Text | None = None
    token_estimate: TokenEstimate | None = None
    parallelism_decision: Text | None = None
    error_code: Annotated[Text, SentAs("agentic.error.code")] | None = None
    error_summary: Annotated[Text, SentAs("agentic.error.summary")] | None = None
    # A dispatch's rows may name several sessions, of which `sessions` picks one.
    session_id: Annotated[Text, SentAs(None)] | None = None
    transcript_path: Annotated[Text, SentAs(None)] | None = None
    notes: _Notes | None = None


# A record is written in the order of its fields, and those of the last base come first.
class Subagent(FrontMatter, _Instance, _Subagent):
    pass


class Stage(Record):
    prefix = "agentic.stage"
    stage_id: _StageId
    started_at: Time | None = None
    completed_at: Annotated[Time, Also("ended_at finished_at")] | None = None
    outcome: Annotated[Literal["success", "failed", "skipped", "timeout"], Word()] | None = None
    agent: Text | None = None
    duration_ms: Number | None = None
    retry_count: Count | None = None
    validation_passed: Boolean | None = None
    validation_catches: Texts | None = None
    feedback_items_produced: Count | None = None
    feedback_loop_triggered: Boolean | None = None
    token_estimate: TokenEstimate | None = None


class Strategy(Record):
    prefix = "agentic.strategy"
    strategy: _StrategyName
    uses: Count | None = None
    success_rate: Number | None = None
    avg_attempts: Number | None = None


class _Strategies(Record):
    per_strategy: list[Strategy] | None = None


class _FeedbackLoops(Record):
    prefix = "agentic.feedback"
    pre_validation_runs: Count | None = None
    pre_validation_catches: (
        Annotated[Count, SentAs("agentic.feedback.pre_validation_catch_count")] | None
    ) = None
    cross_stage_iterations: (
        Annotated[Count, SentAs("agentic.feedback.cross_stage_feedback_iterations")] | None
    ) = None
    regression_checks: Annotated[Count, SentAs("agentic.feedback.regression_checks_run")] | None = (
        None
    )
    regressions_found: Annotated[Count, SentAs("agentic.feedback.regressions_detected")] | None = (
        None
    )


class _FeedbackLoopMetrics(Record):
    prefix = "agentic.feedback"
    bare = True
    pre_validation_runs: Count | None = None
    pre_validation_pass_rate: Number | None = None
    pre_validation_catches: Texts | None = None
    self_critique_runs: Count | None = None
    self_critique_catch_rate: Number | None = None
    self_critique_categories: Texts | None = None
    cross_stage_feedback_iterations: Count | None = None
    cross_stage_feedback_resolutions: Count | None = None
    cross_stage_escalations: Count | None = None
    regression_checks_run: Count | None = None
    regression_checks_skipped: Count | None = None
    regressions_detected: Count | None = None
    regressions_auto_fixed: Count | None = None
    strategy_effectiveness: _Strategies | None = None


class _Metric(Record):
    prefix = "agentic.task"
    task_id: _TaskId
    trace_id: _TraceId | None = None
    parent_task_id: _ParentTask | None = None
    task_type: Annotated[Text, SentAs("agentic.task.type")] | None = None
    pipeline: _Pipeline | None = None
    target_repo: Annotated[Text, SentAs("agentic.task.target_repo_path")] | None = None
    created_at: _Stamp | None = None
    updated_at: Time | None = None
    stages_executed: Annotated[list[Stage], Also("stage stages")] | None = None
    total_duration_ms: Number | None = None
    total_retries: Count | None = None
    decision_trail: Texts | None = None
    final_outcome: (
        Annotated[Literal["success", "failed", "dead_letter", "cancelled"], Word()] | None
    ) = None
    feedback_loops: _FeedbackLoops | None = None
    feedback_loop_metrics: _FeedbackLoopMetrics | None = None
    notes: _Notes | None = None


class Metric(FrontMatter, _Metric):
    pass


class _DecisionRecord(Record):
    prefix = "agentic.decision"
    task_id: _TaskId
    decision_type: Annotated[_Decision, Word(), SentAs("agentic.decision.type")]
    decision: Annotated[Text, SentAs("agentic.decision.text")]
    decision_id: Annotated[Text, SentAs("agentic.decision.id")] | None = None
    alternatives_considered: (
        Annotated[Texts, SentAs("agentic.decision.alternatives"), Also("alternatives")] | None
    ) = None
    rationale: Text | None = None
    agent: Text | None = None
    context_summary: Text | None = None
    instance_count: Count | None = None
    partition_basis: Text | None = None
    disjoint_groups: Texts | None = None
    strategy: _StrategyName | None = None
    pattern_id: Annotated[Text, SentAs("agentic.strategy.pattern_id")] | None = None
    succeeded: Annotated[Boolean, SentAs("agentic.strategy.succeeded")] | None = None
    attempts: Annotated[Count, SentAs("agentic.strategy.attempts")] | None = None
    created_at: _Stamp | None = None
    trace_id: _TraceId | None = None
    stage_id: _StageId | None = None
    dispatch_id: _DispatchId | None = None
    notes: _Notes | None = None


class Decision(FrontMatter, _DecisionRecord):
    pass


class Brain(Record):
    prefix = "agentic.memory"
    trace_id: _TraceId
    task_id: _TaskId
    event_type: Annotated[BrainEvent, Word(), SentAs("agentic.memory.operation")]
    ladder_depth: Annotated[Literal["L0", "L1", "L2", "L3"], Word()]
    ts: _Stamp | None = None
    dispatch_id: _DispatchId | None = None
    slug: Text | None = None
    workspace_root: Annotated[Text, SentAs("agentic.dispatch.workspace_root")] | None = None
    notes: _Notes | None = None


class _BelowFloor(Record):
    prefix = "agentic.delegation.below_floor"
    reason: Annotated[Text, Also("below_floor_justification")] | None = None
    floor: Annotated[Count, SentAs("agentic.delegation.floor"), Also("floor")] | None = None
    dispatched_count: Count | None = None
    attempted_decomposition: Text | None = None
    scope: Text | None = None


class Delegation(Record):
    prefix = "agentic.delegation"
    task_id: _TaskId
    trace_id: _TraceId | None = None
    dispatch_id: _DispatchId | None = None
    ts_utc: _Stamp | None = None
    coordinator_agent: (
        Annotated[Text, SentAs("agentic.delegation.coordinator"), Also("coordinator")] | None
    ) = None
    delegation_count: Annotated[Count, SentAs("agentic.delegation.count")] | None = None
    floor_met: Annotated[Boolean, Also("delegation_floor_met")] | None = None
    effective_delegation_tree_size: (
        Annotated[Count, SentAs("agentic.delegation.tree_size")] | None
    ) = None
    parallelism: Annotated[Literal["swarm", "serial", "partial"], Word()] | None = None
    swarm_override_reason: Text | None = None
    multitask_override_reason: Text | None = None
    plan_path: Text | None = None
    inline_work_detected: Boolean | None = None
    brain_writes_count: Count | None = None
    parallel_vs_serial_ratio: Number | None = None
    below_floor_justification: _BelowFloor | None = None
    notes: _Notes | None = None


class _Orchestration(Record):
    prefix = "agentic.dispatch"
    task_id: _TaskId
    trace_id: _TraceId | None = None
    ts: _Stamp | None = None
    parent_agent: Text | None = None
    target_agent: Text | None = None
    dispatch_level: _Level | None = None
    parallelism_decision: Text | None = None
    notes: _Notes | None = None


class Orchestration(_Instance, _Orchestration):
    pass


MODELS: dict[str, type[Record]] = {
    model.__name__.lower(): model
    for model in (Subagent, Metric, Decision, Brain, Delegation, Orchestration, Stage, Strategy)
} | {"violation": Delegation}
