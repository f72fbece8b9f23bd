"""What Prometheus says of its own limits, and the tokens that it has for a stretch of time."""

import json
import re
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from otel_bridge.backends.table import UNKNOWN
from otel_bridge.errors import QueryError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.model import SECOND
from otel_bridge.verify.client import Client

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
# With no window for late samples, it still takes those of the last hour.
_HEAD = 3600


class _Status(Struct):
    data: dict[str, Any]


class _Sample(Struct):
    value: tuple[float, float]


class _Vector(Struct):
    result: list[_Sample]


class _Answer(Struct):
    data: _Vector


class _Values(Struct):
    data: list[str]


def _seconds(text: str) -> float:
    """Of a duration such as 1w3d. What follows it, as in "15d or 2GiB", is no part of it."""
    parts = re.findall(r"(\d+)(ms|[smhdwy])", text.partition(" ")[0])
    return sum(int(number) * _UNITS[unit] for number, unit in parts)


def ask_max_age(endpoint: Endpoint) -> float | None:
    """The oldest samples that it takes and keeps, or None if it does not say.

    An empty Prometheus accepts any sample and deletes it later, so its reply proves nothing.
    """
    address = endpoint.own_api or endpoint.read_back
    # Behind a Collector, the query address may be all that tells of it.
    may_be = endpoint.backend is UNKNOWN or endpoint.backend.query_api == "prometheus"
    if not (address and may_be and endpoint.signal == "metrics"):
        return None
    with closing(Client(address)) as client, suppress(QueryError):
        config = client.json(_Status, "/api/v1/status/config")
        running = client.json(_Status, "/api/v1/status/runtimeinfo")
        if config and running and (text := str(config.data.get("yaml", ""))):
            window = re.search(r"out_of_order_time_window: *(\S+)", text)
            taken = max(_seconds(window[1]) if window else 0, _HEAD)
            return min(taken, _seconds(str(running.data.get("storageRetention"))) or taken)
    return None


class Totals:
    """Counts only the sender's series, unless a gateway has put them under another name."""

    def __init__(self, client: Client, user: str | None) -> None:
        self._client, self._user = client, user

    def _has(self, selector: str) -> bool:
        query = {"match[]": selector}
        found = self._client.json(_Values, "/api/v1/label/__name__/values", query)
        return bool(found and found.data)

    @cached_property
    def _whose(self) -> str:
        own = f"user={json.dumps(self._user, ensure_ascii=False)}"
        return own if self._user is not None and self._has(f"agentic_tokens{{{own}}}") else ""

    def _total(self, function: str, names: str, start: int, end: int) -> int:
        last = end // SECOND + 1
        samples = f'{{__name__=~"{names}",{self._whose}}}[{last - start // SECOND}s]'
        query = {"query": function.format(samples), "time": last}
        answer = self._client.json(_Answer, "/api/v1/query", query)
        return round(sum(sample.value[1] for sample in answer.data.result)) if answer else 0

    def refuse_counters(self) -> None:
        """Raise QueryError if what seems missing may be in counters, which a repair adds to."""
        if self._has("agentic_tokens_total"):
            raise QueryError(
                f"{self._client.address.url} has the tokens as counters, which cannot be compared "
                "with the ledger. The Collector configs in collector-config/ store them as amounts."
            )

    def tokens(self, start: int, end: int) -> int:
        return self._total("sum(sum_over_time({}))", "agentic_tokens", start, end)

    def has_any(self, start: int, end: int) -> bool:
        """For work without tokens. Labels listed by time leave out samples that came late."""
        return bool(self._total("count(last_over_time({}))", "agentic_.+", start, end))
