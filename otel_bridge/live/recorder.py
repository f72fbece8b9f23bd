"""Traces from a running harness, in the shape that a replay gives them."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import ParamSpec, TypeVar

from opentelemetry import context, trace

from otel_bridge._version import __version__
from otel_bridge.analysis.prices import PriceList
from otel_bridge.audit.attributes import attributes_of
from otel_bridge.history.redaction import privacy_at
from otel_bridge.live.nested import NestedStep, child_variables, innermost, parent_context, scope
from otel_bridge.live.step import Step, harmless, valid
from otel_bridge.model import MILLISECOND, Attributes, Content, Node, Usage
from otel_bridge.otlp.conventions import (
    role_attributes,
    span_name,
    state_attributes,
    usage_attributes,
)
from otel_bridge.settings import resolve

P = ParamSpec("P")
T = TypeVar("T")


def _given(attributes: Mapping[str, str | float | Sequence[str] | None]) -> Attributes:
    return {
        name: value if isinstance(value, str | float) else list(map(str, value))
        for name, value in attributes.items()
        if value is not None and value != ()
    }


class Recorder:
    """Records tasks, stages, dispatches and checks as spans of the program's TracerProvider.

    Further keywords are the fields of the matching audit record. Once made, a recorder never
    raises: its own faults go to the "otel_bridge" logger.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, content: Content = "audit"
    ) -> None:
        """The provider defaults to the global one. `content` is as --content."""
        if content not in ("none", "audit", "full"):
            raise ValueError(f"content must be none, audit or full, not {content!r}")
        self._privacy = privacy_at(content)
        self._tracer: trace.Tracer = trace.NoOpTracer()
        with harmless():
            self._tracer = trace.get_tracer("otel-bridge", __version__, tracer_provider)

    @cached_property
    def _prices(self) -> PriceList:
        """With the config's [prices], as in a replay. Wrong settings leave the list prices."""
        with harmless():
            return PriceList(resolve({}, files_too=False).prices)
        return PriceList()

    def task(
        self,
        task_id: str,
        *,
        pipeline: str | None = None,
        agent: str | None = None,
        **fields: object,
    ) -> Step:
        """A whole piece of work, named after its pipeline or else the agent in charge."""
        fields |= {"pipeline": pipeline, "agent": agent}
        return NestedStep(self._tracer, self._privacy, "task", task_id, fields)

    def stage(self, stage_id: str, **fields: object) -> Step:
        """One phase of a task."""
        return NestedStep(self._tracer, self._privacy, "stage", stage_id, fields)

    def dispatch(self, agent: str, *, dispatch_id: str | None = None, **fields: object) -> Step:
        """One run of an agent. Using a dispatch id again in a task makes it the next attempt."""
        fields |= {"dispatch_id": dispatch_id}
        return NestedStep(self._tracer, self._privacy, "dispatch", agent, fields)

    def check(self, name: str, **fields: object) -> Step:
        """A verification step or gate."""
        return NestedStep(self._tracer, self._privacy, "check", name, fields)

    def _event(self, name: str, subject: str, attributes: Attributes) -> None:
        step, attributes = innermost(), self._privacy.attributes(attributes)
        span = step.span if step else trace.get_current_span()
        if span.is_recording():
            span.add_event(name, attributes)
            return
        # A span that has ended, or is in the parent process, takes no events, so they get one.
        with self.check(subject) as carrier:
            carrier.span.add_event(name, attributes)

    def decision(
        self,
        decision_type: str,
        decision: str,
        *,
        rationale: str | None = None,
        alternatives_considered: Sequence[str] | None = None,
        **fields: object,
    ) -> None:
        """Note a decision on the current step, and in its task's trail."""
        with harmless():
            around = scope()
            given = {name: around.get(name) for name in ("task_id", "agent")} | fields
            given |= {"decision_type": decision_type, "decision": decision, "rationale": rationale}
            values = valid("decision", given | {"alternatives_considered": alternatives_considered})
            if step := innermost():
                values["decision_id"] = step.join_trail(values.get("decision_id"))
            self._event("agentic.decision", "decision", attributes_of("decision", values))

    def usage(
        self,
        model: str,
        *,
        input_tokens: int,
        output_tokens: int,
        cache_read_tokens: int = 0,
        cache_creation_tokens: int = 0,
        duration_ms: float | None = None,
    ) -> None:
        """Record a model call that has just ended. `input_tokens` includes the cache's tokens.

        Leave this out where other instrumentation records the call, or it counts twice.
        """
        with harmless():
            end = time.time_ns()
            read, write = int(cache_read_tokens or 0), int(cache_creation_tokens or 0)
            usage = Usage(int(input_tokens) - read - write, read, write, int(output_tokens))
            if min(usage.uncached, read, write, usage.output) < 0:
                raise ValueError("input_tokens must include the cache, and no count be negative")
            step = innermost()
            # Jaeger puts a warning on a span that takes no time at all.
            start = end - max(round((duration_ms or 0) * MILLISECOND), 1000)
            start = max(start, step.started if step else 0)
            name = self._privacy.name(model)
            node = Node("model_call", "", name, start, end, usage=usage)
            node.estimated = duration_ms is None
            amounts: dict[str, float] = {"agentic.tokens.input": usage.input}
            amounts["agentic.tokens.output"] = usage.output
            span = self._tracer.start_span(
                span_name(node.role, name),
                parent_context(),
                trace.SpanKind.CLIENT,
                role_attributes(node.role, name),
                start_time=start,
            )
            # The config and the price list are left alone where nothing is recorded.
            with harmless():
                node.cost = self._prices.cost(model, usage, end) if span.is_recording() else None
            span.set_attributes(state_attributes(node))
            span.set_attributes(usage_attributes(node))
            span.end(end)
            if node.cost is not None:
                amounts["agentic.cost.total_usd"] = node.cost
            if step:
                step.count(amounts)

    def contract(
        self,
        title: str,
        *,
        goal: str | None = None,
        scope: Sequence[str] = (),
        standards: Sequence[str] = (),
        exclusions: Sequence[str] = (),
    ) -> None:
        """Put a sprint contract on the current task."""
        with harmless():
            lists = {"scope": scope, "standards": standards, "exclusions": exclusions}
            parts = {
                name: [part] if isinstance(part, str) else part for name, part in lists.items()
            }
            terms = {"title": title, "goal": goal} | parts
            step = innermost()
            if step is None:
                raise RuntimeError("a contract needs a task around it")
            step.top.add_attributes(_given({f"agentic.contract.{k}": v for k, v in terms.items()}))

    def score(
        self,
        criterion: str,
        value: float | None = None,
        *,
        out_of: float | None = None,
        label: str | None = None,
        explanation: str | None = None,
    ) -> None:
        """Note one score of a rubric on the current step: a number, a grade, or both."""
        with harmless():
            attributes = {
                "gen_ai.evaluation.name": criterion,
                "gen_ai.evaluation.score.value": None if value is None else float(value),
                "gen_ai.evaluation.score.label": label,
                "gen_ai.evaluation.explanation": explanation,
                "agentic.evaluation.score.max": None if out_of is None else float(out_of),
                "agentic.evaluation.kind": "criterion",
            }
            self._event("gen_ai.evaluation.result", criterion, _given(attributes))

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """Make a function run under the current step, in whichever thread calls it."""
        captured = context.get_current()

        @wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            token = context.attach(captured)
            try:
                return function(*args, **kwargs)
            finally:
                context.detach(token)

        return bound

    def child_env(self) -> dict[str, str]:
        """This process's environment with TRACEPARENT set, for a child to record under the step."""
        variables = dict(os.environ)
        with harmless():
            # This belongs to the inherited TRACEPARENT, which may be of another trace.
            variables.pop("TRACESTATE", None)
            variables |= child_variables()
        return variables
