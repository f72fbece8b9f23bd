"""Rewrites the extract of past Claude rates. Run it just after updating genai-prices."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import genai_prices
import msgspec
from genai_prices.data import providers

from otel_bridge.analysis.cost import ANY_DAY, EXTRACT, Extract
from otel_bridge.analysis.prices import listed_rates, listing
from otel_bridge.inputs.times import nanoseconds
from otel_bridge.model import SECOND

_DAY = 86_400 * SECOND


def _names(clause: Any) -> Iterator[str]:
    """The names that a model's matching rule spells out."""
    for part in getattr(clause, "or_", ()):
        yield from _names(part)
    if name := getattr(clause, "equals", None) or getattr(clause, "starts_with", None):
        yield name


def _changes(entry: Any) -> list[int]:
    conditions = entry.prices if isinstance(entry.prices, list) else []
    days = [price.constraint.start_date for price in conditions if price.constraint]
    midnights = (datetime(day.year, day.month, day.day, tzinfo=UTC) for day in days)
    return sorted({0, *map(nanoseconds, midnights)}, reverse=True)


def main() -> None:
    anthropic = next(provider for provider in providers if provider.id == "anthropic")
    models = {}
    for name in sorted({name for model in anthropic.models for name in _names(model.match)}):
        years = () if "-20" in name else range(2024, datetime.now(UTC).year + 1)
        for key in (name, *(f"{name}-{year}{ANY_DAY}" for year in years)):
            if entry := listing(asked := key.replace(ANY_DAY, "0101")):
                models[key] = [(since, listed_rates(asked, since)) for since in _changes(entry)]
    source = f"genai-prices {genai_prices.__version__}, by Pydantic, MIT licence"
    text = msgspec.json.encode(Extract(source, time.time_ns() // _DAY * _DAY, models))
    EXTRACT.write_bytes(text.replace(b',"claude', b',\n"claude') + b"\n")


if __name__ == "__main__":
    main()
