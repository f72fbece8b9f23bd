"""List prices: which entry of the catalog a logged name means, and its rates for one call."""

import re
from collections import ChainMap
from collections.abc import Iterator
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any, NamedTuple

from otel_bridge.analysis import catalog
from otel_bridge.analysis.catalog import Entry
from otel_bridge.analysis.providers import BEDROCK_ID, provider_name

# Raise this with any change here or in prices.py that can change a cost. Stored costs are then
# worked out again.
RULES = 4

_CATALOG_IDS = {
    "aws.bedrock": "aws",
    "gcp.vertex_ai": "google",
    "gcp.gemini": "google",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "x_ai": "x-ai",
}
# Published prices that the catalog lacks. docs/prices.md gives their sources.
_FAST_MODE = {"claude-opus-4-6": 6.0, "claude-opus-4-7": 6.0}
_US_ONLY = 1.1
_BEFORE_US_ONLY = re.compile(r"claude-(?:[23]|[a-z]+-4(?:-[015])?$)")
_WEB_SEARCH = 0.01
# Servers that run a model on the user's own machine.
_LOCAL = re.compile(r"ollama.*|lm.?studio|llama.?cpp|llamafile|vllm|local(?:.?ai)?|mlx")
# Ollama names a model by its size, as in deepseek-r1:14b. Cline's :1m is the size of a context.
_SIZE_TAG = re.compile(r":(?!1m)(?:latest|e?\d[\d.x]*[bm])(?:-[\w.-]+)?$")
# These cannot run there, so a provider called "local" that serves them is a proxy.
_CLOSED = re.compile(r"(?:.*/)?(?:claude-|gemini-|gpt-\d)")
# Makers of whom the catalog has no list, and their names on OpenRouter.
_RESOLD = {"qw": "qwen", "mimo-": "xiaomi"}
_FREE: Entry = {"id": "free", "prices": {}}


class Rates(NamedTuple):
    """Dollars per million tokens, and for one search."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    web_search: float


def spellings(model: str) -> Iterator[str]:
    """A logged name, then the same with less and less of what clouds and gateways add."""
    name = re.sub(r"\[\w+\]$|:1m\b", "", model[:512].lower())
    yield name
    while "/" in name:
        yield (name := name.partition("/")[2])
    if bedrock := BEDROCK_ID.fullmatch(name):
        name = bedrock["model"]
    yield (name := re.sub(r"(?:-v\d+)?@(?=\d)", "-", name).partition("@")[0])
    if name.startswith("claude"):
        name = re.sub(r"^claude-([4-9][\d.-]*)-([a-z]+)", r"claude-\2-\1", name)
        # GitHub calls Opus 4.1 claude-opus-41.
        yield name.replace(".", "-").replace("opus-41", "opus-4-1")
    if re.fullmatch(r"gemini-[\d.]+-(?:pro|flash)", name):
        # Editors leave this out of the name of a model that Google sells only as a preview.
        yield f"{name}-preview"
    if name.startswith("gpt-"):
        # OpenCode names the faster tier as a model of its own.
        yield name.removesuffix("-fast")
    yield re.sub(r"-(20\d\d)(\d\d)(\d\d)$", r"-\1-\2-\3", name)


def _seller(name: str) -> str:
    name = _CATALOG_IDS.get(name, name.lower().removesuffix("-coding-plan"))
    known = catalog.providers()
    similar = (each.id for each in known.values() if catalog.matches(each.provider_match, name))
    return name if name in known else next(similar, "")


def _places(model: str, provider: str | None) -> Iterator[tuple[str, str]]:
    """Where to look, and for what: the seller's own list, then the maker's, then a gateway's."""
    names = list(dict.fromkeys(spellings(model)))
    route = names[0].partition("/")[0] if "/" in names[0] else ""
    for seller in dict.fromkeys((provider_name(model, provider), route)):
        if seller and (seller := _seller(seller)):
            # Only a Bedrock id tells a regional endpoint, which costs more, from the global one.
            usable = filter(BEDROCK_ID.fullmatch, names) if seller == "aws" else names
            yield from ((seller, name) for name in usable)
    for name in names:
        makers = (
            p.id for p in catalog.providers().values() if catalog.matches(p.model_match, name)
        )
        yield next(makers, "openai"), name
    yield from (("openrouter", name) for name in names if "/" in name)
    for name in names:
        for maker in (maker for start, maker in _RESOLD.items() if name.startswith(start)):
            # Either side may name a dated release where the other does not.
            plain = re.sub(r"-20\d\d-\d\d-\d\d$", "", f"{maker}/{name}")
            listed = (entry["id"] for entry in catalog.offered_by("openrouter"))
            dated = [id for id in listed if re.fullmatch(rf"{re.escape(plain)}-\d[\d-]+", id)]
            yield from (("openrouter", id) for id in (f"{maker}/{name}", plain, *dated))
    # Only GitHub sells Microsoft's own models.
    yield from (("github-copilot", name) for name in names if name.startswith("mai-"))


