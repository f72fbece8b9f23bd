"""OTLP JSON Lines that hold our own spans, whoever wrote the file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.limits import quoted
from otel_bridge.model import Task
from otel_bridge.otlp.signals import SCOPE
from otel_bridge.readers.source import Context, Label, Source
from otel_bridge.sources.native.names import NO_TASKS
from otel_bridge.sources.otlp.names import OTLP

OPENING = re.compile(rb'[\s\[\0]*+\{\s*"resource(?:Spans|Metrics|Logs)"\s*:')


def recognise(head: Head) -> Label | None:
    # With no keys each file is read alone, and the history joins the pieces of a trace.
    if OPENING.match(head.data):
        return Label((), confidence="certain")
    # The first line may be damaged, or cut off at its start.
    ours = b'"agentic.span.role"' in head.data and b'"startTimeUnixNano"' in head.data
    return Label((), confidence="weak") if ours else None


def _other_program(file: LogFile) -> str | None:
    """The service that wrote the start of a file, unless that was otel-bridge."""
    from otel_bridge.otlp.files import batches, requests

    with suppress(ValueError, RecursionError):
        for _, signal, request in islice(requests(file, Diagnostics()), 1):
            for batch in batches(signal, request):
                if batch.scope_name != SCOPE and not batch.has(b'"agentic.span.role"'):
                    return quoted(batch.labels.get("service.name", "unknown_service"))
    return None


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.otlp.pieces import pieces
    from otel_bridge.sources.otlp.spans import spans

    for file in files:
        task = None
        for task in pieces(spans(file, context.diagnostics), file.name, context.diagnostics):
            yield task
        if task is None and (program := _other_program(file)):
            context.diagnostics.remark(
                f"{NO_TASKS} are from another program, {program}, and hold no agent's work."
            )


SOURCE = Source(name=OTLP, usual_places=lambda *_: [], recognise=recognise, read=read)
