import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from grafana.boards import DISPATCH_SLO, FALLBACK_LIMIT
from tests.backends.collector import CONFIGS
from tests.backends.jaeger import Jaeger
from tests.backends.prometheus import SHIPPED, Prometheus
from tests.backends.server import installed
from tests.support.data import ROOT
from tests.support.run import replayed, wait_until
from tests.upgrade.support import SWARM, assert_arrive, replay, write_ledger


def test_stock_prometheus_refuses_history(start_collector, tmp_path):
    """The shipped settings are needed, and without them the bridge does not report success."""
    (tmp_path / "stock.yaml").write_text("{}")
    with Prometheus(tmp_path, tmp_path / "stock.yaml") as stock:
        stock.add_current_sample()
        endpoint = start_collector("local.yaml", PROMETHEUS_URL=stock.url).http_endpoint

        replay(SWARM, "--signals", "metrics", "--endpoint", endpoint, exit_code=1)

        assert stock.sums("agentic_dispatches") == {}


def test_promtool_accepts_the_settings_and_rules():
    """It reads the rule file that the settings name."""
    command = [installed("bin/promtool"), "check", "config", SHIPPED]

    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert "5 rules found" in result.stdout


def test_alerts_pick_out_the_projects_past_their_limits(prometheus, tmp_path):
    """A project exactly on a limit, or with too few dispatches, raises nothing."""
    earlier = datetime.now(UTC) - timedelta(hours=6)
    for project, endings in {
        "failing": ["failed"] * 2 + ["completed"] * 48,
        "on-the-objective": ["failed"] + ["completed"] * 49,
        "falling-back": ["fallback"] * 4 + ["completed"] * 6,
        "on-the-limit": ["fallback"] * 3 + ["completed"] * 7,
        "quiet": ["failed", "fallback"],
    }.items():
        write_ledger(tmp_path, project, earlier, endings)

    replay(tmp_path, "--signals", "metrics", "--endpoint", prometheus.otlp_endpoint)

    rules = {rule["name"]: rule["query"] for rule in prometheus.api("rules")["groups"][0]["rules"]}
    assert {
        name: [found["metric"]["project"] for found in prometheus.api("query", query=q)["result"]]
        for name, q in rules.items()
    } == {
        "DispatchSuccessBelowSLO": ["failing"],
        "FallbackRateHigh": ["falling-back"],
        "AgentStuck": [],
        "MachineSilent": [],
    }
    assert rules["DispatchSuccessBelowSLO"].endswith(f"< {DISPATCH_SLO}")
    assert rules["FallbackRateHigh"].endswith(f"> {FALLBACK_LIMIT}")


def test_jaeger_finds_an_old_failure_after_a_restart(tmp_path):
    """The shipped settings keep one copy of a trace on disk, searchable by its own date."""
    spans = replayed(SWARM).spans
    with Jaeger(tmp_path, CONFIGS / "backends/jaeger.yaml") as jaeger:
        replay(SWARM, "--endpoint", jaeger.http_endpoint)
        jaeger.stop()
        jaeger.start()
        assert_arrive(jaeger, spans)
        replay(SWARM, "--endpoint", jaeger.http_endpoint, "--resend")

        start = spans[0].start // 1000
        search = {
            "service": spans[0].resource["service.name"],
            "tags": '{"error": "true"}',
            "start": start - 3600 * 10**6,
            "end": start + 3600 * 10**6,
        }
        found = jaeger.http.get(f"{jaeger.query_url}/api/traces", params=search).json()["data"]

        assert [int(trace["traceID"], 16) for trace in found] == [int(spans[0].trace, 16)]
        assert_arrive(jaeger, spans)


@pytest.mark.parametrize("stack", ["jaeger", "grafana"])
def test_compose_file_is_pinned_private_and_complete(stack):
    """Images have a full version, ports are on loopback, and all that is mounted exists."""
    compose = yaml.safe_load((CONFIGS / f"compose.{stack}.yaml").read_text())

    for service in compose["services"].values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for volume in service["volumes"]:
            origin = volume.partition(":")[0]
            assert origin in compose["volumes"] or (CONFIGS / origin).exists()


def test_no_config_listens_beyond_loopback_by_default():
    """Only a Compose file opens a listener, and only inside its container."""
    files = set(CONFIGS.rglob("*.yaml")) - set(CONFIGS.glob("compose.*"))
    # Tempo's file is for the Compose network alone.
    files.remove(CONFIGS / "backends/tempo.yaml")

    endpoints = [found for path in files for found in re.findall("endpoint: .*", path.read_text())]

    assert endpoints and all("127.0.0.1" in endpoint for endpoint in endpoints)


def test_compose_runs_the_releases_that_are_tested():
    """A pin that moves in one place has to move in the other."""
    images = (CONFIGS / "compose.grafana.yaml").read_text()
    modules = "".join(path.read_text() for path in ROOT.glob("tests/backends/*/go.mod"))

    collector = re.search(r"collector-contrib:(\S+)", images)[1]
    major, minor, patch = re.search(r"prometheus:v(\S+)", images)[1].split(".")

    assert f"collector/otelcol v{collector}" in modules
    assert f"prometheus/prometheus v0.{major}{minor:0>2}.{patch}" in modules


def test_new_prometheus_is_not_empty_for_long(tmp_path):
    """An empty one loses some of a backfill whose sums and histograms arrive side by side."""
    with Prometheus(tmp_path) as prometheus:
        wait_until(lambda: prometheus.sums("otel_bridge_clock"), seconds=30)
