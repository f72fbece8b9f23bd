from pathlib import Path

import pytest

from otel_bridge.sources.swarm import reader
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

    shared = replayed("log.jsonl", "--jobs", jobs)

    assert (shared.summary["traces"], shared.summary["unreadable"]) == (12, 1)
    assert sum(len(span.links) for span in shared.spans) == 11
    assert (shared.text, shared.summary["skipped"]) == (whole.text, whole.summary["skipped"])
