"""Checks whether an endpoint takes OTLP and, when it does not, looks for the usual mistakes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from otel_bridge.backends.table import PROJECT_HEADERS
from otel_bridge.export.client import connect
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.limits import age
from otel_bridge.export.transport import Reply, Verdict
from otel_bridge.verify.prometheus import ask_max_age

_PROBE_SECONDS = 3.0


class Probe(NamedTuple):
    signal: str
    url: str
    protocol: str
    accepts: bool
    reachable: bool
    reply: str
    advice: list[str]


def _ask(endpoint: Endpoint) -> Reply:
    """Send a request with no data in it."""
    quick = replace(endpoint, timeout=min(endpoint.timeout, _PROBE_SECONDS))
    with closing(connect(quick)) as transport:
        return transport.send(b"{}" if endpoint.encoding == "json" else b"")


def _mistakes(endpoint: Endpoint) -> Iterator[tuple[Endpoint, str]]:
    """The same host and port with one setting changed, and what it means if that one answers."""
    parts = urlsplit(endpoint.url)
    base = f"{parts.scheme}://{parts.netloc}"
    if endpoint.protocol == "grpc":
        yield (
            replace(endpoint, url=f"{base}/v1/{endpoint.signal}", protocol="http/protobuf"),
            "This port speaks HTTP, not gRPC. Use --protocol http/protobuf, or port 4317.",
        )
    else:
        yield (
            replace(endpoint, url=base, protocol="grpc"),
            "This port speaks gRPC, not HTTP. Use --protocol grpc, or port 4318.",
        )
    if parts.port:
        secure = parts.scheme == "https"
        url = endpoint.url.replace(parts.scheme, "http" if secure else "https", 1)
        yield (
            replace(endpoint, url=url),
            "This port does not use TLS. Start the address with http://."
            if secure
            else "This port uses TLS. Start the address with https://.",
        )


def _advice(endpoint: Endpoint, reply: Reply) -> Iterator[str]:
    parts = urlsplit(endpoint.url)
    if parts.path.endswith(f"/v1/traces/v1/{endpoint.signal}"):
        yield "The path /v1/traces is doubled. Give OTEL_EXPORTER_OTLP_ENDPOINT without it."
    if wanted := next((one for one in PROJECT_HEADERS if one in reply.words.lower()), None):
        yield f"The backend wants to be told its project. Give --header {wanted}=..."
        return
    if reply.verdict is Verdict.NOT_FOUND and endpoint.backend.name == "prometheus":
        yield "Prometheus takes only --signals metrics, and needs --web.enable-otlp-receiver."
        return
    if reply.verdict is Verdict.DENIED:
        yield (
            "The credentials were refused. Check the token, --header or OTEL_EXPORTER_OTLP_HEADERS."
        )
        return
    if reply.verdict is Verdict.NOT_FOUND and endpoint.signal != "traces":
        yield f"This backend may take traces only. Leave {endpoint.signal} out of --signals."
        return
    if "certificate" in reply.words.lower():
        yield (
            "TLS certificates were not accepted. Set OTEL_EXPORTER_OTLP_CERTIFICATE to the "
            "server's CA; if it wants one from you, set the two CLIENT_ variables."
        )
        return
    for other, meaning in _mistakes(endpoint):
        # Credentials stay out of guesses, one of which drops TLS.
        answer = _ask(replace(other, headers={}, query=""))
        if (
            answer.verdict in (Verdict.ACCEPTED, Verdict.DENIED)
            or "certificate" in answer.words.lower()
        ):
            yield meaning
            return
    usual = 4317 if endpoint.protocol == "grpc" else 4318
    if parts.port in (4317, 4318) and parts.port != usual:
        kind = "gRPC" if parts.port == 4317 else "HTTP"
        yield f"Port {parts.port} is usually for {kind}; {endpoint.protocol} usually uses {usual}."
    elif reply.verdict is Verdict.RETRY:
        yield "Check that the backend is running and listens at this address."
    elif reply.verdict is Verdict.NOT_OTLP:
        yield "Something else answers here, such as a backend's web page. OTLP is usually on 4318."


def _limits(endpoint: Endpoint) -> Iterator[str]:
    backend, signal = endpoint.backend, endpoint.signal
    if signal not in backend.signals:
        yield f"{backend.title} keeps no {signal}, so they need another backend behind a Collector."
    elif limit := endpoint.max_age or ask_max_age(endpoint):
        yield f"It takes no {signal} from more than {age(limit)} ago."


def probe(endpoint: Endpoint) -> Probe:
    reply = _ask(endpoint)
    backend = endpoint.backend
    refuses_empty = backend.empty_reply and backend.empty_reply in reply.words
    accepts = reply.verdict is Verdict.ACCEPTED or bool(refuses_empty)
    return Probe(
        endpoint.signal,
        endpoint.url,
        endpoint.protocol,
        accepts,
        reply.verdict not in (Verdict.RETRY, Verdict.NO_TLS),
        endpoint.scrub(reply.words),
        list(_limits(endpoint) if accepts else _advice(endpoint, reply)),
    )
