"""Inputs shaped after public reports of wrong results."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from tests.support.data import DATA
from tests.support.otlp import totals, with_role
from tests.support.run import replayed

COLUMNS = ("model_calls", "tool_calls", "uncached_input", "cache_write", "cache_read", "output")


def moment(time):
    return datetime.fromtimestamp(time // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.mark.parametrize("case", sorted(DATA.glob("cases/*")), ids=lambda case: case.name)
def test_case(case, home):
    """Each case gives the figures that are stated beside it."""
    expected = json.loads((case / "expected.json").read_text())
    del expected["why"], expected["url"]
    paths = [case / "input"]
    if expected.pop("input_is_home", False):
        shutil.copytree(paths.pop(), home, dirs_exist_ok=True)

    run = replayed(*paths, "--settle", 0, "--content", "full")

    roots = sorted(with_role(run.spans, "task"), key=lambda span: span.start)
    tools = with_role(run.spans, "tool_call")
    found = dict(zip(COLUMNS, totals(run.spans), strict=True)) | {
        "cost_usd": pytest.approx(
            sum(span.attributes.get("agentic.cost.usd", 0) for span in run.spans), abs=1e-6
        ),
        "traces": len({span.trace for span in run.spans}),
        "first_date": moment(min(span.start for span in run.spans))[:10],
        "last_time": moment(max(span.end for span in run.spans)),
        "failed_tools": sum(span.attributes["agentic.outcome"] == "failed" for span in tools),
        "roots": {n: [root.attributes.get(n) for root in roots] for n in expected.get("roots", ())},
    }
    assert {name: found[name] for name in expected} == expected
    assert run.summary["unreadable"] == 0