def _is_free(model: str, provider: str | None) -> bool:
    """Whether a call ran on the user's machine or on a gateway's free tier."""
    name = model[:512].lower()
    sellers = (provider or "").lower(), name.partition("/")[0]
    local = _SIZE_TAG.search(name) or (
        any(map(_LOCAL.fullmatch, sellers)) and not _CLOSED.match(name)
    )
    hosted = name.endswith("cloud") or "cloud" in sellers[0]
    return name.endswith((":free", "-free", "/free")) or bool(local and not hosted)


@lru_cache(maxsize=1024)
def listing(model: str, provider: str | None) -> Entry | None:
    """The catalog's entry for a model, or None."""
    if _is_free(model, provider):
        return _FREE
    for seller, name in _places(model, provider):
        for entry in catalog.offered_by(seller):
            if catalog.matches(entry["match"], name):
                return entry
    return None


def _applies(price: Entry, when: datetime) -> bool:
    match price.get("constraint"):
        case {"start_date": day}:
            return bool(when.date().isoformat() >= day)
        case {"start_time": first, "end_time": last}:
            start, end = (time.fromisoformat(each) for each in (first, last))
            start, end = (each.replace(tzinfo=each.tzinfo or UTC) for each in (start, end))
            now = when.timetz()
            return start <= now < end if start <= end else not end <= now < start
    return True


def _in_force(entry: Entry, when: datetime) -> Entry:
    prices = entry.get("prices") or {}
    if isinstance(prices, list):
        prices = next((p for p in reversed(prices) if _applies(p, when)), prices[0])["prices"]
    return {key: price for key, price in prices.items() if price is not None}


def _at_tier(entry: Entry, when: datetime, tier: str) -> tuple[Entry, float]:
    """The prices of a service tier, and a factor to apply to them."""
    standard = _in_force(entry, when)
    wanted = [{key: tier} for key in ("speed", "service_tier", "processing")]
    variants = [each for each in entry.get("price_variants") or () if each["when"] in wanted]
    if current := [_in_force(each, when) for each in variants if _applies(each, when)]:
        return dict(ChainMap(*current, standard)), 1.0
    # The catalog starts a tier on the day that it was checked. Earlier calls pay that day's ratio.
    if dated := [each for each in variants if "start_date" in each["constraint"]]:
        first = min(dated, key=lambda each: each["constraint"]["start_date"])
        day = datetime.fromisoformat(first["constraint"]["start_date"]).replace(tzinfo=UTC)
        usual = _rate(_in_force(entry, day).get("input_mtok", 0), -1)
        paid = _rate(_in_force(first, day).get("input_mtok", usual), -1)
        return standard, paid / usual if usual else 1.0
    return standard, _FAST_MODE.get(entry["id"], 1.0) if tier == "fast" else 1.0


def _rate(price: Any, above: int) -> float:
    if not isinstance(price, dict):
        return float(price)
    reached = [(step["start"], step["price"]) for step in price["tiers"] if step["start"] <= above]
    return float(max(reached)[1] if reached else price["base"])


def listed_rates(
    entry: Entry, when: datetime, tier: str = "", region: str = ""
) -> list[tuple[int, Rates]]:
    """The rates for prompts above each length, longest first. The last is for any prompt."""
    name = entry["id"]
    prices, factor = _at_tier(entry, when, tier)
    # Bedrock's entries have other names, and include their premium already.
    if region == "us" and name.startswith("claude") and not _BEFORE_US_ONLY.match(name):
        factor *= _US_ONLY
    uncached = prices.get("input_mtok", 0)
    write = prices.get("cache_write_mtok", uncached)
    tokens = (
        uncached,
        prices.get("cache_read_mtok", uncached),
        write,
        prices.get("cache_write_1h_mtok", write),
        prices.get("output_mtok", 0),
    )
    search = _WEB_SEARCH if "claude" in name or "gpt-" in name else 0.0
    if "web_searches_kcount" in prices:
        search = _rate(prices["web_searches_kcount"], -1) / 1000
    starts = {step["start"] for each in tokens if isinstance(each, dict) for step in each["tiers"]}
    return [
        (above, Rates._make([*(_rate(price, above) * factor for price in tokens), search]))
        for above in sorted({-1, *starts}, reverse=True)
    ]
