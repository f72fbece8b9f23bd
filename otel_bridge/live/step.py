"""One recorded piece of work: the life of its span."""

import logging
import threading
import time
from asyncio import CancelledError
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

from msgspec.structs import replace
from opentelemetry import context, trace

from otel_bridge.audit.attributes import attributes_of, error_class
from otel_bridge.audit.schema import EXTRA, STRATEGIES, Values
from otel_bridge.audit.sessions import session_attributes
from otel_bridge.audit.validation import MISSING, schema
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import MILLISECOND, Attributes, Node, Role, repositories
from otel_bridge.otlp.conventions import full_name, role_attributes, state_attributes
from otel_bridge.privacy.content import Privacy, project_name

CURRENT = context.create_key("otel_bridge.step")
# The audit record whose fields a step takes, and its fields for outcome and duration.
_RECORDS = {
    "task": ("metric", "final_outcome", "total_duration_ms"),
    "stage": ("stage", "outcome", "duration_ms"),
    "dispatch": ("subagent", "event_outcome", "duration_ms"),
    "check": ("stage", "outcome", "duration_ms"),
}
_FAILURES = ("failed", "dead_letter", "timeout", "blocked")
_logger = logging.getLogger("otel_bridge")


@contextmanager
def harmless() -> Iterator[None]:
    """A fault in telemetry is logged, and the program goes on."""
    try:
        yield
    except Exception:
        _logger.warning("Something could not be recorded", exc_info=True)


def valid(kind: str, fields: Mapping[str, object]) -> Values:
    """The fields that fit an audit record's schema. The others are logged, and kept as extras."""
    values, faults = schema(kind).parse(fields, Diagnostics())
    for fault in faults:
        if fault.cause != MISSING:
            _logger.warning("Recording a %s: %s", kind, fault)
    return values


def current() -> "Step | None":
    step = context.get_value(CURRENT)
    return step if isinstance(step, Step) else None


class Step:
    """A task, stage, dispatch or check while it runs. A Recorder makes it; use it in `with`."""

    def __init__(self, role: Role, privacy: Privacy) -> None:
        #: The OpenTelemetry span, for attributes of your own.
        self.span: trace.Span = trace.INVALID_SPAN
        self._node = Node(role, "", "", 0, 0)
        self._privacy = privacy
        self._values: Values = {}
        self._lock = threading.Lock()
        self._token: Any = None

    def set(self, **fields: object) -> None:
        """Add audit fields that are known only now, such as token_estimate or an outcome."""
        with harmless():
            values = valid(_RECORDS[self._node.role][0], fields)
            with self._lock:
                extra = self._values.get(EXTRA, {}) | values.get(EXTRA, {})
                self._values |= values | {EXTRA: extra}

    def fail(self, code: str = "failed", summary: str | None = None) -> None:
        """Mark the step as failed without raising. `code` is a short class such as "timeout"."""
        with harmless():
            self._node.outcome, self._node.error_type = "failed", error_class(code) or "failed"
            if code != "failed":
                self._node.attributes["agentic.error.code"] = str(code)
            if summary:
                self._node.attributes["agentic.error.summary"] = str(summary)

    def __enter__(self) -> Self:
        with harmless():
            self._open()
            active = context.set_value(CURRENT, self, trace.set_span_in_context(self.span))
            self._token = context.attach(active)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        end = time.time_ns()
        with harmless():
            if self._token is not None:
                context.detach(self._token)
        with harmless():
            self._note(error)
        with harmless():
            self._describe(end)
        with harmless():
            self.span.end(end)

    def _open(self) -> None:
        """Start the span. Where it goes is for the subclass to say."""

    def _start(
        self, tracer: trace.Tracer, parent: context.Context | None, links: list[trace.Link]
    ) -> None:
        node = self._node
        node.name, node.start = self._privacy.name(node.name), time.time_ns()
        workflow = "pipeline" in self._values
        attributes = self._attributes() | role_attributes(node.role, node.name, workflow)
        attributes = self._privacy.attributes(attributes)
        self.span = tracer.start_span(
            full_name(replace(node, attributes=attributes), workflow),
            parent,
            attributes=attributes,
            links=links,
            start_time=node.start,
        )

    def _note(self, error: BaseException | None) -> None:
        node = self._node
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return
        if isinstance(error, KeyboardInterrupt | CancelledError | GeneratorExit):
            node.outcome = "cancelled" if node.outcome == "success" else node.outcome
            return
        if node.outcome != "failed":
            self.fail("timeout" if isinstance(error, TimeoutError) else type(error).__name__)
        # An exception's text can hold anything, so it is content, unlike an error summary.
        node.attributes["agentic.error.message"] = str(error)

    def _conclude(self, end: int) -> None:
        """Bring the node's outcome and the audit record's fields into line."""
        node, values = self._node, self._values
        _, outcome_field, duration_field = _RECORDS[node.role]
        said = values.get(outcome_field, "")
        event = values.get("event_type")
        if node.outcome == "success" and (said in _FAILURES or event in ("failed", "timeout")):
            node.outcome = "failed"
            cause = "timeout" if event == "timeout" else said if said in _FAILURES else "failed"
            node.error_type = error_class(values.get("error_code", "")) or cause
        elif node.outcome == "success" and said in ("skipped", "cancelled"):
            node.outcome = said
        values.setdefault(duration_field, (end - node.start) / MILLISECOND)
        timeout = node.error_type == "timeout"
        if node.outcome == "failed":
            word = "timeout" if timeout and node.role == "stage" else "failed"
            values[outcome_field] = said if said in _FAILURES else word
        elif node.outcome == "success" or node.role == "task":
            values.setdefault(outcome_field, node.outcome)
        if node.role == "dispatch" and node.outcome != "cancelled":
            failure = "timeout" if timeout else "failed"
            values.setdefault("event_type", failure if node.outcome == "failed" else "completed")

    def _attributes(self) -> Attributes:
        node, values = self._node, self._values
        if node.role == "check":
            values = {EXTRA: values.get(EXTRA, {})}
        found = attributes_of(_RECORDS[node.role][0], values) | node.attributes
        found |= session_attributes(values)
        folder = found.get("agentic.project.path") or values.get("target_repo")
        if node.role == "task" and isinstance(folder, str):
            found |= {"agentic.project": project_name(folder), "agentic.project.path": folder}
            repositories.describe(found, folder)
        return found

    def _describe(self, end: int) -> None:
        node = self._node
        with self._lock:
            self._conclude(end)
            found = self._privacy.attributes(self._attributes() | state_attributes(node))
        self.span.set_attributes(found)
        for strategy in self._values.get(STRATEGIES, ()):
            attributes = self._privacy.attributes(attributes_of("strategy", strategy))
            self.span.add_event("agentic.strategy", attributes, end)
        if node.outcome == "failed":
            summary = found.get("agentic.error.summary")
            self.span.set_status(trace.StatusCode.ERROR, str(summary) if summary else None)
