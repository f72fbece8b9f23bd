"""What may leave: content levels, masked secrets and size limits."""

import math
import re
from contextlib import suppress

import msgspec

from otel_bridge.attributes import declared
from otel_bridge.masking import is_plain_id, mask
from otel_bridge.model import Attributes, Content, Value

MAX_TEXT_CHARS = 8192
MAX_NAME_CHARS = 256
MAX_LIST_ITEMS = 100
_RANK = {"none": 0, "audit": 1, "full": 2}
_INT64 = 2**63
_CACHED_NAMES = 4096

_HOME = re.compile(
    # A Windows name may have spaces; elsewhere that is believed only before another slash.
    r"\b[A-Za-z]:[\\/]+(?i:users)[\\/]+[^\\/\"'\n]+"
    r"|(?<![\w.~-])(?:/(?:var|usr|data|export|(?:mnt/|cygdrive/)?[a-z]))?/(?:home|Users)/"
    r"[^/\s\"']+(?: [^/\s\"']+(?=/))?"
    r"|\\\\wsl[^\\]{1,10}\\[^\\]{1,40}\\home\\[^\\\s]+"
    r"|(?<![\w.~-])/root(?=/|$|\s)"
)
# Colour codes and other terminal sequences go whole; then whatever control characters are left.
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)


def project_name(folder: str) -> str:
    """The last part of a path, or "~" when that would be the user's name."""
    parts = [part for part in folder.replace("\\", "/").split("/") if part]
    home = parts == ["root"] or (len(parts) > 1 and parts[-2].lower() in ("home", "users"))
    return "~" if home else parts[-1] if parts else "/"


class Privacy:
    """Applies one --content level to names and attributes."""

    def __init__(self, content: Content) -> None:
        self.content = content
        self._limits: dict[str, int] = {}
        # Names repeat from span to span, and masking is the costly part of translation.
        self._names: dict[str, str] = {}

    def _inside(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._inside(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._inside(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        if text.startswith(("{", "[")) and "\\" in text:
            # In JSON, such as a tool's arguments, escapes would hide the shapes.
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(text)
                if (clean := self._inside(value)) != value:
                    text = msgspec.json.encode(clean).decode()
        if not text.isprintable():
            text = _CONTROL.sub("", text)
        # Masking comes before any cut, as half a key no longer has a known shape.
        text = mask(text)
        if self.content != "full" and ("/" in text or "\\" in text):
            text = _HOME.sub("~", text)
        return text

    def name(self, text: str) -> str:
        """A short text that leaves at every level."""
        if known := self._names.get(text):
            return known
        if len(self._names) > _CACHED_NAMES:
            self._names.clear()
        self._names[text] = clean = self._text(text)[:MAX_NAME_CHARS]
        return clean

    def _limit(self, key: str) -> int:
        """How much of an attribute's text may leave: 0 for none of the attribute."""
        row = declared(key)
        # What nobody declared could be anything.
        needs = row.content if row else "full"
        if _RANK[needs] > _RANK[self.content] or self.name(key) != key:
            limit = 0
        else:
            limit = MAX_NAME_CHARS if needs == "none" else MAX_TEXT_CHARS
        if len(self._limits) < _CACHED_NAMES:
            self._limits[key] = limit
        return limit

    def attributes(self, given: Attributes) -> Attributes:
        """The attributes that may leave, masked, cut to size and fit for OTLP."""
        kept: Attributes = {}
        limits, names = self._limits, self._names
        for key, value in given.items():
            limit = limits.get(key)
            if limit is None:
                limit = self._limit(key)
            if not limit:
                continue
            if type(value) is str and len(value) <= MAX_NAME_CHARS:
                kept[key] = names.get(value) or (value if is_plain_id(value) else self.name(value))
            elif type(value) is int and -_INT64 <= value < _INT64:
                kept[key] = value
            elif type(value) is list and len(value) == 1 and len(value[0]) <= MAX_NAME_CHARS:
                kept[key] = [self.name(value[0])]
            else:
                kept[key] = self._other(value, limit, kept)
        return kept

    def _other(self, value: Value, limit: int, kept: Attributes) -> Value:
        if isinstance(value, int):
            return value if -_INT64 <= value < _INT64 else float(value)
        if isinstance(value, float):
            return value if math.isfinite(value) else 0.0
        whole = [self._text(text) for text in ([value] if isinstance(value, str) else value)]
        cut, room = [], MAX_TEXT_CHARS
        for text in whole[:MAX_LIST_ITEMS]:
            if room > 0:
                cut.append(text[: min(limit, room)])
                room -= len(cut[-1])
        if cut != whole:
            kept["otel_bridge.truncated"] = True
        return cut[0] if isinstance(value, str) else cut
