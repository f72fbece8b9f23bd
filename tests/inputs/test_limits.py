"""A record past a limit is named and left out, and its neighbours are read."""

import json
import tracemalloc
from pathlib import Path

import pytest

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs import limits
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, text_lines
from otel_bridge.inputs.jsonl import records
from otel_bridge.inputs.markdown import documents
from tests.support.data import SAMPLES
from tests.support.run import replayed

FILE = LogFile("log", "log")
EMPTIES = b"[" + b"{}," * (limits.MAX_CONTAINERS + 1) + b"{}]"
TOO_MUCH = {
    "objects": EMPTIES,
    "numbers": b"[" + b"1," * (limits.MAX_VALUES + 1) + b"1]",
    "keys": b"{" + b'"k":1,' * (limits.MAX_KEYS + 1) + b'"k":1}',
    "nesting": b"[" * (limits.MAX_CONTAINERS + 1),
    "after escapes": b'["\\\\","\\"",' + EMPTIES + b"]",
}


def read(data):
    Path("log").write_bytes(data)
    diagnostics = Diagnostics()
    return [record for _, record in records(FILE, diagnostics)], list(
        map(str, diagnostics.problems)
    )


@pytest.mark.parametrize("shape", TOO_MUCH)
def test_too_many_values(shape):
    """The line is reported with the limit."""
    found, problems = read(b'{"n":1}\n{"x":' + TOO_MUCH[shape] + b'}\n{"n":2}\n')

    assert (found, problems) == ([{"n": 1}, {"n": 2}], [f"log:2: {limits.TOO_DENSE}"])


def test_refused_before_it_is_decoded():
    """Refusing a record takes a few times its size, where decoding it takes over twenty."""
    data = b'{"x":[' + b"{}," * 1_000_000 + b"{}]}\n"
    tracemalloc.start()
    read(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 8 * len(data)


def test_damage_does_not_hide_values():
    """After a cut inside a string, what looks like text is not decoded as a record."""
    found, problems = read(b'{"a":"cut{"a":' + EMPTIES + b'}\n{"n":2}\n')

    assert (found, len(problems)) == ([{"n": 2}], 1)


def test_a_long_result_is_read():
    """Brackets, commas and quotes inside a string count for nothing."""
    record = {"result": '{"a": [1, "\\"]},' * limits.MAX_VALUES}

    assert read(json.dumps(record).encode() + b"\n") == ([record], [])


def test_an_array_of_small_records_is_read():
    """The limits are on a record, and not on a whole log that is saved on one line."""
    rows = [{"n": n, "a": [], "b": []} for n in range(limits.MAX_CONTAINERS // 2)]

    assert read(json.dumps(rows).encode()) == (rows, [])


def test_a_pretty_printed_record():
    """The limit holds across lines, and the message says that reading stopped."""
    found, problems = read(b'{\n"n":1\n}\n{\n"x":' + EMPTIES.replace(b",", b",\n") + b"}\n")

    assert found == [{"n": 1}]
    assert problems == [f"log:4: {limits.TOO_DENSE}; the rest was not read"]


def test_the_command_names_the_limit():
    """A file whose only record is too much cannot be recognised, and the run says why."""
    Path("log").write_bytes(b'{"x":' + EMPTIES + b"}\n")

    run = replayed("log")

    assert any(limits.TOO_DENSE in remark for remark in run.summary["remarks"])


def test_a_transcript_goes_on():
    """A reader that decodes blocks of lines itself is held to the limits too."""
    sample = next((SAMPLES / "project-init/transcripts").rglob("*.jsonl"))
    first, rest = sample.read_bytes().split(b"\n", 1)
    huge = b'{"type":"user","uuid":"u","message":{"content":' + EMPTIES + b"}}"
    Path("log").write_bytes(b"\n".join((first, huge, rest)))

    run = replayed("log")

    assert run.spans == replayed(sample).spans
    assert [problem["cause"] for problem in run.summary["problems"]] == [limits.TOO_DENSE]


def test_a_long_row_of_text():
    """The rows around it keep their numbers."""
    Path("log").write_bytes(b"a\rb\n" + b"|" * limits.MAX_TEXT_LINE_BYTES + b"|\nc")
    diagnostics = Diagnostics()

    found = list(text_lines(FILE, diagnostics))

    assert found == [(1, "a"), (2, "b"), (4, "c")]
    assert list(map(str, diagnostics.problems)) == ["log:3: line is longer than 256 KiB"]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (["- a"] * limits.MAX_DOCUMENT_LINES, "50,000 lines"),
        (["- [a, a, a, a]"] * (limits.MAX_YAML_VALUES // 4), "100,000 values"),
    ],
    ids=["lines", "values"],
)
def test_huge_front_matter(block, cause):
    """The document before it is kept."""
    text = ["---", "id: 1", "---", "---", "id: 2", "more:", *block, "---"]
    diagnostics = Diagnostics()

    found = [d.fields for d in documents(enumerate(text, 1), "log", diagnostics) if d.fields]

    assert found == [{"id": "1"}]
    assert cause in diagnostics.problems[0].cause


@pytest.mark.parametrize("getter", [Fields.time, Fields.number])
def test_half_a_secret_is_not_quoted(getter):
    """A token that the cut would go through is masked whole."""
    diagnostics = Diagnostics()

    getter(
        Fields({"x": "some thirty characters before ghp_" + "Zq7" * 12}, "", 1, diagnostics), "x"
    )

    assert "before [REDACTED]" in diagnostics.problems[0].cause
