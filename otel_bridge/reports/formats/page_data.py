"""The tasks and traces that a page's script filters and draws. page.js describes their form."""

import gzip
from base64 import b64encode
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import json

from otel_bridge.analysis.figures import text
from otel_bridge.model import Task
from otel_bridge.reports.document import Column, Row
from otel_bridge.reports.formats.trace import heading
from otel_bridge.reports.prompts import typed
from otel_bridge.reports.timeline import KEYS, Timeline
from otel_bridge.reports.topics import tasks as listing
from otel_bridge.reports.waterfall import Line, Waterfall
from otel_bridge.reports.why import why
from otel_bridge.reports.words import SHORT_ID, counted, plain, shown
from otel_bridge.reports.work import Work

# With the report's own tables, this keeps a page under 25 MB.
MOST_BYTES = 22_000_000
# Up to this size traces stay plain text, so that a page can be searched before it is shared.
PLAIN_BYTES = 5_000_000
# A browser holds all traces unpacked, so they get no more than this many times their room.
_UNPACKED = 4
_BATCH = 2000
_TITLE_CHARS = 100
_COLUMNS = (
    *(Column("name", "Task", "prose"), Column("started", "Started", "time")),
    *(Column("project", "Project", "name"), Column("agent", "Agent", "name")),
    *(Column("user", "Person", "name"), Column("outcome", "Outcome", "status")),
    *(Column("errors", "Errors"), Column("duration_ms", "Duration", "ms")),
    *(Column("tokens", "Tokens", "tokens"), Column("cost", "Est. cost", "usd")),
)
_SEARCHED = ("session", "task_id", "repo", "branch")
_COLOURS = {"dispatch": "agent", "model_call": "model", "tool_call": "tool", "check": "tool"}


def _json(value: object) -> bytes:
    """Inside a script element, only "<" can end the data."""
    return json.encode(value).replace(b"<", b"\\u003c")


def _marks(line: Line) -> str:
    """The classes of a span's bar, and then the words beside its name."""
    node, tags = line.node, line.tags
    classes = ["bad" if node.outcome == "failed" else _COLOURS.get(node.role, "stage")]
    classes += ["off"] * (not line.critical) + ["guessed"] * (node.estimated or node.incomplete)
    if node.outcome == "failed":
        tags.append(plain(line.failure, 80).replace("|", " "))
    if node.role == "stage":
        classes.append("folded")
        failed = sum(n.outcome == "failed" for n in node.walk() if n is not node)
        tags += [counted(failed, "errors")] * bool(failed)
    return "|".join([" ".join(classes), *tags])


def _trace(task: Task, work: Work) -> bytes:
    texts: dict[str, int] = {}

    def held(words: str) -> int:
        return texts.setdefault(words, len(texts))

    causes = [*map(held, why(task.root))]
    waterfall, spans = Waterfall(task, replies=True), []
    for line in waterfall.lines:
        left, right = (round(waterfall.place(t) * 1000) for t in (line.node.start, line.node.end))
        took, cost, estimate = line.milliseconds, line.cost, line.token_estimate
        span = [line.depth, held(plain(line.name, 120)), held(_marks(line)), left, right - left]
        amounts = (
            took and round(took),
            -estimate if line.tokens is None and estimate else line.tokens,
            cost and round(cost * 1e6),
        )
        notes = [
            held("\n".join(map(plain, part.expandtabs(4).splitlines())))
            for note in line.notes
            if note.text or note.label != "error"
            for part in (note.label, note.text)
        ]
        spans.append([*span, *amounts, *notes])
    facts = held(list(heading(task, waterfall.lines[0], work.calendar.zone))[1])
    return _json([*texts]) + b"\n" + _json([facts, causes, spans])


def _title(task: Task) -> str | None:
    given = task.root.attributes
    title = typed(text(given, "input.value") or "") or text(given, "agentic.session.title")
    return title and plain(title, _TITLE_CHARS)


def _most_wanted(rows: dict[int, Row]) -> list[int]:
    """The costliest and the failed in turns, so that neither crowds the other out."""
    by_cost = sorted(rows, key=lambda key: -(rows[key]["estimated_cost_usd"] or 0))
    ranks = {key: rank for rank, key in enumerate(by_cost)}
    failed = (key for key in by_cost if rows[key]["outcome"] == "failed")
    return sorted(by_cost, key=(ranks | {key: rank for rank, key in enumerate(failed)}).__getitem__)


