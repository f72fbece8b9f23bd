import json
import math
import re
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from grafana.queries import FILTERS
from grafana.render import rendered
from otel_bridge.model import SECOND, Node, Task, Usage
from otel_bridge.otlp import health
from otel_bridge.otlp.gauges import measure
from tests.support.data import ROOT, corpus
from tests.support.run import replayed
from tests.support.tasks import prepared
from tests.upgrade.support import CORPUS_TOKENS, SWARM, at_work, replay, send_gauges, write_ledger

FILES = {path.name: path.read_text() for path in (ROOT / "grafana/dashboards").glob("*.json")}
BOARDS = [json.loads(text) for text in FILES.values()]
PANELS = [panel for board in BOARDS for panel in board["panels"] if panel["type"] != "row"]
DAY = 86_400
# The corpus and the samples lie between these two dates.
START, END = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2025, 2027))
NOW = int(time.time())


def fill(query, step=DAY, **variables):
    """Put in what Grafana would."""
    values = dict.fromkeys(FILTERS, ".*") | variables
    values |= {"__range": f"{END - START}s", "__interval": f"{step}s"}
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)


def run(prometheus, target, step=DAY, **variables):
    """The numbers that a panel's query gives, by the series' label values."""
    query = fill(target["expr"], step, **variables)
    if target["instant"]:
        found = prometheus.api("query", query=query, time=NOW if "_watch_" in query else END)
    else:
        found = prometheus.api("query_range", query=query, start=START, end=END, step=step)
    return {
        " ".join(series["metric"].values()): [
            float(value) for _, value in series.get("values") or [series["value"]]
        ]
        for series in found["result"]
    }


def shown(prometheus, title, step=DAY, **variables):
    """What each panel of this title adds up to, by series."""
    results = [
        {name: sum(values) for name, values in run(prometheus, target, step, **variables).items()}
        for panel in PANELS
        if panel["title"] == title
        for target in panel["targets"]
    ]
    assert results and all(result == results[0] for result in results)
    return results[0]


def assert_corpus_tokens(prometheus):
    for step in (6 * 3600, 7 * DAY):
        assert shown(prometheus, "Tokens by type", step) == CORPUS_TOKENS
        for title in ("Tokens", "Tokens by source", "Tokens by model"):
            assert sum(shown(prometheus, title, step).values()) == sum(CORPUS_TOKENS.values())


both_forms = pytest.mark.parametrize("send", ["other", "prometheus"], indirect=True)
gauges_only = pytest.mark.parametrize("send", ["prometheus"], indirect=True)


@pytest.fixture
def send(start_collector, prometheus, request):
    """Replays through the Collector: as delta sums, unless the backend is named."""
    backend = getattr(request, "param", "other")
    collector = start_collector("local.yaml", PROMETHEUS_URL=prometheus.url)
    return lambda *args: replay(
        *args, "--signals", "metrics", "--endpoint", collector.http_endpoint, "--backend", backend
    )


def send_task(prometheus, repo, dollars, **labels):
    start = (END - 100 * DAY) * SECOND
    key, usage = f"{repo}{labels}", Usage(output=dollars * 40_000)
    call = Node("model_call", key + "/call", "claude-opus-5", start, start, usage=usage)
    task = Task(Node("task", key, "lead", start, start, children=[call]), "swarm", "swarm", start)
    prepared(task)
    task.root.attributes["vcs.repository.name"] = repo
    send_gauges(prometheus, measure(task, [task.root, call], labels))


def report(prometheus, machine, age, backlog=0, **labels):
    state = health.Health((NOW - age - 5) * SECOND, backlog)
    tasks = [at_work(NOW - age)]
    gauges = health.measure(state, (NOW - age) * SECOND, machine, labels, tasks, tasks)
    send_gauges(prometheus, gauges)


def test_files_are_what_the_generator_writes():
    """Run `python -m grafana` after changing a dashboard."""
    assert rendered() == FILES


