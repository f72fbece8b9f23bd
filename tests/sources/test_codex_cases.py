"""Codex inputs shaped after public reports of wrong counts."""

import json

import pytest

from tests.support.data import DATA
from tests.support.otlp import totals
from tests.support.run import replayed

FIGURES = ("model_calls", "tool_calls", "uncached_input", "cache_write", "cache_read", "output")


@pytest.mark.parametrize("case", sorted(DATA.glob("cases/codex-*")), ids=lambda case: case.name)
def test_case(case):
    """Each case gives the figures that are stated beside it."""
    expected = json.loads((case / "expected.json").read_text())
    del expected["why"], expected["url"]

    spans = replayed(case / "input", "--settle", 0).spans

    found = dict(zip(FIGURES, totals(spans), strict=True))
    found["traces"] = len({span.trace for span in spans})
    found["cost_usd"] = sum(span.attributes.get("agentic.cost.usd", 0) for span in spans)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)
