"""Factory databases for tests: changed copies of the samples, and new ones event by event."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.data import SAMPLES
from tests.support.otlp import totals

HOOKED = SAMPLES / "factory/factory.db"
POPULATED = SAMPLES / "factory/factory-populated.db"
OLDEST = SAMPLES / "factory/factory-oldest.db"


def copy(sample, script=""):
    """A copy in a folder of its own, after running some SQL on it."""
    path = Path(tempfile.mkdtemp(dir=".")).resolve() / "factory.db"
    shutil.copyfile(sample, path)
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")
    return path


def query(path, sql):
    with closing(sqlite3.connect(copy(path))) as connection:
        return connection.execute(sql).fetchall()


def event(kind, second, agent=None, **data):
    """A row of `events`. An agent's type is its id up to the dash."""
    time = f"2026-05-01T10:{second // 60:02}:{second % 60:02}+00:00"
    return "s1", kind, time, agent and agent.partition("-")[0], agent, json.dumps(data)


def tool(kind, second, call_id, name="Read", agent=None, **data):
    return event(f"{kind}ToolUse", second, agent, tool_use_id=call_id, tool_name=name, **data)


def insert(connection, events):
    columns = "session_id, event_type, timestamp, agent_type, agent_id, data"
    connection.executemany(f"INSERT INTO events ({columns}) VALUES (?, ?, ?, ?, ?, ?)", events)
    connection.commit()


def with_events(*events):
    path = copy(
        POPULATED, "DELETE FROM agent_runs; DELETE FROM factory_runs; DELETE FROM gate_events"
    )
    with closing(sqlite3.connect(path)) as connection:
        insert(connection, events)
    return path


def true_tokens():
    """The last usage of each message, worked out apart from the reader."""
    texts = query(HOOKED, "SELECT full_transcript FROM agent_transcripts")
    lines = [json.loads(line)["message"] for (text,) in texts for line in (text or "").splitlines()]
    usages = {message["id"]: message["usage"] for message in lines if "usage" in message}
    kinds = ("input", "cache_creation_input", "cache_read_input", "output")
    return len(usages), *(sum(use[f"{kind}_tokens"] for use in usages.values()) for kind in kinds)


def tokens(spans):
    calls, _, *counts = totals(spans)
    return calls, *counts