def test_every_query_returns_data(send, prometheus, tmp_path):
    """Each panel and variable has something to show for the corpus and the swarm samples."""
    send(corpus("claude-code/projects"), SWARM, "--user", "u1", "--label", "team=web")
    send_task(prometheus, "shop", 1, user="u1")
    report(prometheus, "m1", 60, user="u1", team="web")

    for panel in PANELS:
        for target in panel["targets"]:
            values = [value for series in run(prometheus, target).values() for value in series]
            assert any(map(math.isfinite, values)), panel["title"]
    expected = {"source": "claude-code", "project": "shop", "agent": "senior-dev"}
    expected |= {"user": "u1", "team": "web", "repo": "shop"}
    for variable in (v for b in BOARDS for v in b["templating"]["list"] if v["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered = prometheus.api(f"label/{label}/values", **{"match[]": fill(selector)})
        assert expected[variable["name"]] in offered
    # A ratio shows zero for a part that does not exist, which would hide a misspelt name.
    send(write_ledger(tmp_path, "till", datetime(2026, 5, 1, tzinfo=UTC), ["fallback"]))
    used = set(re.findall(r"agentic_\w+(?={)", "".join(FILES.values())))
    assert used <= set(prometheus.api("label/__name__/values"))
    assert shown(prometheus, "Fallback rate by project") == {"till": 1, "shop": 0}


@both_forms
def test_totals_are_exact_and_stay_so(send, prometheus):
    """The panels agree with the corpus and its spans, also after a second replay and a restart."""
    logs = corpus("claude-code/projects")
    spans = replayed(logs).spans
    roles = Counter(span.role for span in spans)
    cost = sum(span.attributes.get("agentic.cost.usd", 0) for span in spans)
    found = [e.attributes for span in spans for e in span.events if e.name == "agentic.finding"]
    took = sum(span.end - span.start for span in spans if span.role == "task") / SECOND

    for again in ((), (), ("--resend",)):
        send(logs, *again)

        assert_corpus_tokens(prometheus)
        assert shown(prometheus, "Model calls") == {"": 1498}
        assert shown(prometheus, "Tool calls") == {"": 1552}
        assert shown(prometheus, "Tasks") == {"": roles["task"]}
        assert shown(prometheus, "Errors") == {"": sum(span.error for span in spans)}
        assert shown(prometheus, "Cost") == {"": pytest.approx(cost)}
        assert shown(prometheus, "Findings") == Counter(f["agentic.finding.kind"] for f in found)
        assert sum(shown(prometheus, "Where the time went").values()) == pytest.approx(took)
    prometheus.stop()
    prometheus.start()
    assert_corpus_tokens(prometheus)


@gauges_only
def test_totals_are_exact_from_two_machines_newest_first(send, prometheus, tmp_path):
    """Two ledgers send overlapping periods, the later period first."""
    logs = corpus("claude-code/projects")

    send(logs, "--since", "2026-01-01", "--state-dir", tmp_path / "one")
    assert 0 < shown(prometheus, "Tokens")[""] < sum(CORPUS_TOKENS.values())
    send(logs, "--until", "2026-05-18", "--state-dir", tmp_path / "two")

    assert_corpus_tokens(prometheus)


@both_forms
def test_tasks_that_end_together_all_count(send, prometheus, tmp_path):
    """Enough tasks with the same labels end in one second that some draw the same millisecond."""
    start = datetime(2026, 4, 30, 23, 59, 59, tzinfo=UTC)

    send(write_ledger(tmp_path, "till", start, ["completed"] * 800))

    assert shown(prometheus, "Dispatches") == {"": 800}
    assert shown(prometheus, "Dispatches by agent") == {"senior-dev": 800}


@gauges_only
def test_task_that_grew_and_is_sent_again_whole(send, prometheus, tmp_path):
    """A real session is sent as it grows, also in mid-response, and then once more."""
    whole = max(corpus("claude-code/projects").glob("*/*.jsonl"), key=lambda p: p.stat().st_size)
    lines = whole.read_bytes().splitlines(keepends=True)
    log = tmp_path / whole.name

    for end in (*range(7, len(lines), len(lines) // 6), len(lines)):
        log.write_bytes(b"".join(lines[:end]))
        send(log, "--settle", 0)
    send(log, "--settle", 0, "--resend")

    spans = replayed(log).spans
    roles = Counter(span.role for span in spans)
    names = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "agentic.cost.usd")
    into, out, cost = (sum(span.attributes.get(name, 0) for span in spans) for name in names)
    assert shown(prometheus, "Tokens") == {"": into + out}
    assert shown(prometheus, "Cost") == {"": pytest.approx(cost)}
    for title, role in (
        ("Tasks", "task"),
        ("Model calls", "model_call"),
        ("Tool calls", "tool_call"),
    ):
        assert shown(prometheus, title) == {"": roles[role]}


def test_orchestration_figures_of_the_sample(send, prometheus):
    """They are those that the sample's ledgers give, and the variables narrow them."""
    send(SWARM)

    assert shown(prometheus, "Dispatches") == {"": 5}
    assert shown(prometheus, "Dispatch success") == {"": 3 / 4}
    assert shown(prometheus, "Dispatch success", agent="senior-dev") == {"": 1 / 2}
    assert shown(prometheus, "Dispatch success", project="other") == {}
    assert shown(prometheus, "Delegation floor") == {"met": 1, "missed": 1}
    assert shown(prometheus, "Floor violations") == {"": 1}
    assert shown(prometheus, "Serial blockers") == {"conflict": 1}


def test_people_and_repositories(prometheus):
    """The bars add up to the whole, unnamed work included, and each filter narrows them."""
    send_task(prometheus, "shop", 1, user="u1", team="web")
    send_task(prometheus, "till", 2, user="u1", team="web")
    send_task(prometheus, "shop", 4, user="u2", team="data")
    send_task(prometheus, "", 8)

    assert shown(prometheus, "Cost by person") == {"u1": 3, "u2": 4, "unknown": 8}
    assert shown(prometheus, "Each person's cost over time") == {"u1": 3, "u2": 4, "unknown": 8}
    assert shown(prometheus, "Cost by team") == {"web": 3, "data": 4, "unknown": 8}
    assert shown(prometheus, "Cost by repository") == {"shop": 5, "till": 2, "unknown": 8}
    assert shown(prometheus, "Cost per person") == {"": 3.5}
    filters = ({}, {"user": "u2"}, {"team": "web"}, {"repo": "shop"})
    assert [shown(prometheus, "Cost", **chosen)[""] for chosen in filters] == [15, 4, 3, 5]


def test_fleet(prometheus, monkeypatch):
    """A machine counts once, with its newest report and version."""
    monkeypatch.setattr(health, "__version__", "1")
    report(prometheus, "m1", 4 * DAY, backlog=100, user="u1")
    report(prometheus, "m2", 5 * DAY, backlog=900, user="u2")
    monkeypatch.setattr(health, "__version__", "2")
    report(prometheus, "m2", 60, user="u2")

    assert shown(prometheus, "Machines") == {"": 2}
    assert shown(prometheus, "Machines by version") == {"1": 1, "2": 1}
    assert shown(prometheus, "Silent for three days") == {"": 1}
    assert shown(prometheus, "Silent for three days", user="u2") == {"": 0}
    assert shown(prometheus, "Waiting to be sent") == {"": 100}
    assert sorted(shown(prometheus, "Time since the last report").values()) == [60, 4 * DAY]