class PageData:
    """`rows` hold the values of the tasks that fit, by the keys of `columns`."""

    def __init__(self, work: Work, timeline: Timeline) -> None:
        self._work, self._timeline = work, timeline
        found = listing.rows(work, work.touching)
        found = {key: row for key, row in found.items() if key in timeline.of_task}
        people = len({row["user"] for row in found.values()}) > 1
        self.columns = [column for column in _COLUMNS if people or column.key != "user"]
        self.anchors: set[str] = set()
        self.rows: dict[int, Row] = {}
        room = MOST_BYTES
        for key in _most_wanted(found):
            if room < MOST_BYTES // 2:
                break
            self.rows[key] = self._row(key, found[key])
            room -= len(_json(self._entry(key))) + 2
        traces = [*self._fitting([*self.rows], room * _UNPACKED)]
        self.rows = dict(sorted(self.rows.items()))
        room -= sum(len(_json(self.rows[key]["name"])) for key, _ in traces)
        self._pack(dict(traces))
        while traces and len(self.traces) > room:
            del traces[len(traces) * max(room, 0) // len(self.traces) :]
            self._pack(dict(traces))
        empty = [
            c.title.lower()
            for c in self.columns
            if all(r[c.key] is None for r in self.rows.values())
        ]
        self.notes = [f"Not recorded: {', '.join(empty)}."] if empty else []
        if more := len(found) - len(self.rows):
            self.notes.append(
                f"Left out: {more:,} of {len(found):,} tasks, which filters and search do not see."
            )
        if more := len(self.rows) - len(traces):
            self.notes.append(f"Left out: the traces of {more:,} of the tasks that are listed.")
        if len(found) > len(traces):
            self.notes.append("The costliest and the failed are kept. --since narrows a page.")

    def _row(self, key: int, row: Row) -> Row:
        anchor = row["trace_id"]
        # The tasks of a session that is one trace share its id.
        anchor += f"-{key:x}" * (anchor in self.anchors)
        self.anchors.add(anchor)
        in_period = sum(amounts[0] for amounts in self._timeline.of_task[key].values())
        return row | {
            "anchor": anchor,
            "name": plain((row["pipeline"] and row["task_id"]) or anchor[:SHORT_ID], _TITLE_CHARS),
            "started": row["started"] and shown(row["started"], "time", self._work.calendar.zone),
            "agent": plain(row["name"], 80),
            **{name: row[name] and plain(row[name], 80) for name in ("project", "user")},
            "cost": row["estimated_cost_usd"],
            "cost_in_period": in_period,
            "cut": (row["estimated_cost_usd"] or 0) - in_period > 0.005,
        }

    def _entry(self, key: int) -> object:
        row = self.rows[key]
        words = plain(" ".join(filter(None, map(row.get, _SEARCHED))))
        cells = [*(row[column.key] for column in self.columns), words]
        return row["anchor"], cells, [*self._timeline.of_task[key].items()]

    def _fitting(self, keys: Sequence[int], room: int) -> Iterator[tuple[int, bytes]]:
        waiting = iter(keys)
        while room > MOST_BYTES // 100 and (batch := list(islice(waiting, _BATCH))):
            # A task's text is read from its whole log, so those of one session go together.
            in_order = sorted(batch, key=lambda key: self.rows[key]["session"] or "")
            made = {k: (_title(t), _trace(t, self._work)) for k, t in self._work.trees(in_order)}
            for key in filter(made.__contains__, batch):
                title, trace = made[key]
                if len(trace) <= room:
                    room -= len(trace)
                    self.rows[key]["name"] = title or self.rows[key]["name"]
                    yield key, trace

    def _pack(self, traces: dict[int, bytes]) -> None:
        data = b"\n".join(traces.get(key, b"\n") for key in self.rows)
        self.gzipped = len(data) > PLAIN_BYTES
        self.traces = b64encode(gzip.compress(data, 6, mtime=0)) if self.gzipped else data

    def choices(self, column: Column) -> list[str]:
        return sorted({row[column.key] or "" for row in self.rows.values()})

    def tasks(self) -> str:
        return _json([KEYS, [*map(self._entry, self.rows)]]).decode()
