"""Stands where Loki would: takes OTLP logs on Loki's path, and answers 204 as Loki does."""

import gzip
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord


class LogSink(ThreadingHTTPServer):
    """Not a real Loki, so it shows what the Collector sent and nothing more."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.records: list[LogRecord] = []
        self.resources: list[dict[str, str]] = []


class _Handler(BaseHTTPRequestHandler):
    server: LogSink

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/otlp/v1/logs":
            self.send_error(404)
            return
        for resource in ExportLogsServiceRequest.FromString(gzip.decompress(body)).resource_logs:
            attributes = resource.resource.attributes
            self.server.resources.append({a.key: a.value.string_value for a in attributes})
            for scope in resource.scope_logs:
                self.server.records.extend(scope.log_records)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
