"""Estimated cost of a model call.

Loading genai-prices takes a fifth of a 200 MB replay. So past rates of Claude's models, which no
longer change, come from an extract of it; later dates and other models ask the library.
"""

import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from otel_bridge.analysis.prices import Rates, listed_rates
from otel_bridge.model import SECOND, Usage

EXTRACT = Path(__file__).with_name("past_rates.json")
# Stands for the month and day of the release date at the end of a model's name.
ANY_DAY = "MMDD"
# Prices change by date, and for some providers by the half hour.
_PERIOD = 1800 * SECOND


class Extract(msgspec.Struct):
    source: str
    until: int
    # For each name, the rates from each time on, latest first.
    models: dict[str, list[tuple[int, tuple[Rates, ...]]]]


@cache
def _extract() -> Extract:
    return msgspec.json.decode(EXTRACT.read_bytes(), type=Extract)


@lru_cache(maxsize=1024)
def _rates(model: str, period: int) -> tuple[Rates, ...]:
    time, past = period * _PERIOD, _extract()
    changes = past.models.get(model) or past.models.get(
        re.sub(r"(?<=-20\d\d)\d{4}$", ANY_DAY, model)
    )
    if changes and time < past.until:
        return next(rates for since, rates in changes if since <= time)
    return listed_rates(model, time)


def cost(model: str, usage: Usage, time: int) -> float | None:
    """Dollars at the prices of that time, or None for a model that is not listed."""
    prompt = usage.uncached + usage.cache_read + usage.cache_write
    for above, uncached, read, write, write_1h, output in _rates(model, time // _PERIOD):
        if prompt > above:
            per_million = (
                usage.uncached * uncached
                + usage.cache_read * read
                + (usage.cache_write - usage.cache_write_1h) * write
                + usage.cache_write_1h * write_1h
                + usage.output * output
            )
            return round(per_million * 1e4) / 1e10
    return None
