"""What a model call cost: list prices, changed by the user's [prices] table."""

import json
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

import msgspec

from otel_bridge.analysis import catalog
from otel_bridge.analysis.listed import RULES, Rates, listed_rates, listing, spellings
from otel_bridge.analysis.price_table import PriceTable, Terms
from otel_bridge.errors import SettingsError
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import SECOND, Usage

# Prices change by date, and for some providers by the half hour.
_PERIOD = 1800 * SECOND
_REMEMBERED = 4096


def parts(usage: Usage, rates: Rates) -> tuple[float, float, float, float, float]:
    """In millionths of a dollar: uncached input, cache writes, cache reads, output and fees."""
    uncached, read, write, write_1h, output, search = rates
    return (
        usage.uncached * uncached,
        (usage.cache_write - usage.cache_write_1h) * write + usage.cache_write_1h * write_1h,
        usage.cache_read * read,
        usage.output * output,
        usage.web_searches * search * 1e6,
    )


class PriceList:
    """Prices model calls. Raises SettingsError for a table that is wrong."""

    def __init__(self, table: Mapping[str, Any] | None = None, *, write_cache: bool = True) -> None:
        self._write_cache = write_cache
        self._table = PriceTable({} if table is None else table)
        self._known: dict[tuple[str, str | None, str, str, int], list[tuple[int, Rates]]] = {}
        for model, terms in self._table.models.items():
            if terms.alias or (terms.rates and "*" not in model):
                self._check(model)

    @property
    def fingerprint(self) -> str:
        """Changes whenever any price might."""
        facts = catalog.version(), RULES, self._table.factor, self._table.models
        return sha256(msgspec.json.encode(facts)).hexdigest()[:16]

    def fill_cache(self) -> None:
        """Where that is allowed, spare other processes the slow import of the list prices."""
        if self._write_cache:
            catalog.save()

    def cost(
        self, model: str, usage: Usage, time: int, provider: str | None = None
    ) -> float | None:
        """Dollars at the prices of that time, or None for a model with no price."""
        rates = self.rates(model, usage, time, provider)
        return rates and round(sum(parts(usage, rates)) * 1e4) / 1e10

    def rates(self, model: str, usage: Usage, time: int, provider: str | None) -> Rates | None:
        key = model, provider, usage.tier, usage.region, time // _PERIOD
        steps = self._known.get(key)
        if steps is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            steps = self._known[key] = self._rates(*key)
            self.fill_cache()
        # A run's total says nothing of how long any one prompt was.
        prompt = 0 if usage.whole_run else usage.uncached + usage.cache_read + usage.cache_write
        for above, rates in steps:
            if prompt > above:
                return rates
        return None

    def _entry_for(self, model: str) -> Terms | None:
        """An exact name comes first, then a name without its date, then the longest pattern."""
        table = self._table.models
        if not table:
            return None
        names = [model.lower(), *spellings(model)]
        names += [re.sub(r"-20\d\d-?\d\d-?\d\d$", "", name) for name in names]
        patterns = sorted((key for key in table if "*" in key), key=len, reverse=True)
        fitting = (key for key in patterns if any(fnmatchcase(name, key) for name in names))
        return next((table[key] for key in (*names, *fitting) if key in table), None)

    def _terms(self, model: str) -> tuple[str, dict[str, float], float]:
        """Follow aliases to the name to look up, the user's own rates and the share paid."""
        chain: list[Terms] = []
        while (terms := self._entry_for(model)) and terms not in chain:
            chain.append(terms)
            model = terms.alias or model
        rates = {rate: price for each in reversed(chain) for rate, price in each.rates.items()}
        factors = (each.factor for each in chain if each.factor is not None)
        return model, rates, next(factors, self._table.factor)

    def _check(self, model: str) -> None:
        name, own, _ = self._terms(model)
        if not {"input", "output"} <= own.keys() and listing(name, None) is None:
            raise SettingsError(
                f'[prices] "{model}": {name} has no list price, so give both input and output'
            )

    def _rates(
        self, model: str, provider: str | None, tier: str, region: str, period: int
    ) -> list[tuple[int, Rates]]:
        name, own, factor = self._terms(model)
        if "cache_write" in own:
            own.setdefault("cache_write_1h", own["cache_write"])
        if entry := listing(name, provider):
            when = to_datetime(period * _PERIOD)
            # Gateways sell fast mode as a model of its own, which matches the usual one's rule.
            if name.endswith(("-fast", ":fast")) and "fast" not in entry["id"]:
                tier = tier or "fast"
            steps = listed_rates(entry, when, tier.lower(), region.lower())
            if own:
                # The user's rates are for a standard call. A tier or region adds its usual share.
                usual, paid = listed_rates(entry, when)[-1][1]._asdict(), steps[-1][1]._asdict()
                own = {k: v * paid[k] / usual[k] if usual[k] else v for k, v in own.items()}
                steps = [(above, rates._replace(**own)) for above, rates in steps]
        elif {"input", "output"} <= own.keys():
            steps = [(-1, Rates._make([own["input"]] * 5 + [0])._replace(**own))]
        else:
            return []
        return [(above, Rates._make(rate * factor for rate in rates)) for above, rates in steps]

    @staticmethod
    def lines_to_paste(models: Iterable[str]) -> str:
        """Config lines that give each of these models a price, once the user fills them in."""
        return "\n".join(
            f"[prices.{_quoted(model)}]\n"
            "input = 0.0  # dollars per million tokens\n"
            "output = 0.0\n"
            "cache_read = 0.0\n"
            "cache_write = 0.0\n"
            for model in sorted(set(models))
        )


def _quoted(name: str) -> str:
    """A TOML string that is also safe to print, whatever the log called the model."""
    text = json.dumps(name, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


lines_to_paste = PriceList.lines_to_paste
