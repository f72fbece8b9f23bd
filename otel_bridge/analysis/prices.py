"""A model's rates, from the offline price list of genai-prices."""

from functools import lru_cache
from typing import Any, NamedTuple

from otel_bridge.inputs.times import to_datetime


class Rates(NamedTuple):
    """Dollars per million tokens, for prompts longer than `above`."""

    above: int
    uncached: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float


@lru_cache(maxsize=256)
def listing(model: str) -> Any:
    """The library's entry for a model, or None."""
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


def _first(price: Any, otherwise: Any) -> Any:
    return otherwise if price is None else price


def listed_rates(model: str, time: int) -> tuple[Rates, ...]:
    """The rates at a time, for the longest prompts first; none for a model with no price."""
    entry = listing(model)
    listed = entry and entry.get_prices(to_datetime(time))
    if listed is None:
        return ()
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
