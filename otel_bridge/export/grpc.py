"""OTLP over gRPC."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

# The library would print its own account of each failure, which the summary gives already.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_bridge._version import __version__
from otel_bridge.export import network
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.transport import Reply, Verdict, accepted

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
_RETRYABLE = (
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
    "DATA_LOSS",
)
_VERDICTS = {
    **dict.fromkeys(_RETRYABLE, Verdict.RETRY),
    **dict.fromkeys(("UNAUTHENTICATED", "PERMISSION_DENIED"), Verdict.DENIED),
    "INVALID_ARGUMENT": Verdict.REFUSED,
    "UNIMPLEMENTED": Verdict.NOT_FOUND,
}
_TOO_LARGE = re.compile(r"larger than|too large|exceeds? .{0,30}size", re.IGNORECASE)
_TLS = re.compile(r"SSL_ERROR_SSL|CERTIFICATE_VERIFY|Peer name|verification check", re.IGNORECASE)


def _read(path: str | None) -> bytes | None:
    return Path(path).read_bytes() if path else None


def _retry_delay(error: grpc.RpcError) -> float | None:
    info = RetryInfo()
    for key, value in cast("Iterable[tuple[str, bytes]]", error.trailing_metadata() or ()):
        try:
            if key == "google.rpc.retryinfo-bin":
                info.ParseFromString(value)
            elif key != "grpc-status-details-bin" or not any(
                detail.Unpack(info) for detail in Status.FromString(value).details
            ):
                continue
        except DecodeError:
            continue
        return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None


def _classify(error: grpc.RpcError) -> Reply:
    code, details, wait = error.code().name, error.details() or "", _retry_delay(error)
    verdict = _VERDICTS.get(code, Verdict.FAILED)
    if code == "RESOURCE_EXHAUSTED":
        if wait is not None:
            verdict = Verdict.RETRY
        elif _TOO_LARGE.search(details):
            verdict = Verdict.TOO_LARGE
    elif code == "UNAVAILABLE" and _TLS.search(details):
        verdict = Verdict.NO_TLS
    elif "http1.x" in details or "Expected SETTINGS frame" in details:
        verdict = Verdict.NOT_OTLP
        details = "the reply is not gRPC; if this is an HTTP port, use --protocol http/protobuf"
    elif "http2 header with status" in details and verdict is Verdict.FAILED:
        # A proxy answered in the server's place, so the data were never judged.
        verdict = Verdict.TOO_LARGE if "413" in details else Verdict.NOT_OTLP
    return Reply(verdict, f"gRPC {code} {details}", wait=wait)


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        parts = urlsplit(endpoint.url)
        options = [
            ("grpc.primary_user_agent", f"otel-bridge/{__version__}"),
            # Retrying and its waits are the courier's, not the channel's.
            ("grpc.enable_retries", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", int(not network.is_direct(endpoint))),
        ]
        # The library itself reads only the variables in lower case.
        if (proxy := network.proxy("https")) and not os.environ.get("grpc_proxy"):  # noqa: SIM112
            options.append(("grpc.http_proxy", proxy))
        compression = grpc.Compression.Gzip if endpoint.gzip else None
        if parts.scheme == "https":
            credentials = grpc.ssl_channel_credentials(
                network.grpc_roots(endpoint),
                _read(endpoint.client_key or endpoint.client_certificate),
                _read(endpoint.client_certificate),
            )
            self._channel = grpc.secure_channel(parts.netloc, credentials, options, compression)
        else:
            target = parts.netloc if parts.port else f"{parts.netloc}:80"
            self._channel = grpc.insecure_channel(target, options, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self._export = self._channel.unary_unary(_METHODS[endpoint.signal])

    def send(self, body: bytes) -> Reply:
        headers = tuple(
            (name, value.encode() if name.endswith("-bin") else value)
            for name, value in self._endpoint.headers.items()
        )
        try:
            return accepted(self._export(body, timeout=self._endpoint.timeout, metadata=headers))
        except grpc.RpcError as error:
            return _classify(error)

    def close(self) -> None:
        self._channel.close()
