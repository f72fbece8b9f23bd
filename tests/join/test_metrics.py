import itertools
import shutil

import pytest

from tests.join.job import caller, replay, their_ledger
from tests.support.otlp import points_in


def summed(name):
    return sum(point.value for point in points_in("out") if point.name == f"agentic.{name}")


@pytest.mark.parametrize("flags", [*itertools.product(["--join", "--no-join"], repeat=2)], ids=str)
@pytest.mark.parametrize("order", ["ledger first", "runs first", "runs chosen first"])
def test_dispatch_counts_once_in_every_order(logs, home, order, flags):
    """Also where the history knew of the match, but only the runs were sent."""
    sides = {
        home / "ai-brain": their_ledger(logs / "brain"),
        home / ".claude/projects/shop": caller(logs / "transcripts"),
    }
    places = list(sides) if order == "ledger first" else list(sides)[::-1]
    chosen = ()
    if order == "runs chosen first":
        shutil.copytree(sides[places[1]], places[1])
        shutil.copytree(sides[places[0]], places[0])
        replay(out="other")
        chosen = "--source", "claude-code"

    for place, flag, only in zip(places, flags, (chosen, ()), strict=True):
        shutil.copytree(sides[place], place, dirs_exist_ok=True)
        replay(flag, "--signals", "metrics", *only)

    assert (summed("dispatches"), summed("model_calls")) == (3, 10)
