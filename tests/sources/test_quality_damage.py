"""Damage to factory databases, hook logs, skill logs and harness files costs only what it touches.

`replayed` checks the invariants of the trace model, and lets any traceback through.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.factory_db import HOOKED, OLDEST, POPULATED, copy
from tests.support.data import SAMPLES
from tests.support.otlp import with_role
from tests.support.run import replayed

QUICK = settings(max_examples=20)
FOLDERS = ("project-init", "observe/_logs", "harness")
TABLES = ("events", "agent_runs", "agent_transcripts", "factory_runs", "gate_events")
WITNESS = """INSERT INTO agent_runs (agent, started_at, completed_at)
    VALUES ('witness', '2026-09-01T10:00:00Z', '2026-09-01T10:01:00Z')"""

places = st.integers(0, 10**6)
texts = st.sampled_from(
    [
        *("", "-1", "1e999", "nan", "9" * 30, "unknown", "01/02/2026", "2199-12-31T23:59:59Z"),
        *(
            "---\n",
            "\n# ",
            "|",
            "<!--",
            "```\n",
            "\n- [",
            "[",
            "{",
            "[]",
            "{}",
            "null",
            '"\\ud800"',
        ),
        *(
            "SubagentStart",
            "SubagentStop",
            "PostToolUse",
            "Stop",
            "Agent",
            "fail",
            "\x00",
            "\u0130",
        ),
    ]
) | st.text(max_size=8)
scalars = st.none() | texts | st.integers(-(2**63), 2**63 - 1) | st.floats()
values = scalars | st.booleans() | st.lists(scalars, max_size=2) | st.dictionaries(texts, scalars)
edits = st.lists(
    st.tuples(st.sampled_from(["cut", "splice", "drop", "repeat", "move", "set"]), places, values),
    min_size=1,
    max_size=4,
)


def with_value(line, place, value):
    """Replace one value of a line of JSON, at any depth."""
    try:
        record = json.loads(line)
    except ValueError:
        return line.partition(b":")[0] + f": {value}\n".encode()
    slots, holders = [], [record]
    while holders:
        holder = holders.pop()
        if isinstance(holder, dict | list):
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            slots += [(holder, key) for key in keys]
            holders += [holder[key] for key in keys]
    if slots:
        holder, key = slots[place % len(slots)]
        holder[key] = value
    return json.dumps(record).encode() + b"\n"


def damaged(data, changes):
    for kind, place, value in changes:
        lines = data.splitlines(keepends=True) or [b""]
        at, row = place % (len(data) + 1), place % len(lines)
        if kind == "cut":
            lines = [data[:at]]
        elif kind == "splice":
            lines = [data[:at], str(value).encode(), data[at + place % 7 :]]
        elif kind == "set":
            lines[row] = with_value(lines[row], place // 100, value)
        else:
            line = lines[row] if kind == "repeat" else lines.pop(row)
            lines.insert(place // 100 % (len(lines) + 1), b"" if kind == "drop" else line)
        data = b"".join(lines)
    return data


def spans_of(path):
    spans = replayed(path, "--content", "full").spans
    shutil.rmtree(path)
    return spans


def told(files):
    """What the records of some files say, whichever task it was joined to."""
    folder = Path(tempfile.mkdtemp(dir="."))
    for name, data in files.items():
        (folder / name).write_bytes(data)
    spans = spans_of(folder)
    events = {(e.name, repr(sorted(e.attributes.items()))) for span in spans for e in span.events}
    own = ("agentic.contract.goal", "agentic.skill.task", "agentic.check.description")
    return events | {(k, span.attributes[k]) for span in spans for k in own if k in span.attributes}


@pytest.mark.parametrize("folder", FOLDERS)
@QUICK
@given(place=places, changes=edits)
def test_damaged_text(folder, place, changes):
    """When one file is cut, shuffled or given wrong values, other files and whole lines count."""
    paths = sorted(p for p in (SAMPLES / folder).iterdir() if p.suffix in (".md", ".jsonl"))
    files = {path.name: path.read_bytes() for path in paths}
    victim = paths[place % len(paths)].name
    harmed = damaged(files[victim], changes)
    whole = [line for line in files[victim].splitlines(True) if line in harmed.splitlines(True)]
    expected = told(files | {victim: b"".join(whole) if victim.endswith(".jsonl") else b""})

    found = told(files | {victim: harmed})

    assert expected
    assert expected <= found


def harm_a_cell(connection, place, value, changes):
    found = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    cells = []
    for table in filter(found.__contains__, TABLES):
        cursor = connection.execute(f"SELECT rowid, * FROM {table}")
        names = [column[0] for column in cursor.description[1:]]
        cells += [
            (table, row[0], *cell) for row in cursor for cell in zip(names, row[1:], strict=True)
        ]
    bulky = [cell for cell in cells if isinstance(cell[3], str) and cell[3].startswith("{")]
    if bulky and place % 2:
        table, row, column, old = bulky[place // 2 % len(bulky)]
        value = damaged(old.encode(), changes)
    else:
        table, row, column, _ = cells[place // 2 % len(cells)]
    if column != "id":
        connection.execute(
            f"UPDATE OR IGNORE {table} SET {column} = ? WHERE rowid = ?", (value, row)
        )
    elif len(cells) > 20:
        connection.execute(f"DELETE FROM {table} WHERE rowid = ?", (row,))


@pytest.mark.parametrize("sample", [HOOKED, POPULATED, OLDEST], ids=lambda path: path.stem)
@QUICK
@given(harms=st.lists(st.tuples(places, scalars, edits), min_size=1, max_size=6))
def test_damaged_rows(sample, harms):
    """A wrong cell, a damaged payload or a missing row costs at most one agent's run."""
    before = len(with_role(spans_of(copy(sample).parent), "dispatch"))
    path = copy(sample)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        for harm in harms:
            harm_a_cell(connection, *harm)
        connection.execute(WITNESS)

    runs = [span.name for span in with_role(spans_of(path.parent), "dispatch")]

    assert "invoke_agent witness" in runs
    assert len(runs) > before - len(harms)


@QUICK
@given(harms=st.lists(st.tuples(places, st.binary(min_size=1, max_size=40)), min_size=1))
def test_damaged_pages(harms):
    """A database whose bytes are overwritten costs nothing of the one beside it."""
    path, data = copy(HOOKED), bytearray(HOOKED.read_bytes())
    for place, noise in harms:
        at = place % len(data)
        data[at : at + len(noise)] = noise
    path.write_bytes(data)
    shutil.copyfile(POPULATED, path.with_name("other.db"))
    expected = {span.id for span in spans_of(copy(POPULATED).parent)}

    found = {span.id for span in spans_of(path.parent)}

    assert expected
    assert expected <= found
