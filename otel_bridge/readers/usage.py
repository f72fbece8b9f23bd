"""Arithmetic on token counts."""

from collections.abc import Iterable

from msgspec.structs import replace

from otel_bridge.model import Usage

_COUNTS = (
    *("uncached", "cache_read", "cache_write", "output"),
    *("cache_write_1h", "reasoning", "web_searches"),
)


def cache_included(input: int, read: int, write: int, output: int, reasoning: int = 0) -> Usage:
    """For a log whose input includes what was read from and written to the cache."""
    return Usage(max(input - read - write, 0), read, write, output, reasoning=reasoning)


def plus(usage: Usage, more: Iterable[Usage | None]) -> Usage:
    given = [usage, *filter(None, more)]
    return replace(usage, **{name: sum(getattr(one, name) for one in given) for name in _COUNTS})


def beyond(total: Usage, counted: Iterable[Usage | None]) -> Usage:
    """What a total has that some calls do not account for."""
    known = plus(Usage(), counted)
    return replace(total, **{n: max(getattr(total, n) - getattr(known, n), 0) for n in _COUNTS})
