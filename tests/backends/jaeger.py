"""Jaeger v2: OTLP in, the v3 query API out."""

import json
from pathlib import Path
from typing import Any

from tests.backends.server import Server, installed
from tests.support.ports import free_ports

IN_MEMORY = Path(__file__).with_name("jaeger.yaml")


class Jaeger(Server):
    """With the default config it keeps traces in memory, so `stop()` forgets them."""

    def __init__(self, folder: Path, config: Path = IN_MEMORY) -> None:
        ports = http, grpc, query, _ = free_ports(4)
        names = ("HTTP_PORT", "GRPC_PORT", "QUERY_PORT", "QUERY_GRPC_PORT")
        env = dict(zip(names, map(str, ports), strict=True))
        super().__init__([installed("bin/jaeger"), "--config", config], folder, ports, env)
        self.http_endpoint = f"http://127.0.0.1:{http}"
        self.grpc_endpoint = f"http://127.0.0.1:{grpc}"
        self.query_url = f"http://127.0.0.1:{query}"

    def spans(self, trace_id: str) -> list[dict[str, Any]]:
        """Return a trace's spans as OTLP JSON, or none if the trace is unknown.

        They are as stored: by default Jaeger would merge duplicates and reorder attributes.
        """
        url = f"{self.query_url}/api/v3/traces/{trace_id}"
        reply = self.http.get(url, params={"raw_traces": "true"}, timeout=60)
        if reply.status_code == 404:
            return []
        reply.raise_for_status()
        return [
            span
            for resource in reply.json()["result"]["resourceSpans"]
            for scope in resource["scopeSpans"]
            for span in scope["spans"]
        ]

    def search(self, service: str, tags: dict[str, str]) -> list[str]:
        """Return the ids of the traces that the search page finds, in any year."""
        query = {"service": service, "tags": json.dumps(tags), "limit": 5000}
        times = {"start": 1, "end": 4 * 10**15}
        reply = self.http.get(f"{self.query_url}/api/traces", params=query | times, timeout=60)
        reply.raise_for_status()
        return [trace["traceID"].zfill(32) for trace in reply.json()["data"]]
