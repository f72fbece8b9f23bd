"""The checks. Each raises ConformanceError, or returns False if it found nothing to try."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from otel_bridge import sources
from otel_bridge.conformance.trial import PATIENT, Line, Sent, Span, Trial, grows, joined, require
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.sources import declared, declared_event

T = TypeVar("T")

_OTHERS = Path(__file__).with_name("others")
_TYPES = {"string": str, "int": int, "double": float, "boolean": bool, "string[]": list}
_CALLS, _CALL_ID = ("model_call", "tool_call"), "gen_ai.tool.call.id"
_WRONG_VALUES: tuple[Any, ...] = (None, "?", -1.5, [None], {"?": []})
# No name of a tool, model or branch is this many words in a row.
_PROSE = re.compile(r"(?:[^\W\d_]+,? ){4}[^\W\d_]+")


def _spread(items: Sequence[T], most: int) -> list[T]:
    size = min(most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * size)] for index in range(size)]


def _same(whole: Sent, got: Sent, when: str, *fields: str) -> None:
    """Require the same spans, equal in these fields or else in all, and the same tokens."""
    for key, span in whole.spans.items():
        require(key in got.spans, f"{when}, the span {span.name!r} is missing or has another id")
        for field in fields or Span._fields:
            before, after = getattr(span, field), getattr(got.spans[key], field)
            if isinstance(before, dict) and before != after:
                field = min(k for k in before | after if before.get(k) != after.get(k))
                before, after = before.get(field), after.get(field)
            require(before == after, f"{when}, {span.name!r} has {field} {after!r}, not {before!r}")
    for key, span in got.spans.items():
        require(key in whole.spans, f"{when}, there is a further span, {span.name!r}")
    _same_tokens(whole, got, when)


def _same_tokens(whole: Sent, got: Sent, when: str) -> None:
    for name in whole.tokens | got.tokens:
        before, after = whole.tokens[name], got.tokens[name]
        require(before == after, f"{when}, {name} adds up to {after}, not {before}")


def reading(trial: Trial) -> None:
    """The sample is read without complaint, and all that comes out is declared."""
    whole = trial.whole
    require(not whole.summary.problems, f"the sample has faults: {whole.summary.problems[:3]}")
    read_by = {span.attributes.get("otel_bridge.source") for span in whole.spans.values()}
    require(trial.source in read_by, f"the sample was read by {read_by - {None}}")
    for span in whole.spans.values():
        counts = any(name.startswith("gen_ai.usage.") for name in span.attributes)
        require(span.role == "model_call" or not counts, f"{span.name!r} is no model call")
        for event, _ in span.events:
            require(declared_event(event), f"the event {event} is not declared")
        for attributes in (span.attributes, *(own for _, own in span.events)):
            for name, value in attributes.items():
                row = declared(name)
                require(row, f"the attribute {name} is not declared")
                right = row and type(value) is _TYPES.get(row.type, type(value))
                require(right, f"the attribute {name} is not of its declared type")


def _in_pieces(trial: Trial, settle: float) -> Sent:
    machine, lines = trial.machine(), list(trial.lines)
    cuts = [0, *_spread([at for at, line in enumerate(lines) if at and grows(*line)], 12)]
    for number, (start, end) in enumerate(pairwise(cuts)):
        piece, (file, data) = lines[start:end], lines[end]
        if number % 3 == 2:
            piece.append(Line(file, data[: len(data) // 2]))
            lines[end] = Line(file, data[len(data) // 2 :])
        machine.append(joined(piece)).replay(settle)
    return machine.append(joined(lines[cuts[-1] :])).replay()


def growth(trial: Trial) -> bool:
    """Replaying a log as it is written, even in the middle of a line, ends as one replay does."""
    # Records that close a task may follow it by a moment, so times are not compared.
    got = _in_pieces(trial, PATIENT)
    _same(trial.whole, got, "read in pieces", "trace", "parent", "name", "outcome")
    _same_tokens(trial.whole, _in_pieces(trial, 0), "sent in pieces without waiting")
    return any(grows(*line) for line in trial.lines)


def copies(trial: Trial) -> None:
    """Ids come from the records, so a log that is moved or copied counts once."""
    moved = {"moved" / file: data for file, data in trial.files.items()}
    machine = trial.machine().append(moved)
    _same(trial.whole, machine.replay(), "in another folder")
    _same(trial.whole, machine.append(trial.files).replay(), "with a copy added later")
    _same(trial.whole, trial.replay({**moved, **trial.files}), "beside a copy")


def order(trial: Trial) -> bool:
    """Each call counts once, whichever of the files arrives first."""
    for files in (list(trial.files), list(trial.files)[::-1]):
        machine = trial.machine()
        for file in files:
            machine.append({file: trial.files[file]}).replay(PATIENT)
        got, when = machine.replay(), f"with {files[0].name} first"
        _same_tokens(trial.whole, got, when)
        for role in _CALLS:
            counts = [sum(s.role == role for s in x.spans.values()) for x in (got, trial.whole)]
            require(
                counts[0] == counts[1], f"{when}, {counts[0]} spans are {role}s, not {counts[1]}"
            )
    return len(trial.files) > 1


def _with_wrong_values(value: Any, depth: int = 3) -> Iterator[Any]:
    """Copies of a record, each with one value of the wrong kind."""
    slots = value if isinstance(value, dict) else range(len(value[:2]))
    for slot in slots:
        inner = value[slot]
        deeper = (
            _with_wrong_values(inner, depth - 1) if depth and type(inner) in (dict, list) else ()
        )
        for wrong in (*_WRONG_VALUES, *deeper):
            copy = value.copy()
            copy[slot] = wrong
            yield copy


def _half(line: Line) -> Line:
    return Line(line.file, line.data[: len(line.data) // 2].rstrip() + b"\n")


def damage(trial: Trial) -> None:
    """Damage is reported, crashes nothing, and costs no record but the damaged one."""
    whole, lines = trial.whole, trial.lines
    first = {line.file: at for at, line in reversed(list(enumerate(lines)))}
    for at in _spread([at for at in first.values() if not grows(*lines[at])], 3):
        trial.replay(joined([*lines[:at], _half(lines[at]), *lines[at + 1 :]]))
    places = [at for at, line in enumerate(lines) if grows(*line) and line.data.startswith(b"{")]
    if not places:
        return

    noisy = list(lines)
    for at in reversed(_spread(places, 5)):
        noisy.insert(at + 1, Line(lines[at].file, b'{"\xff\xfe not a record\n'))
    got = trial.replay(joined(noisy))
    _same(whole, got, "with lines of noise between the records")
    require(got.summary.unreadable, "lines of noise were not reported")

    kept = []
    for at in _spread([at for at in places if at not in first.values()], 4):
        got = trial.replay(joined([*lines[:at], _half(lines[at]), *lines[at + 1 :]]))
        without = trial.replay(joined([*lines[:at], *lines[at + 1 :]]))
        require(len(got.spans) >= len(without.spans), "a cut record cost more than its own spans")
        kept.append(len(got.spans))
    require(
        2 * max(kept, default=len(whole.spans)) >= len(whole.spans),
        "one cut record cost most spans",
    )

    # One record of each shape is enough, and keeps a large sample quick.
    shapes = {re.sub(rb':\s*("[^"]*"|[\d.]+)', b"", lines[at].data)[:200]: at for at in places}
    wrong = [
        Line(lines[at].file, json.dumps(record).encode() + b"\n")
        for at in _spread(list(shapes.values()), 20)
        for record in _with_wrong_values(json.loads(lines[at].data))
    ]
    got = trial.replay(joined([*lines, *wrong]))
    require(2 * len(got.spans) >= len(whole.spans), "records with wrong values cost the good ones")


def privacy(trial: Trial) -> None:
    """No prose from the log leaves at --content none, and no private text below full."""
    quiet = trial.replay(trial.files, "none")
    _same(trial.whole, quiet, "at --content none", "parent")
    log = b"".join(trial.files.values()).decode(errors="replace")
    audit = trial.replay(trial.files, "audit").text if trial.private else ""
    for text in trial.private:
        require(text in log, f"{text!r} is not in the sample")
        escaped = json.dumps(text, ensure_ascii=False)[1:-1]
        require(escaped not in quiet.text + audit, f"{text!r} left below --content full")
    for text in _PROSE.findall(quiet.text):
        require(text not in log, f"{text!r} left at --content none")


def _sent_early(trial: Trial, call: Span, count: int) -> Span | None:
    """The span for a call when only so many lines are written, if no second one follows it."""
    machine = trial.machine().append(joined(trial.lines[:count]))
    spans = machine.replay().spans
    # A run with no id of its own is named at its end, and a destination keeps what it was sent.
    if call.id in spans or call.id in machine.append(joined(trial.lines[count:])).replay().spans:
        return spans.get(call.id)
    alike = (s for s in spans.values() if s.attributes.get(_CALL_ID) == call.attributes[_CALL_ID])
    return next(alike, None)


def unfinished(trial: Trial) -> bool:
    """A tool call whose result is not logged yet is marked incomplete, and has not succeeded."""
    lines, tried = trial.lines, False
    calls = [
        span
        for span in trial.whole.spans.values()
        if span.role == "tool_call" and span.end > span.start
        if not {"agentic.tool.background", "otel_bridge.incomplete"} & span.attributes.keys()
    ]
    for call in _spread(calls, 3):
        call_id = json.dumps(call.attributes.get(_CALL_ID)).encode()
        mentions = [at for at, line in enumerate(lines) if call_id in line.data]
        if call_id == b"null" or len(mentions) < 2:
            continue
        # Some logs announce a call before it starts.
        span = next(filter(None, (_sent_early(trial, call, at + 1) for at in mentions[:-1])), None)
        require(span, f"{call.name!r} has no span until its result comes")
        if span and (span.end, span.outcome) != (call.end, call.outcome):
            tried = True
            marked = span.attributes.get("otel_bridge.incomplete") and span.outcome != "success"
            require(marked, f"{call.name!r} has no result yet, but is not marked incomplete")
    return tried


def others(trial: Trial) -> None:
    """Other programs' logs are not claimed."""
    for path in (sources.STRANGER, *sorted(_OTHERS.iterdir())):
        if path.stem != trial.source:
            label = sources.source(trial.source).recognise(Head(LogFile(str(path), path.name)))
            require(not label, f"it claims {path}, which is not its log")
