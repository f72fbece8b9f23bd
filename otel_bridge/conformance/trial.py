"""A sample's files, and replays of them that touch nothing outside a scratch folder."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate, count
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import otel_bridge
from otel_bridge.errors import INTERNAL_ERROR
from otel_bridge.model import Content
from otel_bridge.sources import failures, names

Files: TypeAlias = Mapping[Path, bytes]

# With this long to settle, only what the reader calls finished is sent.
PATIENT = 31 * 365 * 86_400
_TIME = re.compile(rb'"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?)')
_LINE_FORMATS = (".jsonl", ".ndjson", ".log")


class ConformanceError(AssertionError):
    """Raised when a source fails a check. The message says what was done and what came of it."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ConformanceError(otherwise)


def _value(given: dict[str, Any]) -> Any:
    ((kind, value),) = given.items()
    if kind == "arrayValue":
        return [_value(item) for item in value.get("values", ())]
    return int(value) if kind == "intValue" else float(value) if kind == "doubleValue" else value


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    return {pair["key"]: _value(pair["value"]) for pair in holder.get("attributes", ())}


class Span(NamedTuple):
    id: str
    trace: str
    parent: str
    name: str
    start: int
    end: int
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]

    @classmethod
    def of(cls, span: dict[str, Any]) -> "Span":
        ids = span["spanId"], span["traceId"], span.get("parentSpanId", "")
        times = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
        events = [(event["name"], _attributes(event)) for event in span.get("events", ())]
        return cls(*ids, span["name"], *times, _attributes(span), events)

    @property
    def role(self) -> str:
        return str(self.attributes["agentic.span.role"])

    @property
    def outcome(self) -> str | None:
        return self.attributes.get("agentic.outcome")


class Sent(NamedTuple):
    """All that a destination has been sent, and the summary of the last run."""

    # By id, without those that only add tokens to a call that was sent too early.
    spans: dict[str, Span]
    tokens: Counter[str]
    text: str
    summary: "otel_bridge.Summary"


class Line(NamedTuple):
    """A line of a log that grows, or the whole of a file that is written at once."""

    file: Path
    data: bytes


def grows(file: Path, data: bytes) -> bool:
    return file.suffix in _LINE_FORMATS and data.endswith(b"\n")


def joined(lines: Iterable[Line]) -> Files:
    files: dict[Path, bytes] = {}
    for file, data in lines:
        files[file] = files.get(file, b"") + data
    return files


class Machine:
    """A folder of logs, with its own history and destination."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._logs = folder, folder / "logs"
        self._logs.mkdir(parents=True)
        (folder / "config.toml").touch()

    def append(self, files: Files) -> "Machine":
        for file, data in files.items():
            (self._logs / file).parent.mkdir(parents=True, exist_ok=True)
            with (self._logs / file).open("ab") as stream:
                stream.write(data)
        return self

    def replay(self, settle: float = 0, content: Content = "full") -> Sent:
        out = self._folder / "out"
        summary = otel_bridge.replay(
            self._logs,
            out=out,
            state_dir=self._folder / "state",
            fallback_dir=self._folder / "fallback",
            config=self._folder / "config.toml",
            zero_egress=True,
            signals="traces",
            trace_per="task",
            content=content,
            settle=settle,
            strict=False,
            jobs=1,
        )
        for problem in summary.problems:
            require(INTERNAL_ERROR not in problem.cause, f"the reader crashed: {problem.cause}")
        text = "".join(path.read_text("utf-8") for path in sorted(out.rglob("traces*.jsonl")))
        spans = [
            Span.of(span)
            for line in filter(None, text.split("\n"))
            for resource in json.loads(line)["resourceSpans"]
            for scope in resource["scopeSpans"]
            for span in scope["spans"]
        ]
        require(not (summary.spans and summary.exit_code), "the reader crashed")
        require(len({span.id for span in spans}) == len(spans), "a span was sent twice")
        tokens: Counter[str] = Counter()
        for span in spans:
            tokens.update(
                {k: v for k, v in span.attributes.items() if k.startswith("gen_ai.usage.")}
            )
        proper = {s.id: s for s in spans if "otel_bridge.usage.correction" not in s.attributes}
        return Sent(proper, +tokens, text, summary)


class Trial:
    def __init__(self, source: str, sample: Path, scratch: Path, private: tuple[str, ...]) -> None:
        require(source in names(), " ".join([f"no source is called {source}.", *failures()]))
        require(sample.exists(), f"there is no {sample}")
        self.source, self.private, self._scratch, self._numbers = source, private, scratch, count()
        paths = sorted(sample.rglob("*")) if sample.is_dir() else [sample]
        # The sample's own name is kept, as a reader may take a session's id from it.
        self.files: Files = {
            path.relative_to(sample.parent): path.read_bytes() for path in paths if path.is_file()
        }

    def machine(self) -> Machine:
        return Machine(self._scratch / str(next(self._numbers)))

    def replay(self, files: Files, content: Content = "full") -> Sent:
        return self.machine().append(files).replay(content=content)

    @cached_property
    def whole(self) -> Sent:
        """One replay of the sample, which every other is compared with."""
        sent = self.replay(self.files)
        require(sent.spans, f"the sample gave no spans {[*map(str, sent.summary.problems[:1])]}")
        return sent

    @cached_property
    def lines(self) -> list[Line]:
        """The sample in the order that it was written, as far as its times show.

        Files that are written at once, such as summaries, come last.
        """
        timed: list[tuple[bytes, Line]] = []
        for file, data in self.files.items():
            parts = re.findall(rb"[^\n]*\n", data) if grows(file, data) else [data]
            times = accumulate((max(_TIME.findall(part), default=b"") for part in parts), max)
            timed += [(time, Line(file, part)) for time, part in zip(times, parts, strict=True)]
        return [line for _, line in sorted(timed, key=lambda pair: (not grows(*pair[1]), pair[0]))]
