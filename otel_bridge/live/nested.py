"""What a recorded step takes from those around it, also across processes, and gives back."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from otel_bridge.audit.schema import Values
from otel_bridge.audit.sessions import with_session
from otel_bridge.live.step import Step, current, harmless, valid
from otel_bridge.model import Attributes, Role
from otel_bridge.privacy.content import Privacy

# Not baggage, which instrumented HTTP clients would send to every server that the child calls.
_SCOPE_VARIABLE = "OTEL_BRIDGE_SCOPE"
_CARRIED = ("traceparent", "tracestate")
_OF_TASK = ("task_id", "trace_id", "parent_task_id", "pipeline", "workspace_root")
_NEXT_LEVEL = {"L1": "L2", "L2": "L3", "L3": "L4", "L4": "L4"}
_propagator = TraceContextTextMapPropagator()


def innermost() -> "NestedStep | None":
    step = current()
    return step if isinstance(step, NestedStep) else None


def scope() -> dict[str, str]:
    """The task, stage and agent that the caller works under."""
    if step := innermost():
        return step.scope
    with harmless():
        handed_down = json.loads(os.environ.get(_SCOPE_VARIABLE) or "{}")
        return {name: value for name, value in handed_down.items() if isinstance(value, str)}
    return {}


def parent_context() -> context.Context:
    """The program's current span, or else the one that started this process."""
    active = context.get_current()
    if trace.get_current_span(active).get_span_context().is_valid:
        return active
    carrier = {name: os.environ[name.upper()] for name in _CARRIED if name.upper() in os.environ}
    return _propagator.extract(carrier, active)


def child_variables() -> dict[str, str]:
    carrier: dict[str, str] = {}
    _propagator.inject(carrier, parent_context())
    found = {name.upper(): value for name, value in carrier.items()}
    return found | {_SCOPE_VARIABLE: json.dumps(scope())}


def _link(span: trace.Span, relation: str) -> trace.Link:
    return trace.Link(span.get_span_context(), {"agentic.link.relation": relation})


class NestedStep(Step):
    """The recorder's side of a step, kept off the public class."""

    def __init__(
        self,
        tracer: trace.Tracer,
        privacy: Privacy,
        role: Role,
        name: str,
        fields: Mapping[str, object],
    ) -> None:
        super().__init__(role, privacy)
        self._tracer, self._name, self._fields = tracer, name, fields
        self._parent: NestedStep | None = None
        # By dispatch id, the number and span of the latest attempt. Only the top step has any.
        self._attempts: dict[str, tuple[int, trace.Span]] = {}
        self.scope: dict[str, str] = {}

    def upward(self) -> Iterator["NestedStep"]:
        """This step and those around it, as far as its task."""
        step: NestedStep | None = self
        while step:
            yield step
            step = step._parent

    @property
    def top(self) -> "NestedStep":
        return list(self.upward())[-1]

    @property
    def started(self) -> int:
        return self._node.start

    def _open(self) -> None:
        node, around = self._node, innermost()
        node.name = str(self._name)
        if node.role == "task":
            self._open_task(around)
            return
        self._parent, self.scope = around, dict(scope())
        if task := self.scope.get("task_id"):
            node.attributes["agentic.task.id"] = task
        if node.role == "dispatch":
            self._open_dispatch()
            return
        self.set(**self._fields)
        if node.role == "stage":
            self.scope["stage_id"] = node.name
        self._start(self._tracer, parent_context(), [])

    def _open_task(self, around: "NestedStep | None") -> None:
        fields = dict(self._fields)
        agent, folder = fields.pop("agent", None), fields.pop("workspace_root", None)
        parent, links = parent_context(), []
        if around and "task_id" in around.scope:
            # As in a replay, a subtask has a trace of its own.
            parent = trace.set_span_in_context(trace.INVALID_SPAN)
            links = [_link(around.top.span, "subtask_of")]
            fields.setdefault("parent_task_id", around.scope["task_id"])
            fields.setdefault("trace_id", around.scope.get("trace_id"))
        self.set(task_id=self._name, **fields)
        self.scope = {name: self._values[name] for name in _OF_TASK if name in self._values}
        self._node.name = self._values.get("pipeline") or str(agent or "unknown")
        self._node.attributes["otel_bridge.source"] = "recorder"
        if agent:
            self.scope["agent"] = str(agent)
        if folder:
            self.scope["workspace_root"] = self._node.attributes["agentic.project.path"] = str(
                folder
            )
        self._start(self._tracer, parent, links)

    def _open_dispatch(self) -> None:
        around, top = self.scope, self.top
        inherited: Values = {name: around.get(name) for name in (*_OF_TASK, "stage_id")}
        inherited["parent_agent"] = around.get("agent")
        inherited["dispatch_level"] = _NEXT_LEVEL.get(around.get("dispatch_level", ""), "L2")
        inherited["dispatch_id"] = secrets.token_hex(4)
        given = with_session(valid("subagent", self._fields))
        self._values = values = valid("subagent", inherited) | given
        name = values["dispatch_id"]
        number, previous = top._attempts.get(name, (0, None))
        number = values.setdefault("attempt", number + 1)
        values.setdefault("agent_run_id", f"{name}-r{number}")
        values["target_agent"] = around["agent"] = self._node.name
        around["dispatch_level"] = values["dispatch_level"]
        links = [_link(previous, "retry_of")] if previous and number > 1 else []
        self._start(self._tracer, parent_context(), links)
        if self._fields.get("dispatch_id") is not None:
            top._attempts[name] = number, self.span

    def add_attributes(self, attributes: Attributes) -> None:
        with self._lock:
            self._node.attributes |= attributes

    def count(self, amounts: Mapping[str, float]) -> None:
        """Add a model call's tokens and cost to the totals of the steps that it ran under."""
        for step in self.upward():
            if step._node.role != "check":
                with step._lock:
                    totals: Values = step._node.attributes
                    for name, amount in amounts.items():
                        totals[name] = round(totals.get(name, 0) + amount, 8)

    def join_trail(self, name: str | None) -> str:
        """Add a decision to the task's trail, and return its id."""
        top = self.top
        if top._node.role != "task":
            # The trail is in another process, so its next number is not known.
            return name or f"dec-{secrets.token_hex(4)}"
        with top._lock:
            trail = top._values.setdefault("decision_trail", [])
            trail.append(name or f"dec-{len(trail) + 1:03}")
            return str(trail[-1])
