"""One trace, drawn for the terminal or given as JSON."""

import textwrap
from collections.abc import Iterator
from datetime import UTC, tzinfo
from typing import NamedTuple

from msgspec.structs import replace
from rich.cells import cell_len, chop_cells, set_cell_size

from otel_bridge.analysis.causes import causes
from otel_bridge.analysis.figures import text
from otel_bridge.model import MILLISECOND, Node, Task
from otel_bridge.model.sessions import task_roots, tasks_in
from otel_bridge.otlp.conventions import span_attributes
from otel_bridge.reports.amounts import stamp
from otel_bridge.reports.document import Row
from otel_bridge.reports.waterfall import Line, Waterfall
from otel_bridge.reports.why import why
from otel_bridge.reports.words import counted, plain, shown

_COLOURS = {"dispatch": "35", "model_call": "34", "tool_call": "36", "check": "36"}
_RED, _YELLOW, _DIM = "31", "33", "2"
_DEEPEST = 10
# What the mark, the time, the tokens, the cost and the gaps between columns take up.
_FIXED = 31


class Screen(NamedTuple):
    width: int = 100
    colour: bool = False
    unicode: bool = True
    zone: tzinfo = UTC

    def painted(self, text: str, code: str | None) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and code else text


def _labels(lines: list[Line], screen: Screen) -> Iterator[tuple[str, str]]:
    """Each span's name behind its branch of the tree, and the stems that continue below it."""
    fork, corner, stem = ("├─ ", "└─ ", "│  ") if screen.unicode else ("|- ", "`- ", "|  ")
    last_child = {line.parent.node: line.node for line in lines if line.parent}
    stems: dict[Node, str] = {}
    for line in lines:
        branch = below = ""
        if line.parent:
            above, last = stems[line.parent.node], last_child[line.parent.node] is line.node
            branch = above + (corner if last else fork)
            below = above + ("   " if last else stem) * (line.depth < _DEEPEST)
        stems[line.node] = below
        tags = f" ({', '.join(line.tags)})" if line.tags else ""
        yield branch + plain(line.name) + tags, below + (stem if line.node.children else "   ")


def _bar(line: Line, waterfall: Waterfall, width: int, screen: Screen) -> str:
    node = line.node
    start = min(int(waterfall.place(node.start) * width), width - 1)
    length = max(round(waterfall.place(node.end) * width) - start, 1)
    solid, hollow = "█░" if screen.unicode else "#="
    colour = _RED if node.outcome == "failed" else _COLOURS.get(node.role)
    bar = screen.painted((solid if line.critical else hollow) * length, colour)
    return " " * start + bar + " " * (width - start - length)


def own_traces(task: Task) -> list[Task]:
    """The tasks of a session that was put together only to be shown, each with its real id."""
    return [
        replace(part, trace_id=bytes.fromhex(own), parent_id=task.parent_id)
        for part in (tasks_in(task) if task.root.role == "session" else ())
        if (own := text(part.root.attributes, "otel_bridge.task.trace_id"))
    ]


def heading(task: Task, top: Line, zone: tzinfo) -> Iterator[str]:
    root = task.root
    task_id = text(root.attributes, "agentic.task.id")
    if parts := own_traces(task):
        yield f"{counted(len(parts), 'traces')}, which query --session lists"
    else:
        yield f"Trace {task.trace_id.hex()}" + (f"  task {plain(task_id)}" if task_id else "")
    started, tokens = stamp(root.start), top.shown_tokens()
    facts = (
        f"{shown(started, 'time', zone)} {zone}" if started else "no date",
        text(root.attributes, "agentic.project"),
        task.source,
        None if root.role == "session" else root.outcome,
        tokens and f"{tokens} tokens",
        None if top.cost is None else f"{shown(top.cost, 'usd')} estimated",
    )
    yield plain(", ".join(filter(None, facts)))
    if task.session:
        titles = (text(node.attributes, "agentic.session.title") for node in task_roots(root))
        yield plain(": ".join([f"Session {task.session}", *list(filter(None, titles))[-1:]]))


def drawn(task: Task, screen: Screen) -> Iterator[str]:
    waterfall = Waterfall(task, replies=True)
    lines = waterfall.lines
    labels = list(_labels(lines, screen))
    room = max(screen.width, 70) - _FIXED
    names = min(max(cell_len(label) for label, _ in labels), room * 2 // 3)
    bars = room - names
    yield from heading(task, lines[0], screen.zone)
    for sentence in why(task.root):
        for part in textwrap.wrap(sentence, room + _FIXED, subsequent_indent="  "):
            yield from chop_cells(part, room + _FIXED)
    yield ""
    yield screen.painted(
        f"  {'Span':<{names}} {'':{bars}} {'Time':>9} {'Tokens':>8} {'Cost':>8}", _DIM
    )
    for line, (label, stems) in zip(lines, labels, strict=True):
        if cell_len(label) > names:
            label = set_cell_size(label, names - 2) + ".."
        failed = line.node.outcome == "failed"
        name = screen.painted(set_cell_size(label, names), _RED if failed else None)
        cost = "" if line.cost is None else shown(line.cost, "usd")
        amounts = f"{line.shown_duration():>9} {line.shown_tokens():>8} {cost:>8}"
        bar = _bar(line, waterfall, bars, screen)
        yield f"{'*' if line.critical else ' '} {name} {bar} {amounts}".rstrip()
        for note in line.notes:
            kind = line.failure if note.label == "error" else None
            said = plain(": ".join(filter(None, (note.label, kind, note.text))), note.longest)
            colour = _RED if note.label == "error" else _YELLOW if note.time else _DIM
            width = max(room + _FIXED - len(stems) - 2, 20)
            for part in textwrap.wrap(said, width, subsequent_indent="  "):
                yield f"  {stems}{screen.painted(part, colour)}"
    yield ""
    if summary := waterfall.critical_summary():
        yield f"* Critical path of {summary}."
    elif waterfall.untimed:
        yield "The log gives no times, so the bars show only the order of the steps."
    errors = sum(line.node.outcome == "failed" for line in lines)
    totals = f"{counted(len(lines), 'spans')}, {counted(errors, 'errors')}."
    yield f'{totals} "~" marks an estimate; "-" means not recorded.'


def as_dict(task: Task) -> Row:
    root = task.root

    def offset(time: int) -> float:
        return round((time - root.start) / MILLISECOND, 3)

    spans = [
        {
            "span_id": line.node.id.hex(),
            "parent_span_id": line.parent.node.id.hex() if line.parent else None,
            "name": line.name,
            "role": line.node.role,
            "outcome": line.node.outcome,
            "error_type": line.node.error_type if line.node.outcome == "failed" else None,
            "offset_ms": offset(line.node.start),
            "duration_ms": line.milliseconds,
            "duration_estimated": line.node.estimated or line.node.incomplete,
            "critical": line.critical,
            "tokens": line.tokens,
            "estimated_tokens": line.token_estimate,
            "estimated_cost_usd": line.cost,
            "attributes": dict(sorted(span_attributes(task, line.node).items())),
            "events": [
                {
                    "name": event.name,
                    "offset_ms": offset(event.time),
                    "attributes": dict(sorted(event.attributes.items())),
                }
                for event in line.node.events
            ],
        }
        for line in Waterfall(task).lines
    ]
    return {
        "trace_id": task.trace_id.hex(),
        "task_id": text(root.attributes, "agentic.task.id"),
        "started": stamp(root.start),
        "source": task.source,
        "session": task.session,
        "why": why(root),
        "causes": [cause._asdict() for cause in causes(root)],
        "spans": spans,
    }
