"""The price list of genai-prices as plain data, cached in the user's cache folder.

Importing that library builds pydantic schemas, which takes longer than most runs do.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from otel_bridge.system.files import write_private

# One of the library's objects, with its own field names.
Entry: TypeAlias = dict[str, Any]
_FORMAT = 1


class Provider(msgspec.Struct):
    id: str
    # Decoded on demand, as a run needs few of the providers.
    models: msgspec.Raw
    model_match: Entry | None = None
    provider_match: Entry | None = None
    fallback_model_providers: list[str] | None = None


def _data_file() -> Path:
    spec = PathFinder.find_spec("genai_prices")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'genai_prices'")
    return Path(spec.origin).with_name("data.py")


@cache
def version() -> str:
    """The library's version, and a checksum of its data in case that was patched."""
    data = _data_file()
    # importlib.metadata would take longer to import than the cache takes to read.
    names = [path.stem for path in data.parent.parent.glob("genai_prices-*.dist-info")]
    return f"{max(names, default='genai_prices')}-{zlib.crc32(data.read_bytes()):08x}"


def _from_library() -> bytes:
    from genai_prices.data import providers

    return msgspec.json.Encoder(enc_hook=vars, decimal_format="number").encode(providers)


def _cache_file() -> Path:
    import platformdirs

    folder = platformdirs.user_cache_path("otel-bridge", appauthor=False)
    return folder / f"{version()}.rates{_FORMAT}"


@cache
def _load() -> tuple[bytes, bool]:
    """The price list as JSON, and whether the cache holds it."""
    with suppress(OSError):
        checksum, _, data = _cache_file().read_bytes().partition(b"\n")
        if data and checksum == b"%d" % zlib.crc32(data):
            return data, True
    return _from_library(), False


@cache
def save() -> None:
    """Fill the cache if it is missing or damaged. Several processes may do so at once."""
    data, cached = _load()
    if not cached:
        with suppress(OSError):
            write_private(_cache_file(), b"%d\n%b" % (zlib.crc32(data), data))


@cache
def providers() -> dict[str, Provider]:
    return {each.id: each for each in msgspec.json.decode(_load()[0], type=list[Provider])}


@cache
def _models(provider: str) -> list[Entry]:
    return msgspec.json.decode(providers()[provider].models, type=list[Entry])


def matches(clause: Entry | None, name: str) -> bool:
    """Whether a name in lower case meets one of the library's matching rules."""
    match clause:
        case {"equals": text}:
            return bool(name == text.lower())
        case {"or_": parts}:
            return any(matches(part, name) for part in parts)
        case {"and_": parts}:
            return all(matches(part, name) for part in parts)
        case {"starts_with": text}:
            return name.startswith(text.lower())
        case {"ends_with": text}:
            return name.endswith(text.lower())
        case {"contains": text}:
            return text.lower() in name
        case {"regex": pattern}:
            return re.search(pattern, name) is not None
    return False


def offered_by(provider: str) -> Iterator[Entry]:
    """A provider's own models, then those that it resells at their makers' prices."""
    if known := providers().get(provider):
        for each in (provider, *(known.fallback_model_providers or ())):
            yield from _models(each)
