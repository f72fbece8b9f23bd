"""Prometheus 3, with the settings and alert rules that collector-config/ ships."""

import time
from pathlib import Path
from typing import Any

from tests.backends.collector import CONFIGS
from tests.backends.server import Server, installed
from tests.support.ports import free_ports

SHIPPED = CONFIGS / "backends/prometheus.yaml"


def without_rules(folder: Path) -> Path:
    """The shipped settings, for a test that sets the clock: a rule writes a current sample."""
    config = folder / "prometheus.yaml"
    config.write_text(SHIPPED.read_text().partition("rule_files")[0])
    return config


class Prometheus(Server):
    """Keeps its data over a restart."""

    def __init__(self, folder: Path, config: Path = SHIPPED, *flags: str) -> None:
        ports = [port] = free_ports(1)
        command: list[str | Path] = [
            installed("bin/prometheus"),
            f"--config.file={config}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--web.enable-otlp-receiver",
            "--enable-feature=created-timestamp-zero-ingestion",
            *flags,
        ]
        super().__init__(command, folder, ports)
        self._has_clock = config == SHIPPED
        self.url = f"http://127.0.0.1:{port}"
        self.otlp_endpoint = f"{self.url}/api/v1/otlp"

    def ready(self) -> bool:
        if not (super().ready() and self.http.get(f"{self.url}/-/ready", timeout=60).ok):
            return False
        # Old data are safe only after the shipped rule's first sample, a second after the start.
        return not self._has_clock or bool(self.api("query", query="otel_bridge_clock")["result"])

    def add_current_sample(self, hours_ago: int = 0) -> None:
        """Make the database like one in use. An empty one takes samples of any age."""
        point = {"timeUnixNano": str(time.time_ns() - hours_ago * 3600 * 10**9), "asInt": "1"}
        metric = {"name": "current", "gauge": {"dataPoints": [point]}}
        request = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}
        reply = self.http.post(f"{self.otlp_endpoint}/v1/metrics", json=request, timeout=60)
        reply.raise_for_status()

    def api(self, path: str, **params: object) -> Any:
        """Return the data of a reply from the HTTP API."""
        text = {name: str(value) for name, value in params.items()}
        reply = self.http.get(f"{self.url}/api/v1/{path}", params=text, timeout=120)
        assert reply.ok, f"{reply.text} for {params}"
        return reply.json()["data"]

    def sums(self, metric: str, by: str = "", over: str = "sum") -> dict[str, float]:
        """Return a metric's total over all time, for each value of one label.

        For a counter, `over` is "last".
        """
        query = f"sum by ({by}) ({over}_over_time({metric}[10y]))"
        found = self.api("query", query=query)["result"]
        return {series["metric"].get(by, ""): float(series["value"][1]) for series in found}
