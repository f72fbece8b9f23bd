"""OTLP over HTTP, as protobuf or JSON."""

import gzip
import json
import re
import ssl
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from otel_bridge._version import __version__
from otel_bridge.export import network
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.transport import Reply, Verdict, accepted

_MAX_RESPONSE_BYTES = 4 * 2**20
_MAX_ANSWER_BYTES = 256 * 2**20
_CONNECTIONS = 8
_VERDICTS = {
    **dict.fromkeys((429, 502, 503, 504), Verdict.RETRY),
    **dict.fromkeys((401, 403, 407), Verdict.DENIED),
    **dict.fromkeys((404, 405, 501), Verdict.NOT_FOUND),
    **dict.fromkeys((400, 422), Verdict.REFUSED),
    413: Verdict.TOO_LARGE,
    415: Verdict.NOT_OTLP,
}
# The Collector answers an oversized body with 400.
_TOO_LARGE = re.compile(r"too (large|big)|larger than max|exceeds? .{0,30}size", re.IGNORECASE)


def _pool(endpoint: Endpoint) -> urllib3.PoolManager:
    scheme = urlsplit(endpoint.url).scheme
    options: dict[str, Any] = {"maxsize": _CONNECTIONS}
    if scheme == "https":
        options["ssl_context"] = network.tls_context(endpoint)
    proxy = None if network.is_direct(endpoint) else network.proxy(scheme)
    if not proxy:
        return urllib3.PoolManager(**options)
    url = urllib3.util.parse_url(proxy)
    if url.auth:
        options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(url.auth))
    return urllib3.ProxyManager(url.url, **options)


def _retry_after(header: str | None) -> float | None:
    if not header:
        return None
    try:
        if re.fullmatch(r"\s*\d+(\.\d+)?\s*", header):
            return float(header)
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _json_object(body: bytes) -> dict[str, Any] | None:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _success(body: bytes, content_type: str) -> Reply:
    if body.lstrip().startswith(b"<") or ("html" in content_type and body.strip()):
        return Reply(Verdict.NOT_OTLP, "it answered with a web page")
    if not body or body.strip().lower() in (b"", b"ok"):
        return Reply(Verdict.ACCEPTED)
    found = _json_object(body)
    if found is None:
        is_text = content_type.startswith("text/") and body.isascii() and body[:1] != b"\n"
        return Reply(Verdict.NOT_OTLP, "the reply is not OTLP") if is_text else accepted(body)
    if (
        complaint := found.get("error")
        or found.get("errors")
        or (found.get("code") not in (None, 0, 200) and found)
    ):
        return Reply(Verdict.NOT_OTLP, f"it answered 200 with {json.dumps(complaint)}")
    partial = found.get("partialSuccess") or found.get("partial_success")
    partial = partial if isinstance(partial, dict) else {}
    counts = [str(count) for key, count in partial.items() if key.startswith("rejected")]
    words = partial.get("errorMessage") or partial.get("error_message") or ""
    return Reply(Verdict.ACCEPTED, str(words), sum(int(n) for n in counts if n.isdecimal()))


def _explanation(body: bytes, content_type: str) -> str:
    """The message of a google.rpc.Status, or else the body's text."""
    if "protobuf" in content_type:
        from google.protobuf.message import DecodeError
        from google.rpc.status_pb2 import Status

        try:
            return str(Status.FromString(body).message)
        except DecodeError:
            pass
    text = re.sub(r"<[^<>]*>", " ", body[:4096].decode(errors="replace"))
    return str((_json_object(body) or {}).get("message") or text)


def _classify(response: urllib3.BaseHTTPResponse, body: bytes) -> Reply:
    status, content_type = response.status, response.headers.get("content-type", "").lower()
    if 200 <= status < 300:
        return _success(body, content_type)
    if 300 <= status < 400:
        target = response.headers.get("location", "elsewhere").partition("?")[0]
        return Reply(Verdict.NOT_OTLP, f"HTTP {status} redirects to {target}")
    words = f"HTTP {status} {_explanation(body, content_type)}"
    verdict = _VERDICTS.get(status, Verdict.FAILED)
    if status == 400 and _TOO_LARGE.search(words):
        verdict = Verdict.TOO_LARGE
    elif status == 400 and "HTTPS" in words:
        verdict = Verdict.NO_TLS
    return Reply(verdict, words, wait=_retry_after(response.headers.get("retry-after")))


def _unreachable(error: BaseException) -> Reply:
    cause = error.__cause__ or next((a for a in error.args if isinstance(a, Exception)), error)
    words = getattr(cause, "strerror", None) or str(cause)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return Reply(Verdict.NO_TLS, f"TLS failed: {words}")
    if type(cause).__name__ == "BadStatusLine":
        return Reply(
            Verdict.NOT_OTLP, "the reply is not HTTP/1; if this is a gRPC port, use --protocol grpc"
        )
    if re.match(r"Tunnel connection failed: 40[137]", words):
        return Reply(Verdict.DENIED, f"the proxy refused. {words}")
    if isinstance(error, urllib3.exceptions.ProxyError):
        words = f"the proxy failed: {words}"
    return Reply(Verdict.RETRY, words)


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        try:
            self._pool: urllib3.PoolManager | None = _pool(endpoint)
        except urllib3.exceptions.LocationValueError:
            self._pool = None
        self._url = f"{endpoint.url}?{endpoint.query}" if endpoint.query else endpoint.url
        is_json = endpoint.encoding == "json"
        self._headers = {
            "content-type": "application/json" if is_json else "application/x-protobuf",
            **({"content-encoding": "gzip"} if endpoint.gzip else {}),
        }

    def _request(
        self, url: str, body: bytes | None, headers: Mapping[str, str], most: int
    ) -> tuple[urllib3.BaseHTTPResponse, bytes] | Reply:
        if self._pool is None:
            return Reply(Verdict.NOT_OTLP, "the proxy is not an http:// or https:// address")
        try:
            response = self._pool.urlopen(
                "GET" if body is None else "POST",
                url,
                body=body,
                headers={
                    "user-agent": f"otel-bridge/{__version__}",
                    **self._endpoint.headers,
                    **headers,
                },
                timeout=self._endpoint.timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            reply = response.read(most)
            if len(reply) == most:
                response.close()
            response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            return _unreachable(error)
        return response, reply

    def send(self, body: bytes) -> Reply:
        body = gzip.compress(body, 1) if self._endpoint.gzip else body
        answer = self._request(self._url, body, self._headers, _MAX_RESPONSE_BYTES)
        return answer if isinstance(answer, Reply) else _classify(*answer)

    def get(self, path: str) -> bytes | Reply | None:
        """Ask a query API below the address. None for what is not there."""
        wanted = {"accept": "application/json"}
        answer = self._request(self._endpoint.url + path, None, wanted, _MAX_ANSWER_BYTES)
        if isinstance(answer, Reply):
            return answer
        if answer[0].status == 404:
            return None
        return answer[1] if 200 <= answer[0].status < 300 else _classify(*answer)

    def close(self) -> None:
        if self._pool:
            self._pool.clear()
