import json
from collections import Counter

import pytest

from tests.reports.work import agent, columns, event, report, task, tool
from tests.support.data import SAMPLES, corpus
from tests.support.otlp import points_in
from tests.support.run import cli, replayed


def _report(kind, *paths):
    return json.loads(cli("report", *paths, "--kind", kind, "--json").stdout)


def test_adoption():
    """Each kind of use is counted once, a subagent whose transcript is missing included."""
    hook = {"hook__name": "guard", "hook__event": "PreToolUse"}
    first = task(
        0,
        99,
        tool("Edit", 0, 1, event("hook", **hook, hook__decision="allow"), tool__lines_added=5),
        tool(
            "Edit",
            1,
            4,
            event("hook", **hook, hook__decision="block"),
            tool__lines_added=70,
            error="x",
        ),
        tool("Agent", 4, 8, agent("Explore", 5, 7), tool__subagent_type="Explore"),
        tool("Agent", 8, 14, tool__subagent_type="Explore"),
        tool("Skill", 14, 15, skill__name="review"),
        tool("get", 15, 16, mcp__server="tracker", error="404"),
        skill__name="review",
        command__name="/review",
    )
    declined = tool("Edit", 0, 2, outcome="cancelled", tool__lines_added=900)

    result = report("usage", first, task(0, 9, declined, skill__name="review"))

    keys = "name", "uses", "tasks", "failed", "failure_rate", "mean_duration_ms"
    assert columns(result["tools"], *keys, "error_types") == [
        ("Edit", 3, 2, 1, 0.5, 2_000, ["x"]),
        ("Agent", 2, 1, 0, 0, 5_000, []),
        ("Skill", 1, 1, 0, 0, 1_000, []),
        ("get", 1, 1, 1, 1, 1_000, ["404"]),
    ]
    assert columns(result["subagents"], *keys) == [("Explore", 2, 1, 0, 0, 4_000)]
    assert columns(result["skills"], "name", "uses") == [("review", 2)]
    assert columns(result["commands"], "name", "uses") == [("/review", 1)]
    assert columns(result["mcp_servers"], "name", "uses", "failed") == [("tracker", 1, 1)]
    assert result["hooks"] == [{"name": "guard", "event": "PreToolUse", "firings": 2, "blocked": 1}]
    keys = "estimated_lines_added", "tool_calls", "tool_calls_failed", "tool_failure_rate"
    assert columns([result["summary"]], *keys) == [(5, 7, 2, 0.333333)]


def test_a_log_of_failures_only_gives_no_rate():
    """Where successes go unlogged, one failure is not a rate of 100%."""
    calls = [tool("Shell", 0, 1, outcome="unknown") for _ in range(3)]

    result = report("usage", task(0, 9, *calls, tool("Shell", 1, 2, error="x"), source="cursor"))

    assert columns(result["tools"], "uses", "failed", "unknown", "failure_rate") == [
        (4, 1, 3, None)
    ]
    assert (result["mcp_servers"], result["skills"]) == ([], None)


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("claude-code", (1_498, 122_120, 4_444_389, 68_452_928, 305_467)),
        ("codex", (66, 364_695, 0, 1_908_992, 12_281)),
    ],
)
def test_real_logs(part, expected):
    """The totals are those that were counted apart from this program."""
    summary = _report("usage", corpus(part))["summary"]

    tokens = (f"{k}_tokens" for k in ("uncached_input", "cache_write", "cache_read", "output"))
    assert columns([summary], "model_calls", *tokens) == [expected]
    assert part == "codex" or summary["tool_calls"] == 1_552


@pytest.mark.parametrize("real", [False, True])
def test_agrees_with_the_traces(real):
    """Every task's row holds what a replay's spans add up to."""
    logs = corpus("") if real else SAMPLES
    spans = replayed(logs, "--settle", "0").spans

    result = _report("session", logs)

    tokens, errors, lengths = Counter(), Counter(), {}
    for span in spans:
        sides = (span.attributes.get(f"gen_ai.usage.{s}_tokens", 0) for s in ("input", "output"))
        tokens[span.trace] += sum(sides)
        errors[span.trace] += span.error
        if not span.parent:
            lengths[span.trace] = round((span.end - span.start) / 1e6, 3)
    # These logs have no clock, so the lengths of their spans are made up.
    for name in ("cursor", "headless/codex") * real:
        lengths |= {span.trace: 0 for span in replayed(corpus(name), "--settle", "0").spans}
    assert {
        row["trace_id"]: (row["tokens"] or 0, row["errors"] or 0, row["duration_ms"] or 0)
        for row in result["tasks"]
    } == {trace: (tokens[trace], errors[trace], length) for trace, length in lengths.items()}
    assert sum(row["tokens"] or 0 for row in result["agents"]) == tokens.total()
    cost = sum(span.attributes.get("agentic.cost.usd", 0) for span in spans)
    assert result["summary"]["estimated_cost_usd"] == pytest.approx(cost, abs=1e-6)


def test_agrees_with_the_metrics(tmp_path):
    """Retries, turns and violations are the dashboards' too."""
    cli("replay", SAMPLES, "--signals", "metrics", "--settle", "0", "--out", tmp_path)
    totals = Counter()
    for point in points_in(tmp_path):
        totals[point.name] += point.value

    usage, floor = (_report(kind, SAMPLES)["summary"] for kind in ("usage", "delegation"))

    assert (usage["retries"], usage["tool_calls"], floor["turns"], floor["violations"]) == tuple(
        totals[f"agentic.{name}"] for name in ("retries", "tool_calls", "delegations", "violations")
    )
    assert usage["retries"] > 0
