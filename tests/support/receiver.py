"""A scripted OTLP receiver, for the faults that a real backend will not produce on demand."""

import gzip
import json
import socket
import struct
import threading
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.otlp import spans_of


def decoded(body):
    """A protobuf request as OTLP JSON, by protobuf's own library and none of our code."""
    request = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for group in request.get("resourceSpans", []):
        for span in (span for scope in group["scopeSpans"] for span in scope["spans"]):
            for holder in (span, *span.get("links", [])):
                for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                    holder[key] = b64decode(holder[key]).hex()
    return request


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    delay: float = 0
    # Drop the connection with no reply.
    reset: bool = False
    # Whether the spans count as accepted; by default, when the reply says so.
    stores: bool | None = None


@dataclass
class Request:
    path: str
    headers: dict
    size: int
    spans: list
    time: float
    body: bytes = b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        if headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        answer = self.server.receiver.take(self.path, headers, body)
        time.sleep(answer.delay)
        if answer.reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients are killed in mid-request on purpose."""


class Receiver:
    """`script` is a list of answers to give first, or a function from request to answer."""

    def __init__(self, tls=None, port=0):
        self.script, self.requests, self.spans = [], [], []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def take(self, path, headers, body):
        is_json = "json" in headers.get("content-type", "")
        traces = not path.endswith(("/metrics", "/logs"))
        spans = spans_of(json.loads(body) if is_json else decoded(body)) if traces else []
        request = Request(path, headers, len(body), spans, time.monotonic(), body)
        with self._lock:
            self.requests.append(request)
            if callable(self.script):
                answer = self.script(request) or Answer()
            else:
                answer = self.script.pop(0) if self.script else Answer()
            if answer.stores or (
                answer.stores is None and answer.status == 200 and not answer.reset
            ):
                self.spans += spans
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class GrpcReceiver:
    """`script` holds functions of the call's context, each of which aborts or returns a reply."""

    def __init__(self, credentials=None, max_bytes=4 * 2**20):
        self.script, self.requests, self.spans = [], [], []
        options = [("grpc.max_receive_message_length", max_bytes)]
        self._server = grpc.server(ThreadPoolExecutor(4), options=options)
        export = {"Export": grpc.unary_unary_rpc_method_handler(self._export)}
        service = "opentelemetry.proto.collector.trace.v1.TraceService"
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, export)]
        )
        if credentials:
            self.url = (
                f"https://127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
            )
        else:
            self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def _export(self, body, context):
        spans = spans_of(decoded(body))
        headers = dict(context.invocation_metadata())
        self.requests.append(Request("", headers, len(body), spans, time.monotonic()))
        reply = self.script.pop(0)(context) if self.script else b""
        self.spans += spans
        return reply

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
