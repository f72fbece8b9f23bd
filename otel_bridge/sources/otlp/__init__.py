"""OTLP JSON Lines that hold our own spans, whoever wrote the file."""

import re
from collections.abc import Iterator, Sequence

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source
from otel_bridge.sources.otlp.names import OTLP

OPENING = re.compile(rb'[\s\[\0]*+\{\s*"resource(?:Spans|Metrics|Logs)"\s*:')


def recognise(head: Head) -> Label | None:
    # With no keys each file is read alone, and the history joins the pieces of a trace.
    if OPENING.match(head.data):
        return Label((), confidence="certain")
    # The first line may be damaged, or cut off at its start.
    ours = b'"agentic.span.role"' in head.data and b'"startTimeUnixNano"' in head.data
    return Label((), confidence="weak") if ours else None


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.otlp.pieces import pieces
    from otel_bridge.sources.otlp.spans import spans

    for file in files:
        yield from pieces(spans(file, context.diagnostics), file.name, context.diagnostics)


SOURCE = Source(name=OTLP, usual_places=lambda *_: [], recognise=recognise, read=read)
