"""What the tests of these agents share. Times are seconds after the start of an invented day."""

from datetime import UTC, datetime
from pathlib import Path

from tests.sources.reading import read, write
from tests.support.data import DATA
from tests.support.otlp import with_role
from tests.support.run import replayed

AGENTS = DATA / "agents"
_START = 1_780_300_800


def ms(second):
    return int((_START + second) * 1000)


def iso(second):
    return (
        datetime.fromtimestamp(_START + second, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
    )


def spans_of(*logs):
    """Replay a folder that holds one file for each list of records."""
    for number, records in enumerate(logs):
        write(Path("logs", f"{number}.jsonl"), records)
    result = replayed("logs", "--settle", "0")
    assert result.summary["problems"] == []
    return result.spans


def finished(source, records):
    """For each task, whether `watch` would send it without waiting."""
    return [task.finished for task in read(source, write("log.jsonl", records))[0]]


def outcomes(spans, role):
    """In order of start: the class of each failure, and the outcome of all else."""
    found = sorted(with_role(spans, role), key=lambda span: span.start)
    return [one.attributes.get("error.type", one.attributes["agentic.outcome"]) for one in found]


def events(spans):
    return [event.name for span in spans for event in span.events]


def ids(spans):
    return {(span.trace, span.id) for span in spans}


def values(spans, attribute):
    """In order of start, for the spans that have it."""
    found = sorted(spans, key=lambda span: span.start)
    return [span.attributes[attribute] for span in found if attribute in span.attributes]
