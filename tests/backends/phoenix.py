"""Arize Phoenix: OTLP over HTTP/protobuf in, its REST API out."""

from pathlib import Path
from typing import Any

from tests.backends.server import Server, eventually, installed
from tests.support.ports import free_ports

# Phoenix binds its gRPC port to every interface and has no setting against it, short of
# read-only mode. The tests use HTTP only, so that server is never started.
LAUNCHER = """
from phoenix.server.grpc_server import GrpcServer

async def stay_off(self):
    pass

GrpcServer.__aenter__ = stay_off

from phoenix.server.main import main

main()
"""


class Phoenix(Server):
    """Takes traces only, and only as protobuf."""

    def __init__(self, folder: Path) -> None:
        ports = [port] = free_ports(1)
        env = {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_WORKING_DIR": str(folder),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        }
        python = installed("phoenix/bin/python")
        super().__init__([python, "-c", LAUNCHER, "serve"], folder, ports, env)
        self.http_endpoint = f"http://127.0.0.1:{port}"

    def spans(self, expected_count: int) -> list[dict[str, Any]]:
        """Return every project's spans, in the shape of Phoenix's REST API.

        Phoenix acknowledges before it stores, so this waits for `expected_count` of them.
        """
        spans = eventually(self._stored, lambda found: len(found) >= expected_count, timeout=300)
        assert len(spans) >= expected_count, f"Phoenix stored {len(spans)} of {expected_count}"
        return spans

    def _stored(self) -> list[dict[str, Any]]:
        return [
            span
            for project in self._pages("/v1/projects")
            for span in self._pages(f"/v1/projects/{project['id']}/spans")
        ]

    def _pages(self, path: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        cursor = None
        while True:
            params = {"limit": 1000, "cursor": cursor}
            reply = self.http.get(self.http_endpoint + path, params=params, timeout=60)
            reply.raise_for_status()
            page = reply.json()
            items += page["data"]
            if not (cursor := page["next_cursor"]):
                return items
