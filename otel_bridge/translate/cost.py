"""Estimated cost of a model call, from the offline price list of genai-prices.

The library takes 0.2 ms a call, so it is asked for a model's rates and those are applied here.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import SECOND, Usage

# Prices change by date, and for some providers by the half hour.
_PERIOD = 1800 * SECOND


class Rates(NamedTuple):
    """Dollars per million tokens, for prompts longer than `above`."""

    above: int
    uncached: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float


@lru_cache(maxsize=256)
def _model_info(model: str) -> Any:
    import genai_prices

    # Gateways put their own prefix before the name.
    for name in (model, model.rpartition("/")[2]):
        try:
            return genai_prices.calc_price(genai_prices.Usage(), name).model
        except (LookupError, ValueError):
            continue
    return None


def _rate(price: Any, above: int) -> float:
    tiers = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
    return float(tiers[-1] if tiers else getattr(price, "base", price))


@lru_cache(maxsize=1024)
def _tiers(model: str, period: int) -> tuple[Rates, ...]:
    info = _model_info(model)
    if info is None:
        return ()
    listed = info.get_prices(to_datetime(period * _PERIOD))
    uncached = listed.input_mtok or 0
    write = _first(listed.cache_write_mtok, uncached)
    prices = (
        uncached,
        _first(listed.cache_read_mtok, uncached),
        write,
        _first(listed.cache_write_1h_mtok, write),
        listed.output_mtok or 0,
    )
    starts = {-1} | {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    return tuple(
        Rates(above, *(_rate(price, above) for price in prices))
        for above in sorted(starts, reverse=True)
    )


def _first(price: Any, otherwise: Any) -> Any:
    return otherwise if price is None else price


def cost(model: str, usage: Usage, time: int) -> float | None:
    """Dollars at the prices of that time, or None for a model that is not listed."""
    prompt = usage.input
    for rates in _tiers(model, time // _PERIOD):
        if prompt > rates.above:
            per_million = (
                usage.uncached * rates.uncached
                + usage.cache_read * rates.cache_read
                + (usage.cache_write - usage.cache_write_1h) * rates.cache_write
                + usage.cache_write_1h * rates.cache_write_1h
                + usage.output * rates.output
            )
            return round(per_million / 1e6, 10)
    return None
