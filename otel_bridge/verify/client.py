"""Asks a backend's query address."""

import time
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from otel_bridge.errors import QueryError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.transport import Reply, Verdict

T = TypeVar("T")

# Seconds before each further try. Servers hang up on idle connections, at times just as one is
# used again, and a single lost query must not end a check of thousands.
_PAUSES = (0.1, 1)


class OtherServerError(QueryError):
    """Raised when something answers, but not as the query API that was expected."""


class Client:
    def __init__(self, address: Endpoint) -> None:
        # Merely importing urllib3 opens a socket, which zero egress forbids.
        from otel_bridge.export.http import HttpTransport

        self.address, self._transport = address, HttpTransport(address)
        self.close = self._transport.close

    def get(self, path: str, query: Mapping[str, object] | None = None) -> bytes | None:
        """None for what is not there. Raises QueryError."""
        path += f"?{urlencode(query)}" if query else ""
        answer = self._transport.get(path)
        for pause in _PAUSES:
            if isinstance(answer, Reply) and answer.verdict is Verdict.RETRY:
                time.sleep(pause)
                answer = self._transport.get(path)
        if isinstance(answer, Reply):
            denied = answer.verdict is Verdict.DENIED
            advice = " Give its credentials with --query-header." if denied else ""
            silent = denied or answer.verdict in (Verdict.RETRY, Verdict.NO_TLS)
            kind = QueryError if silent else OtherServerError
            words = self.address.scrub(answer.words).rstrip(". ")
            raise kind(f"{self.address.url} cannot be queried: {words}.{advice}")
        return answer

    def json(self, kind: type[T], path: str, query: Mapping[str, object] | None = None) -> T | None:
        body = self.get(path, query)
        try:
            return None if body is None else msgspec.json.decode(body, type=kind, strict=False)
        except (msgspec.DecodeError, RecursionError):
            raise OtherServerError(
                f"{self.address.url}{path} does not answer as expected. Check --query-url and "
                "--backend."
            ) from None
