"""A home folder with every agent's real logs in its usual place."""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from tests.pipeline.test_real_backends import assert_stored
from tests.pipeline.test_watch import watching
from tests.sources.agents.test_pi import header, prompt, reply
from tests.sources.reading import write
from tests.support.data import DATA, corpus
from tests.support.otlp import Span, spans_in, totals
from tests.support.run import cli, replayed, wait_until
from tests.upgrade.support import assert_sums

PLACES = {
    "claude-code": ".claude",
    "codex": ".codex",
    "gemini": ".gemini",
    "copilot": ".copilot",
    "opencode": ".local/share/opencode",
    "pi": ".pi",
    "cursor": ".cursor",
    "vscode": ".config/Code/User",
    "cline": ".cline/data",
    "roo": ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline",
    "antigravity": ".gemini/antigravity-cli",
    "kilo": ".local/share/kilo",
    "omp": ".omp/agent/sessions",
}
EDITORS = {
    "vscode": "vscode",
    "cline": "cline/data",
    "roo": "cline/globalStorage/rooveterinaryinc.roo-cline",
    "antigravity": "antigravity",
    "kilo": "kilo",
}
# From the corpus's table: model calls, then uncached, cache-write, cache-read and output tokens.
RIGHT = {
    "claude-code": (1498, 122_120, 4_444_389, 68_452_928, 305_467),
    "codex": (66, 364_695, 0, 1_908_992, 12_281),
    "gemini": (54, 468_674, 0, 170_187, 14_626),
    "copilot": (44, 133_338, 25_105, 209_991, 18_633),
    "opencode": (110, 1_486_622, 0, 4_570_712, 24_471),
    "pi": (770, 1_012_966, 4_296_232, 72_230_429, 167_075),
    "cursor": (17, 0, 0, 0, 0),
    "vscode": (24, 31_208, 0, 40_463, 2_701),
    "cline": (37, 96_218, 0, 1_955_924, 10_864),
    "roo": (57, 291_831, 689_253, 1_708_027, 37_759),
    "antigravity": (47, 14_438, 0, 40_697, 851),
    "kilo": (12, 206_769, 0, 294_784, 1_578),
    # Invented, as the corpus has none.
    "omp": (1, 10, 30, 200, 4),
}
SUMS = [sum(column) for column in zip(*RIGHT.values(), strict=True)]


def move_in(home, source):
    """All of an agent's logs appear at once."""
    place = home / PLACES[source]
    place.parent.mkdir(parents=True, exist_ok=True)
    if source == "omp":
        session = [{"type": "title", "v": 1, "title": "Tests"}, header(), prompt(1), reply(3)]
        write(home / "arriving/-shop/2026-06-01T08-00-00-000Z_s1.jsonl", session)
    else:
        logs = corpus(EDITORS[source], "editors") if source in EDITORS else corpus(source)
        shutil.copytree(logs, home / "arriving")
    (home / "arriving").rename(place)


def by_source(spans):
    sources = {
        span.trace: span.attributes["otel_bridge.source"] for span in spans if not span.parent
    }
    grouped = defaultdict(list)
    for span in spans:
        grouped[sources.get(span.trace)].append(span)
    return {source: (totals(own)[0], *totals(own)[2:]) for source, own in grouped.items()}


def test_one_report_and_one_set_of_backends(home, jaeger, prometheus):
    """The report, Jaeger and Prometheus all have the right totals."""
    for source in PLACES:
        move_in(home, source)

    sent = replayed("--endpoint", jaeger.http_endpoint, "--settle", 0)
    measured = cli(
        "replay", "--endpoint", prometheus.otlp_endpoint, "--signals", "metrics", "--settle", 0
    )
    summary = json.loads(cli("report", "--format", "json").stdout)["summary"]
    checked = cli("verify", "--endpoint", jaeger.http_endpoint, "--query-url", jaeger.query_url)

    assert (sent.exit_code, checked.exit_code) == (0, 0), checked.output
    assert_stored(jaeger, sent.spans)
    traces = {span.trace for span in sent.spans}
    assert by_source([Span.of(span) for one in traces for span in jaeger.spans(one)]) == RIGHT
    kinds = ("uncached_input", "cache_write", "cache_read", "output")
    assert [summary["model_calls"], *(summary[f"{kind}_tokens"] for kind in kinds)] == SUMS
    assert measured.exit_code == 0, measured.stderr
    by_type = dict(zip(("input", *kinds[1:]), SUMS[1:], strict=True))
    assert_sums(prometheus, "agentic_tokens", "type", by_type)
    tokens = {source: sum(row[1:]) for source, row in RIGHT.items() if any(row[1:])}
    assert_sums(prometheus, "agentic_tokens", "source", tokens)


def test_watch_follows_each(home):
    """An agent that is first used while it runs is picked up, well before the next rescan."""
    with watching("--out", "out", "--settle", 0):
        for source in PLACES:
            move_in(home, source)

            wait_until(lambda s=source: by_source(spans_in("out")).get(s) == RIGHT[s], seconds=45)


@pytest.mark.parametrize("agent", sorted(path.name for path in (DATA / "agents").iterdir()))
def test_fixed_words_in_capitals_and_times_in_seconds(agent):
    """They give the same spans."""
    logs = shutil.copytree(DATA / "agents" / agent, Path(agent))

    def spans():
        found = replayed(logs, "--settle", 0).spans
        return [(s.name, s.start // 10**9, s.attributes.get("agentic.outcome")) for s in found]

    before = spans()
    for path in logs.rglob("*.json*"):
        text = re.sub(
            r'("(?:type|role|status|stopReason)": ?)("[^"]*")',
            lambda m: m[1] + m[2].upper(),
            path.read_text(),
        )
        path.write_text(
            re.sub(r'("(?:timestamp|created|completed|start|end)": ?1\d{9})\d{3}\b', r"\1", text)
        )

    assert spans() == before != []
