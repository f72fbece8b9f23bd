"""Factory runs, skill logs, contracts and rubrics"""

from otel_bridge.attributes.declare import Attribute as A
from otel_bridge.attributes.declare import EventName as E

# Roots of these sources have an agentic.task.type of factory_run, skill_run, skill_flag, sprint,
# evaluation, runtime_log or hooks. A hook firing that no transcript holds, and a runtime log line,
# is an event on a short span of its own, as a span that was sent can take no more events.

# fmt: off
ATTRIBUTES: tuple[A, ...] = (
    A("agentic.skills.loaded", "string[]", "The skills that a factory agent was given"),
    A("agentic.verdict", "string", "A reviewer's finding, such as pass, fail, accept, revise or block"),
    A("agentic.factory.run_id", "string", "The factory's id for a run"),
    A("agentic.factory.feature", "string", "What the run set out to build", "audit"),
    A("agentic.factory.phase", "string", "The phase that an agent ran in"),
    A("agentic.factory.retry_count", "int", "The retries that the database gives for an agent's run"),
    A("agentic.factory.logged_cost_usd", "double", "Cost as the database gives it; in no total"),
    A("agentic.factory.artifacts_produced", "string[]", "Files that an agent wrote", "full"),
    A("agentic.factory.artifacts_consumed", "string[]", "Files that an agent read", "full"),
    A("agentic.gate.action", "string", "On a gate's check: approved, rejected or skipped"),
    A("agentic.gate.comment", "string", "What the person at the gate said", "audit"),
    A("agentic.gate.wait_ms", "int", "How long the run waited at the gate"),
    A("agentic.gate.status", "string", "The gate's state when an agent ran"),
    A("agentic.gate.config", "string[]", "Each gate of a run with its mode, as plan=review"),
    A("agentic.skill.outcome", "string", "On a skill_run: success, partial or failure, as logged"),
    A("agentic.skill.format", "string", "The format that the skill produced"),
    A("agentic.skill.first_attempt_pass", "boolean", "The first draft passed; absent when not logged"),
    A("agentic.skill.revision_rounds", "int", "Revisions before the draft passed"),
    A("agentic.skill.retention_rate", "double", "The share of earlier feedback that was applied, 0 to 1"),
    A("agentic.skill.task", "string", "What the skill was asked to do", "audit"),
    A("agentic.skill.result", "string", "What came of it", "audit"),
    A("agentic.skill.signals", "string[]", "Quality signals that have no attribute of their own", "audit"),
    A("agentic.skill.decontamination_triggers", "string[]", "The stock patterns found in the draft", "audit"),
    A("agentic.skill.expert", "string", "The expert library that was loaded", "audit"),
    A("agentic.skill.expert_relevant", "boolean", "That library suited the task"),
    A("agentic.skill.drift", "string[]", "Signs that the skill needs updating", "audit"),
    A("agentic.skill.drift_count", "int", "How many such signs there are"),
    A("agentic.skill.version", "string", "The version that an amendment brought in"),
    A("agentic.flag.kind", "string", "issue, or amendment for a change that is being monitored"),
    A("agentic.flag.text", "string", "What was flagged", "audit"),
    A("agentic.contract.title", "string", "The name of the sprint or of what was evaluated", "audit"),
    A("agentic.contract.goal", "string", "The sprint's goal or feature", "audit"),
    A("agentic.contract.scope", "string[]", "What is in scope", "audit"),
    A("agentic.contract.standards", "string[]", "The verification standards or acceptance criteria", "audit"),
    A("agentic.contract.exclusions", "string[]", "What is out of scope", "audit"),
    A("agentic.contract.roles", "string[]", "Who does what", "audit"),
    A("agentic.sprint.note", "string", "A phase's outcome, in the sprint log's words", "audit"),
    A("agentic.check.description", "string", "The verification step, in the contract's words", "audit"),
    A("agentic.evaluation.kind", "string", "criterion, overall, or revision for an overall score along the way"),
    A("agentic.evaluation.score.max", "double", "The top of the scale"),
    A("agentic.evaluation.evaluator", "string", "Who scored", "audit"),
    A("agentic.log.level", "string", "debug, info, warn or error"),
    A("agentic.log.component", "string", "The service or component that wrote the line"),
    A("agentic.log.action", "string", "What it was doing"),
    A("agentic.log.correlation_id", "string", "The request that the line belongs to"),
    A("agentic.log.duration_ms", "double", "The duration that the line gives"),
    A("agentic.log.message", "string", "The line's message", "audit"),
    A("agentic.log.data", "string", "The line's data, input and output, as JSON", "full"),
)

EVENTS: tuple[E, ...] = (
    E("agentic.flag", "A skill was flagged, or amended"),
    E("agentic.log", "A line of a harness's runtime log"),
)
# fmt: on
