"""Reads and checks the config's [prices] table."""

import math
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from otel_bridge.errors import SettingsError

# Each rate, and what other tools call it.
_RATES = {
    "input": "input|prompt",
    "output": "output|completion",
    "cache_read": "cacheread(?:input)?|cached(?:input)?",
    "cache_write": "cache(?:write|creation|create)(?:input|5m)?",
    "cache_write_1h": "cache(?:write|creation|create)1h",
}
_PER_MILLION = r"(?:tokens?)?(?:cost|price|usd)?(?:(?:per)?(?:million|mtok|1m|m)(?:tokens)?)?"
_PER_TOKEN = r"(?:cost|price)?pertoken|tokencost"
_KEYS = ", ".join([*_RATES, "web_search", "alias", "discount"])


class Terms(Struct):
    """What the user says of one model."""

    rates: dict[str, float] = {}
    alias: str | None = None
    # The share of the price that is paid.
    factor: float | None = None


def _wrong(key: str, problem: str) -> SettingsError:
    return SettingsError(f"[prices] {key}: {problem}")


def _amount(key: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e9:
        raise _wrong(key, f"expected a number, 0 or more, not {value!r}")
    return float(value)


def _factor(key: str, value: Any) -> float:
    if key.endswith("multiplier"):
        return _amount(key, value)
    share = math.nan
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)? ?%", value):
        share = float(value[:-1]) / 100
    elif type(value) in (int, float):
        share = value / 100 if key.endswith("percent") else value
    if not 0 <= share <= 1:
        raise _wrong(key, f'expected a share such as 0.15 or "15%", not {value!r}')
    return 1 - share


def _rate(key: str, word: str, value: Any) -> tuple[str, float]:
    plain = word.replace("_", "").replace("-", "").lower()
    if plain in ("websearch", "websearches"):
        return "web_search", _amount(key, value)
    for rate, spelling in _RATES.items():
        for unit, scale in ((_PER_MILLION, 1), (_PER_TOKEN, 1e6)):
            if re.fullmatch(f"(?:{spelling})(?:{unit})", plain):
                return rate, _amount(key, value) * scale
    raise _wrong(key, f"unknown key; a model takes {_KEYS}")


class PriceTable:
    """The user's terms for each model name or pattern, in lower case, and for all models."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self.models: dict[str, Terms] = {}
        self.factor = 1.0
        if not isinstance(table, Mapping):
            raise SettingsError(f"prices must be a table, not {table!r}")
        for key, value in table.items():
            if key in ("discount", "discount_percent", "multiplier"):
                self.factor *= _factor(key, value)
            elif key in ("models", "aliases", "alias") and isinstance(value, Mapping):
                for model, terms in value.items():
                    self._add(model, terms)
            else:
                self._add(key, value)
        for model in self.models:
            self._check_aliases(model)

    def _add(self, model: str, given: Any) -> None:
        if isinstance(given, str):
            given = {"alias": given}
        if not isinstance(given, Mapping) or not given:
            example = "{ input = 3, output = 15 }"
            raise _wrong(model, f"expected rates such as {example}, or another model's name")
        for word, value in given.items():
            key = f'"{model}".{word}'
            # TOML splits an unquoted name such as gpt-5.4 at its dot.
            if isinstance(value, Mapping) or (isinstance(value, str) and word[:1].isdigit()):
                self._add(f"{model}.{word}", value)
                continue
            terms = self.models.setdefault(model.lower(), Terms())
            if word == "alias":
                if not isinstance(value, str) or not value:
                    raise _wrong(key, f"expected a model's name, not {value!r}")
                terms.alias = value.lower()
            elif word in ("discount", "discount_percent", "multiplier"):
                terms.factor = _factor(key, value)
            else:
                rate, dollars = _rate(key, word, value)
                terms.rates[rate] = dollars

    def _check_aliases(self, model: str) -> None:
        seen = [model]
        while (terms := self.models.get(seen[-1])) and terms.alias:
            if terms.alias in seen:
                circle = " -> ".join([*seen, terms.alias])
                raise _wrong(f'"{model}"', f"the aliases go round in a circle: {circle}")
            seen.append(terms.alias)
