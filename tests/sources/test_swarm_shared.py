import json
from pathlib import Path

import pytest

from otel_bridge.sources.swarm import ledgers, reader
from tests.sources.reading import jsonl
from tests.sources.swarm_ledgers import decision, run
from tests.support.run import replayed


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_ledger_built_in_many_jobs(monkeypatch, jobs):
    """It gives what one job gives, with links to parents that another job built."""
    rows = [
        row
        for n in range(12)
        for row in run("d1", n, n + 1, task_id=f"t{n}", parent_task_id="t0", trace_id=f"go-{n}")
    ]
    Path("log.jsonl").write_bytes(jsonl([*rows, rows[9], decision(5, task_id="t5")]) + b'{"tra')
    whole = replayed("log.jsonl")
    monkeypatch.setattr(reader, "_JOB_BYTES", 1000)
    monkeypatch.setattr(ledgers, "_SCAN_BYTES", 1000)

    shared = replayed("log.jsonl", "--jobs", jobs)

    assert (shared.summary["traces"], shared.summary["unreadable"]) == (12, 1)
    assert sum(len(span.links) for span in shared.spans) == 11
    assert (shared.text, shared.summary["skipped"]) == (whole.text, whole.summary["skipped"])


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_ledger_scanned_in_many_jobs(monkeypatch, jobs):
    """A bad line keeps its number, and rows after an object of several lines still count."""
    tasks = [run("d1", n, n + 1, task_id=f"t{n}") for n in range(20)]
    parts = [*map(jsonl, tasks)]
    parts[8] += b"{broken}\n"
    parts[12] = b"".join(json.dumps(row, indent=1).encode() + b"\n" for row in tasks[12])
    Path("log.jsonl").write_bytes(b"".join(parts))
    monkeypatch.setattr(ledgers, "_SCAN_BYTES", 1000)

    shared = replayed("log.jsonl", "--jobs", jobs)

    assert (shared.summary["traces"], shared.summary["unreadable"]) == (20, 1)
    assert [problem["line"] for problem in shared.summary["problems"]] == [9 * len(tasks[0]) + 1]
