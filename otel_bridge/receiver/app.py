"""OTLP over HTTP and over gRPC, as one ASGI application. A gRPC call is a POST over HTTP/2."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from otel_bridge.export.endpoint import is_loopback
from otel_bridge.otlp.files import Fields, checked_request
from otel_bridge.otlp.protobuf import as_object
from otel_bridge.otlp.signals import KEYS, SIGNALS, Signal
from otel_bridge.receiver.inbox import Inbox

MAX_BYTES = 20 * 2**20
_JSON, _PROTOBUF, _GRPC = "application/json", "application/x-protobuf", "application/grpc"
_GRPC_PREFIX = 5
_GRPC_CODES = {400: 3, 403: 7, 404: 12, 405: 12, 413: 8, 415: 12, 503: 14}

Message = dict[str, Any]


class _Service(NamedTuple):
    name: str
    request: Any
    response: Any
    rejected: str


_SERVICES: dict[Signal, _Service] = {
    "traces": _Service(
        "trace.v1.TraceService",
        *(traces.ExportTraceServiceRequest, traces.ExportTraceServiceResponse, "rejected_spans"),
    ),
    "metrics": _Service(
        "metrics.v1.MetricsService",
        *(metrics.ExportMetricsServiceRequest, metrics.ExportMetricsServiceResponse),
        "rejected_data_points",
    ),
    "logs": _Service(
        "logs.v1.LogsService",
        *(logs.ExportLogsServiceRequest, logs.ExportLogsServiceResponse, "rejected_log_records"),
    ),
}
_PATHS: dict[str, tuple[Signal, ...]] = {
    **{f"/v1/{signal}": (signal,) for signal in SIGNALS},
    **{f"/opentelemetry.proto.collector.{s.name}/Export": (key,) for key, s in _SERVICES.items()},
    # Codex and Gemini CLI post to the address as it is given.
    "/": ("logs", "traces", "metrics"),
}


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def _too_large() -> _RefusedError:
    cause = f"it is larger than {MAX_BYTES // 2**20} MiB"
    return _RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


def _check(method: str, path: str, headers: dict[str, str], kind: str) -> None:
    # A page can post to loopback, and can point a name of its own at it.
    host = urlsplit(f"//{headers.get('host', 'localhost')}").hostname or ""
    if "origin" in headers or "sec-fetch-site" in headers or not is_loopback(host):
        raise _RefusedError(HTTPStatus.FORBIDDEN, "it comes from a web page or for another host")
    # Answering 200 would have the sender note as delivered what is not kept.
    if "otel-bridge" in headers.get("user-agent", ""):
        cause = "this address is otel-bridge watch --listen, which takes only the agents' exports"
        raise _RefusedError(HTTPStatus.FORBIDDEN, cause)
    if path not in _PATHS:
        raise _RefusedError(HTTPStatus.NOT_FOUND, "its path is not /v1/logs, traces or metrics")
    if method != "POST":
        raise _RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, "it is not a POST")
    if kind not in (_JSON, _PROTOBUF, _GRPC):
        cause = f"its content type is not {_PROTOBUF} or {_JSON}"
        raise _RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, cause)
    if int(headers.get("content-length", 0)) > MAX_BYTES:
        raise _too_large()


def _inflated(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise _RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "its compression is not gzip")
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
    whole = inflater.decompress(body, MAX_BYTES + 1)
    if len(whole) > MAX_BYTES:
        raise _too_large()
    if not inflater.eof or inflater.unused_data:
        raise ValueError("its compressed body is not one whole stream")
    return whole


def _decoded(body: bytes, kind: str, signals: tuple[Signal, ...]) -> tuple[Signal, Fields]:
    if kind == _JSON:
        request = checked_request(body)
        signal = next((s for s in signals if KEYS[s][0] in request or not request), None)
        if signal is None:
            raise ValueError(f"it has no {KEYS[signals[0]][0]}")
        return signal, request
    try:
        message = _SERVICES[signals[0]].request.FromString(body)
    except DecodeError:
        if not signals[1:]:
            raise
        return _decoded(body, kind, signals[1:])
    return signals[0], checked_request(msgspec.json.encode(as_object(message)))


class App:
    """`note` is told of each request that is refused, wholly or in part."""

    def __init__(self, inbox: Inbox, note: Callable[[str], None]) -> None:
        self._inbox, self._note = inbox, note

    def _take(self, path: str, headers: dict[str, str], kind: str, body: bytes) -> Any:
        encoding = headers.get("content-encoding", "identity")
        if kind == _GRPC:
            prefix, body = body[:_GRPC_PREFIX], body[_GRPC_PREFIX:]
            if len(prefix) < _GRPC_PREFIX or int.from_bytes(prefix[1:]) != len(body):
                raise ValueError("it is not one gRPC message")
            encoding = headers.get("grpc-encoding", "") if prefix[0] else "identity"
        signal, request = _decoded(_inflated(body, encoding.lower()), kind, _PATHS[path])
        rejected, cause = self._inbox.store(signal, request)
        service = _SERVICES[signal]
        if not rejected:
            return service.response()
        self._note(f"A part of a request was refused: {cause}.")
        return service.response(
            partial_success={service.rejected: rejected, "error_message": cause}
        )

    async def _answer(
        self, scope: Message, headers: dict[str, str], kind: str, receive: Callable[[], Any]
    ) -> Any:
        body, more = bytearray(), True
        try:
            _check(scope["method"], scope["path"], headers, kind)
            while more:
                part = await receive()
                if part["type"] == "http.disconnect":
                    raise ValueError("it was cut off")
                body += part["body"]
                more = part.get("more_body", False)
                if len(body) > MAX_BYTES:
                    raise _too_large()
            return await asyncio.to_thread(self._take, scope["path"], headers, kind, bytes(body))
        except (ValueError, RecursionError, DecodeError, zlib.error) as error:
            raise _RefusedError(HTTPStatus.BAD_REQUEST, f"it is not OTLP ({error})") from error
        except OSError as error:
            cause = f"cannot write to {self._inbox.folder}: {error.strerror}"
            raise _RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, cause) from error

    async def __call__(
        self, scope: Message, receive: Callable[[], Any], send: Callable[[Message], Awaitable[None]]
    ) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return
        headers = {key.decode("latin-1"): text.decode("latin-1") for key, text in scope["headers"]}
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        kind = kind.removesuffix("+proto")
        try:
            status, reply = 200, await self._answer(scope, headers, kind, receive)
        except _RefusedError as error:
            status = int(error.status)
            reply = Status(code=_GRPC_CODES[status], message=str(error)[:300])
            self._note(f"A request was refused: {reply.message}.")
        for message in _grpc(status, reply) if kind == _GRPC else _http(status, reply, kind):
            await send(message)


def _http(status: int, reply: Any, kind: str) -> list[Message]:
    kind = kind if kind == _PROTOBUF else _JSON
    body = msgspec.json.encode(as_object(reply)) if kind == _JSON else reply.SerializeToString()
    headers = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(body))]
    start = {"type": "http.response.start", "status": status, "headers": headers}
    return [start, {"type": "http.response.body", "body": body}]


def _grpc(status: int, reply: Any) -> list[Message]:
    """The outcome of a call comes after its body, in trailers."""
    if status == HTTPStatus.OK:
        data, outcome = reply.SerializeToString(), [(b"grpc-status", b"0")]
        body = b"\0" + len(data).to_bytes(4) + data
    else:
        body, cause = b"", quote(reply.message, safe=" ").encode()
        outcome = [(b"grpc-status", b"%d" % reply.code), (b"grpc-message", cause)]
    headers = [(b"content-type", _GRPC.encode())]
    return [
        {"type": "http.response.start", "status": 200, "headers": headers, "trailers": True},
        {"type": "http.response.body", "body": body},
        {"type": "http.response.trailers", "headers": outcome},
    ]
