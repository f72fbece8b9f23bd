import subprocess
import time
import tomllib

import pytest
import yaml

from otel_bridge.analysis.budget import parse
from otel_bridge.analysis.budget_rules import rules_file
from otel_bridge.errors import SettingsError
from otel_bridge.model import SECOND
from otel_bridge.otlp import health
from tests.backends.collector import CONFIGS
from tests.backends.server import installed
from tests.upgrade.support import at_work, send_gauges


def budget(text):
    return parse(tomllib.loads(text)["budget"])


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("[budget.user]\nu1 = 5\n'*' = 2", {"user": {"u1": 5, "*": 2}}),
        ("[budget.users.u1]\nmonthly_usd = 5", {"user": {"u1": 5}}),
        ("[budget.user]\nfirst.last = 5", {"user": {"first.last": 5}}),
        ("[budget.per_user]\nmonthly_usd = 2", {"user": {"*": 2}}),
        ("[budget]\nmonthly_usd_per_user = 2", {"user": {"*": 2}}),
        ("[budget]\nper_repo_monthly_usd = 2", {"repo": {"*": 2}}),
        ("[budget.repositories]\nshop = { monthly_usd = 5 }", {"repo": {"shop": 5}}),
        ("[budget.label.team]\nweb = 5", {"team": {"web": 5}}),
        ("[budget.labels.team.web]\nmonthly_usd = 5", {"team": {"web": 5}}),
        ("[budget.labels]\n'team=web' = 5", {"team": {"web": 5}}),
        ("[budget.team]\nweb = 5", {"team": {"web": 5}}),
    ],
)
def test_ways_to_write_a_limit(text, limits):
    """Each gives the same kind of result."""
    assert budget(text).limits == limits


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[budget]\nmontly_usd = 5", "montly_usd: unknown key"),
        ("[budget]\nmonthly_usd = '5'", "monthly_usd: expected dollars"),
        ("[budget]\nmonthly_usd = nan", "monthly_usd: expected dollars"),
        ("[budget]\nwarn_at = 80", "warn_at"),
        ("[budget]\nlabel = 5", "label: expected a table"),
        ("[budget.user]\nu1 = -1", "user.u1"),
        ("[budget.user.u1]\nweekly_usd = 1", "user.u1.weekly_usd"),
        ("[budget]\nuser.u1 = 1\nusers.u1 = 2", "two limits"),
    ],
)
def test_wrong_budget(text, named):
    """The message names the key."""
    with pytest.raises(SettingsError, match=named):
        budget(text)


