"""The OpenTelemetry Collector, running a file of collector-config/ as it is shipped."""

from pathlib import Path

from tests.backends.server import Server, installed
from tests.support.data import ROOT
from tests.support.ports import free_ports

CONFIGS = ROOT / "collector-config"


class Collector(Server):
    """`settings` are the environment variables that the config reads."""

    def __init__(self, folder: Path, config: str | Path, **settings: object) -> None:
        self.http_port, self.grpc_port, nowhere = free_ports(3)
        # A backend that the test leaves out must not fall back to its usual port.
        env = dict.fromkeys(
            ("TRACES_URL", "PROMETHEUS_URL", "LOKI_URL"), f"http://127.0.0.1:{nowhere}"
        )
        env["KAFKA_BROKER"] = f"127.0.0.1:{nowhere}"
        settings |= {"HTTP_PORT": self.http_port, "GRPC_PORT": self.grpc_port}
        env |= {name: str(value) for name, value in settings.items()}
        super().__init__([installed("bin/otelcol"), "--config", CONFIGS / config], folder, [], env)
        scheme = "https" if "TLS_CERT" in settings else "http"
        self.http_endpoint = f"{scheme}://127.0.0.1:{self.http_port}"
        self.grpc_endpoint = f"{scheme}://127.0.0.1:{self.grpc_port}"
        self._starts = 0

    def start(self) -> None:
        self._starts += 1
        super().start()

    def ready(self) -> bool:
        # Not every config listens on a port.
        return self.log().count("Everything is ready") == self._starts
