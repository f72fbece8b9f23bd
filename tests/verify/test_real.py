"""`verify`, and what replay knows of a backend, against the real servers."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.backends.jaeger import IN_MEMORY, Jaeger
from tests.backends.mlflow import MLflow
from tests.backends.prometheus import Prometheus, without_rules
from tests.export.test_exclude import exclude
from tests.support.data import DATA, SAMPLES, corpus
from tests.support.otlp import totals
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, history, usage


def verify(endpoint, query, *flags):
    result = cli("verify", "--endpoint", endpoint, "--query-url", query, "--json", *flags)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def test_emptied_jaeger(jaeger):
    """All of the corpus is found, then missed, then sent again without its path being named."""
    to = (jaeger.http_endpoint, jaeger.query_url, "--wait", 0)
    flags = ("--endpoint", to[0], "--query-url", to[1], "--content", "none", "--user", "ada")
    run = replayed(corpus("claude-code"), SAMPLES, *flags)
    traces = {span.trace for span in run.spans}
    found = verify(*to)
    assert run.summary["deliveries"][0]["verified"]
    assert (found["exit_code"], found["checked_spans"]) == (0, len(run.spans))
    assert found["found_tokens"] == found["tokens"] == sum(totals(run.spans)[2:])
    before = {trace: jaeger.spans(trace) for trace in traces}
    jaeger.stop()
    jaeger.start()

    lost, repaired = verify(*to), verify(*to, "--repair")

    assert (lost["exit_code"], set(lost["missing_traces"]), lost["found_tokens"]) == (1, traces, 0)
    assert "restart" in lost["advice"][0] and "ttl.spans" in lost["advice"][1]
    assert (repaired["exit_code"], repaired["repaired_traces"]) == (0, len(traces))
    assert {trace: jaeger.spans(trace) for trace in traces} == before


def test_jaeger_that_lost_one_trace(tmp_path, logs):
    """Its store has room for six traces, so a seventh pushes the first out. Only that one goes."""
    config = tmp_path / "small.yaml"
    config.write_text(IN_MEMORY.read_text().replace("100000", "6"))
    history(logs, sessions=3, turns=2)
    with Jaeger(tmp_path / "jaeger", config) as jaeger:
        flags = ("--endpoint", jaeger.http_endpoint, "--query-url", jaeger.query_url, "--wait", 0)
        traces = {span.trace for span in replayed(logs, *flags[:2]).spans}
        other = Transcript("other").turn().save(tmp_path)
        cli("replay", other, *flags[:2], "--state-dir", "elsewhere")
        (gone,) = (trace for trace in traces if not jaeger.spans(trace))

        result = cli("verify", *flags)
        repair = json.loads(cli("verify", *flags, "--repair", "--json").stdout)

        assert (result.exit_code, "1 trace, from 2026-05-" in result.stdout) == (1, True)
        assert gone in result.stdout and "max_traces" in result.stdout
        assert (repair["repaired_traces"], len(jaeger.spans(gone))) == (1, 4)
        # The repair has pushed out another, and that is no success.
        assert (repair["exit_code"], len(repair["missing_traces"])) == (1, 1)


def test_phoenix(phoenix, logs):
    """It stores late, and a project that was deleted is filled again."""
    expected = history(logs)
    to = (phoenix.http_endpoint, phoenix.http_endpoint, "--header", "x-project-name=shop")
    cli("replay", logs, "--endpoint", to[0], *to[2:])
    found = verify(*to)
    assert (found["exit_code"], found["backend"], found["checked_spans"]) == (
        0,
        "Phoenix",
        expected,
    )
    phoenix.http.delete(f"{to[0]}/v1/projects/shop", timeout=60).raise_for_status()

    assert len(verify(*to, "--wait", 0)["missing_traces"]) == 6
    repaired = verify(*to, "--repair", "--wait", 20)
    assert (repaired["exit_code"], repaired["repaired_traces"]) == (0, 6)


@pytest.mark.parametrize("form", ["gauge", "delta"])
def test_emptied_prometheus(tmp_path, start_collector, form):
    """Tokens are exact, then missed, then exact again. Deltas go through a Collector."""
    with Prometheus(tmp_path) as prometheus:
        endpoint = prometheus.otlp_endpoint
        if form == "delta":
            endpoint = start_collector("local.yaml", PROMETHEUS_URL=prometheus.url).http_endpoint
        to = (endpoint, prometheus.url, "--wait", 0)
        flags = ("--endpoint", to[0], "--query-url", to[1], "--signals", "metrics", "--user", "ada")
        run = replayed(SAMPLES, DATA / "agents", *flags)
        sums, found = prometheus.sums("agentic_tokens", "user"), verify(*to)
        assert run.summary["deliveries"][0]["verified"]
        assert (found["exit_code"], found["found_tokens"]) == (0, found["tokens"])
        assert sums == {"ada": found["tokens"]}
        tasks = prometheus.sums("agentic_tasks")
        prometheus.stop()
        (tmp_path / "data").rename(tmp_path / "lost")
        prometheus.start()

        lost, repaired = verify(*to), verify(*to, "--repair")

        assert (lost["exit_code"], "retention.time" in str(lost["advice"])) == (1, True)
        assert (repaired["exit_code"], prometheus.sums("agentic_tokens", "user")) == (0, sums)
        assert prometheus.sums("agentic_tasks") == tasks


def test_deltas_of_one_task_among_others(tmp_path, logs, start_collector):
    """Only the task that Prometheus lacks goes again, though the next began seconds later."""
    session = Transcript().turn()
    with Prometheus(tmp_path) as prometheus:
        to = (
            "--endpoint",
            start_collector("local.yaml", PROMETHEUS_URL=prometheus.url).http_endpoint,
        )
        cli("replay", session.save(logs), *to, "--signals", "metrics")
        prometheus.stop()
        (tmp_path / "data").rename(tmp_path / "lost")
        prometheus.start()
        cli(
            "replay", session.user(after=5).answer().close().save(logs), *to, "--signals", "metrics"
        )

        repaired = verify(to[1], prometheus.url, "--wait", 0, "--repair")

        assert (repaired["exit_code"], repaired["repaired_traces"]) == (0, 1)
        assert prometheus.sums("agentic_tasks") == {"": 2}


@pytest.mark.parametrize("in_use", [False, True])
def test_prometheus_with_its_defaults(tmp_path, logs, in_use):
    """An empty one would accept old samples and delete them. They go once it is set up for them."""
    config = tmp_path / "prometheus.yaml"
    config.write_text("{}")
    history(logs)
    Transcript("young", start=datetime.now(UTC) - timedelta(minutes=10)).turn().save(logs)
    with Prometheus(tmp_path, config) as prometheus:
        if in_use:
            prometheus.add_current_sample()
        replay = ("replay", logs, "--endpoint", prometheus.otlp_endpoint, "--signals", "metrics")

        first, second = cli(*replay), cli(*replay)

        assert (first.exit_code, prometheus.sums("agentic_tasks")) == (1, {"": 1})
        assert "6 tasks" in first.stderr and "out_of_order_time_window" in first.stderr
        assert "left out 6 old tasks" in second.stdout
        prometheus.stop()
        without_rules(tmp_path)
        prometheus.start()
        assert (cli(*replay).exit_code, prometheus.sums("agentic_tasks")) == (0, {"": 7})


@pytest.mark.parametrize("asked", [False, True])
def test_prometheus_with_its_defaults_behind_a_collector(tmp_path, logs, start_collector, asked):
    """Its setting is named after its refusal, and before an empty one would take old samples."""
    (config := tmp_path / "prometheus.yaml").write_text("{}")
    history(logs)
    with Prometheus(tmp_path, config) as prometheus:
        if not asked:
            prometheus.add_current_sample()
        endpoint = start_collector("local.yaml", PROMETHEUS_URL=prometheus.url).http_endpoint
        query = ("--query-url", prometheus.url) if asked else ()

        run = cli("replay", logs, "--endpoint", endpoint, "--signals", "metrics", *query)

    assert (run.exit_code, "out_of_order_time_window" in run.stderr) == (1, True)


def test_metrics_of_two_names(prometheus, logs):
    """Nothing seems missing because some of it was sent before --user was set."""
    history(logs)
    to = ("--endpoint", prometheus.otlp_endpoint, "--signals", "metrics")
    cli("replay", logs, *to, "--session", "s0", "--user", "ada")
    cli("replay", logs, *to)

    assert verify(prometheus.otlp_endpoint, prometheus.url, "--wait", 0)["exit_code"] == 0


def test_mlflow(tmp_path, home):
    """It passes `setup`, and shows our cost, which has the price of one-hour cache writes."""
    writes = {"cache_creation_input_tokens": 90_000}
    writes["cache_creation"] = {"ephemeral_1h_input_tokens": 90_000}
    session = Transcript().user().tool("Read", "t1").answer(tokens=usage(**writes)).close()
    session.save(home / ".claude/projects/p")
    with MLflow(tmp_path) as mlflow:
        experiment = mlflow.experiment("agents")
        setup = ("setup", "--endpoint", mlflow.url, "--user", "ada", "--yes", "--no-service")
        without = cli(*setup)
        assert (without.exit_code, "--header x-mlflow-experiment-id=" in without.stderr) == (
            1,
            True,
        )

        assert cli(*setup, "--header", f"x-mlflow-experiment-id={experiment}").exit_code == 0
        assert cli("doctor").exit_code == 0
        summary = json.loads(cli("replay", "--json").stdout)

        (trace,) = mlflow.traces(experiment)
        assert summary["exit_code"] == 0
        cost = json.loads(trace["mlflow.trace.cost"])["total_cost"]
        assert cost == pytest.approx(summary["cost_usd"], abs=1e-6) and cost > 0.54


def test_phoenix_project_with_a_slash(phoenix, logs):
    """It is found by its id."""
    expected = history(logs, sessions=1)
    to = (phoenix.http_endpoint, phoenix.http_endpoint, "--header", "x-project-name=acme/shop")
    cli("replay", logs, "--endpoint", to[0], *to[2:])

    found = verify(*to)

    assert (found["exit_code"], found["checked_spans"]) == (0, expected)


def test_repair_of_excluded_work(jaeger, logs):
    """It stays missing, and the user is told why."""
    history(logs, sessions=1)
    cli("replay", logs, "--endpoint", jaeger.http_endpoint)
    jaeger.stop()
    jaeger.start()
    exclude("shop")
    to = ("--endpoint", jaeger.http_endpoint, "--query-url", jaeger.query_url)

    result = cli("verify", *to, "--repair", "--wait", 0)

    assert (result.exit_code, jaeger.search("claude-code", {})) == (1, [])
    assert "What exclude holds back is not sent again" in result.stderr