def promtool_test(folder, rules, series, expected):
    """Runs rules over samples that are 12 hours apart, from the start of 1970."""
    cases = [
        {"eval_time": when, "alertname": name, "exp_alerts": alerts}
        for when, name, alerts in expected
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    plan = {
        "rule_files": [str(rules)],
        "evaluation_interval": "12h",
        "tests": [{"interval": "12h", "input_series": inputs, "alert_rule_test": cases}],
    }
    (folder / "plan.yaml").write_text(yaml.safe_dump(plan))
    for command in (("check", "rules", rules), ("test", "rules", folder / "plan.yaml")):
        result = subprocess.run([installed("bin/promtool"), *command], capture_output=True)
        assert result.returncode == 0, (result.stdout + result.stderr).decode()


def alert(summary, **labels):
    return {"exp_labels": labels, "exp_annotations": {"summary": summary}}


def test_budget_alerts_follow_the_calendar_month(tmp_path):
    """They fire at each kind of limit, hold until the 31st, and start again from zero."""
    limits = """[budget]
        monthly_usd = 200
        user = { 'u"1' = 100, "*" = 10 }
        label.cost-centre.web = 50"""
    (tmp_path / "rules.yaml").write_text(rules_file(budget(limits)))
    # The second sample is at noon on 1 January, and the 64th at noon on 1 February.
    series = {
        r'agentic_cost_usd{user="u\"1", cost_centre="web"}': "_ 45 _ 45",
        'agentic_cost_usd{user="u2"}': "_ 11 _x61 9",
        "agentic_cost_usd": "_ 100",
    }

    def over(who, dollars, **labels):
        summary = f"{who} has spent ${dollars}.00 this month, more than the budget."
        return alert(summary, severity="critical", **labels)

    def near(who, dollars, **labels):
        summary = f"{who} has spent ${dollars}.00 this month, at least 80% of the budget."
        return alert(summary, severity="warning", **labels)

    january = [
        over("Everyone together", 201, budget="overall"),
        over("user u2", 11, budget="user", user="u2"),
        over("cost_centre web", 90, budget="cost_centre", cost_centre="web"),
    ]
    expected = [
        ("30d12h", "BudgetExceeded", january),
        ("30d12h", "BudgetNearlySpent", [near('user u"1', 90, budget="user", user='u"1')]),
        ("31d12h", "BudgetExceeded", []),
        ("31d12h", "BudgetNearlySpent", [near("user u2", 9, budget="user", user="u2")]),
    ]
    promtool_test(tmp_path, tmp_path / "rules.yaml", series, expected)


def test_silent_machine_is_named(tmp_path):
    """A machine that goes on under a new version is not, nor one that was off for a weekend."""
    name = "otel_bridge_watch_heartbeat_seconds"
    series = {
        name + '{machine="m1", user="u1", version="1"}': "0 43200",
        name + '{machine="m2", version="1"}': "0",
        name + '{machine="m2", version="2"}': "0+43200x10",
    }
    silent = alert(
        "Machine m1 of u1 has sent nothing for 3d 12h 0m 0s.",
        severity="warning",
        machine="m1",
        user="u1",
    )

    expected = [("3d", "MachineSilent", []), ("4d", "MachineSilent", [silent])]
    promtool_test(tmp_path, CONFIGS / "backends/alerts.yaml", series, expected)


def test_stuck_agent_is_named(tmp_path):
    """The alert ends once the call has its result."""
    series = {'otel_bridge_watch_open_call_seconds{machine="m1"}': "30 660 0"}
    summary = "A tool call on machine m1 has had no result for 11m 0s."
    stuck = [alert(summary, severity="warning", machine="m1")]

    expected = [("0h", "AgentStuck", []), ("12h", "AgentStuck", stuck), ("1d", "AgentStuck", [])]
    promtool_test(tmp_path, CONFIGS / "backends/alerts.yaml", series, expected)


def test_plan_is_unused_once_its_window_is_over():
    """The log's last figure would otherwise stand for days."""
    task, now = at_work(10**9), (10**9 + 301 * 60) * SECOND

    *_, plan = health.measure(health.Health(), now, "m1", {}, [], [task])

    assert (plan["name"], plan["gauge"]["dataPoints"][0]["asDouble"]) == (health.PLAN.name, 0)


def test_health_in_the_real_prometheus(prometheus):
    """Each figure has the name that the alert and the manual use, and no label names the host."""
    now = int(time.time()) - 4 * 86_400
    state = health.Health((now - 60) * SECOND, 2048, 3, 2, 1)
    machine = health.machine_id("a-persons-laptop", "/home/a-person/state")
    tasks = [at_work(now)]

    send_gauges(prometheus, health.measure(state, now * SECOND, machine, {}, tasks, tasks))

    found = prometheus.api("query", query=f'{{machine="{machine}"}}', time=now)["result"]
    values = {series["metric"]["__name__"]: int(series["value"][1]) for series in found}
    assert {name.removeprefix("otel_bridge_watch_"): value for name, value in values.items()} == {
        "heartbeat_seconds": now,
        "last_success_seconds": now - 60,
        "backlog_bytes": 2048,
        "unreadable_records": 3,
        "unknown_record_types": 2,
        "unpriced_models": 1,
        "running_tasks": 1,
        "open_call_seconds": 700,
        "plan_used_percent": 80,
    }
    assert "person" not in str(found)
    rule = prometheus.api("rules", **{"rule_name[]": "MachineSilent"})["groups"][0]["rules"][0]
    assert prometheus.api("query", query=rule["query"])["result"][0]["metric"] == {
        "machine": machine
    }
