"""OTLP files that hold an agent's own export, or that another program wrote."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from otel_bridge.inputs.files import LogFile, open_utf8
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source
from otel_bridge.sources import otlp
from otel_bridge.sources.native.names import NATIVE

_MARKS = (
    *(b'"claude_code.', b'"com.anthropic.claude_code', b'"codex.', b'"codex_'),
    *(b'"gemini_cli.', b'"qwen-code.', b'"github-copilot"', b'"github.copilot'),
)
_OURS = (b'"agentic.span.role"', b'"otel-bridge"')
_SESSION = re.compile(
    rb'(?:session|conversation)\.id"\s*,\s*"value"\s*:\s*\{\s*"stringValue"\s*:\s*"([^"]{1,200})"'
)
_LATER_LINE = re.compile(rb'\n\{"resource(?:Spans|Metrics|Logs)":')
_BLOCK, _OVERLAP = 2**20, 2**10


def _blocks(file: LogFile) -> Iterator[bytes]:
    block = b""
    # What comes before the cut in a compressed file is still of use, and reading reports it.
    with open_utf8(file.path) as stream, suppress(EOFError):
        while more := stream.read1(_BLOCK):
            yield (block := block[-_OVERLAP:] + more)


def sessions_in(file: LogFile) -> set[str]:
    """By a search, which is many times quicker than decoding the file."""
    found = {session for block in _blocks(file) for session in _SESSION.findall(block)}
    return {session.decode(errors="replace") for session in found}


def recognise(head: Head) -> Label | None:
    """An archive mixes its senders, so all of the file is searched, and not just its opening."""
    # The first line may be damaged, or cut off at its start.
    if not (otlp.OPENING.match(head.data) or _LATER_LINE.search(head.data) or otlp.recognise(head)):
        return None
    ours = False
    for block in _blocks(head.file):
        if any(mark in block for mark in _MARKS):
            # One call may be told in several files: by an event and a span, or across a rotation.
            return Label(tuple(sorted(sessions_in(head.file))), confidence="certain")
        ours = ours or any(mark in block for mark in _OURS)
    # Reading another program's file tells which that was. A log may quote a line of OTLP.
    foreign = otlp.OPENING.match(head.data) and b'"scope' in head.data and not ours
    return Label((), confidence="certain") if foreign else None


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.native import reading

    return reading.read(files, context)


SOURCE = Source(
    name=NATIVE, usual_places=lambda *_: [], recognise=recognise, read=read, tracks_files=True
)
