"""The dashboards' links and variables, as Grafana's own packages expand and parse them."""

import json
import os
import re
import subprocess
from urllib.parse import quote

import pytest

from grafana.queries import FILTERS
from otel_bridge.attributes import SECTIONS
from otel_bridge.sources import declared
from tests.backends.server import installed
from tests.support.data import ROOT

BOARDS = [json.loads(path.read_text()) for path in (ROOT / "grafana/dashboards").glob("*.json")]
SOURCES = {"prometheus": "grafanacloud-prom", "tempo": "my traces", "loki": "grafanacloud-logs"}
NAMES = ["c++", "R&D #1 (100%)"]
LABELS = (*FILTERS, "model", "tool", "kind", "class", "error_type")
CLICKED = dict.fromkeys(LABELS, NAMES[1])
MISSPELT = BOARDS[0] | {
    "panels": [],
    "links": [
        {"url": "/explore?panes=" + quote(json.dumps({"a": {"queries": [query]}}))}
        for query in (
            {"datasource": {"type": "tempo"}, "query": "{ span.a = && }"},
            {"datasource": {"type": "loki"}, "expr": '{a="b"} | | c'},
        )
    ],
}


@pytest.fixture(scope="module")
def expanded():
    """What the boards give with every filter at All and with two names chosen, and a bad board."""
    choices = {"all": SOURCES, "named": SOURCES | dict.fromkeys(FILTERS, NAMES)}
    cases = [(name, board, chosen) for name, chosen in choices.items() for board in BOARDS]
    cases.append(("misspelt", MISSPELT, SOURCES))
    result = subprocess.run(
        ["node", ROOT / "tests/backends/grafana/expand.cjs"],
        input=json.dumps([{"board": b, "chosen": c, "clicked": CLICKED} for _, b, c in cases]),
        env=os.environ | {"NODE_PATH": str(installed("grafana/node_modules"))},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    found = {}
    for (name, *_), board in zip(cases, json.loads(result.stdout), strict=True):
        for part, items in board.items():
            found.setdefault(name, {}).setdefault(part, []).extend(items)
    return found


@pytest.mark.parametrize("choice", ["all", "named"])
def test_every_link_opens_a_query_that_parses(expanded, choice):
    """It goes to the chosen data source, for the dashboard's range, with nothing left to fill."""
    links = expanded[choice]["links"]

    assert {link["source"]["type"] for link in links} == {"tempo", "loki"}
    for link in links:
        assert not link["errors"] and "$" not in link["text"], link["text"]
        assert link["datasource"] == link["source"]["uid"] == SOURCES[link["source"]["type"]]
        # Grafana Cloud's Loki answers for 721 hours, and its Prometheus for 768.
        assert 0 < int(link["range"]["to"]) - int(link["range"]["from"]) <= 721 * 3_600_000


def test_parsers_find_a_mistake(expanded):
    """So the test above can fail."""
    assert [bool(link["errors"]) for link in expanded["misspelt"]["links"]] == [True, True]


def test_names_reach_the_query_as_text(expanded):
    """Signs that mean something in an address or a pattern arrive as they are, and quoted."""
    wanted = "|".join(rf"\Q{name}\E" for name in NAMES)

    for link in expanded["named"]["links"]:
        patterns = {json.loads(text) for text in re.findall(r'=~("[^"]*")', link["text"])}
        assert patterns - {".+"} == {wanted}
    assert any(f'tool.name="{NAMES[1]}"' in link["text"] for link in expanded["named"]["links"])


def test_panels_and_filters_ask_the_chosen_prometheus(expanded):
    """Only what its data source fills in is left in their queries."""
    left = {name for query in expanded["all"]["queries"] for name in re.findall(r"\$\w+", query)}

    assert set(expanded["all"]["sources"]) == {SOURCES["prometheus"]}
    assert left == {"$__range", "$__interval"}


def test_links_carry_the_filters_and_ask_for_what_is_sent(expanded):
    """Log records name no agent."""
    events = {event.name for section in SECTIONS for event in section.EVENTS}

    for link in expanded["all"]["links"]:
        text, is_trace = link["text"], link["source"]["type"] == "tempo"
        assert text.count('".*"=~' if is_trace else "every=~") == len(FILTERS) - (not is_trace)
        assert all(map(declared, re.findall(r"\bspan\.([\w.]+)", text))), text
        assert set(re.findall(r'event[:_]name="([^"]+)"', text)) <= events
