"""report --kind coverage."""

import json

import pytest

from tests.native.support import Export, Interactive, pair, save
from tests.support.data import corpus
from tests.support.run import cli
from tests.support.transcripts import Transcript

CALLS = ("both_calls", "log_only_calls", "export_only_calls")


def coverage(*args):
    result = cli("report", *args, "--kind", "coverage", "--format", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_by_person_and_session(logs):
    """An export that stopped after one call, and a person with no log, each stand out."""
    stopped, other = Interactive(), Interactive("s2", **{"user.name": "kim"})
    archive = save("archive.jsonl", stopped.export.requests()[:3] + other.export.requests())

    report = coverage(stopped.save_log(logs), archive)

    sessions = {row["session"]: [row[key] for key in CALLS] for row in report["sessions"]}
    assert sessions == {"s1": [1, 5, 1], "s2": [0, 0, 7]}
    people = {row["user"]: row for row in report["people"]}
    assert people["kim"]["exported_share"] == 1
    # Five calls of 3 input tokens at $3 a million, 10 of output at $15, and 2,000 in all at $0.30.
    assert people[None]["log_only_usd"] == pytest.approx(0.001395)
    assert report["summary"]["vendor_usd"] == pytest.approx(0.07)


def test_cost_state_with_no_export(logs):
    """The last running total of each run is compared with the tasks up to it."""
    log = Transcript()
    for total in (0.1, 0.3, 0.05):
        log.user().answer().add("cost-state", totalCostUSD=total)
    log.user().answer().save(logs)

    report = coverage(logs)

    (row,) = report["costs"]
    assert (row["vendor_usd"], row["compared_usd"]) == pytest.approx((0.35, 3 * 0.000189))
    assert row["log_only_calls"] == 4 and any("export" in text for text in report["remarks"])


def test_export_of_metrics_alone(logs):
    """What the metrics recorded stands beside the log's cost, and adds nothing to it."""
    Transcript().turn().save(logs)
    export = Export("claude-code", "claude_code.", **{"session.id": "s1"}).event("x", 5)
    record = export.records[0][2]
    point = {"timeUnixNano": record["timeUnixNano"], "attributes": record["attributes"]}
    metric = {"name": "claude_code.cost.usage", "sum": {"dataPoints": [point | {"asDouble": 0.5}]}}
    request = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}

    summary = coverage(logs, save("metrics.jsonl", [request, request]))["summary"]

    assert (summary["metrics_usd"], summary["log_only_calls"]) == (0.5, 2)


def test_real_figures_agree():
    """Our cost is that of a real Claude Code stream, and Copilot's charge for the real sessions."""
    claude, copilot = (
        coverage(path)["summary"] for path in (pair("claude-code")[0], corpus("copilot"))
    )

    assert claude["vendor_usd"] == claude["compared_usd"] == 0.082992
    assert copilot["vendor_usd"] == pytest.approx(copilot["compared_usd"], rel=0.02)
    assert copilot["vendor_usd"] > 0.05
