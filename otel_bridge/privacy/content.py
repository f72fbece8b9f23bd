"""What may leave: content levels, masked secrets and size limits."""

import json
import math
import re
from collections.abc import Callable

import msgspec

from otel_bridge.attributes.declare import LEVELS, Attribute
from otel_bridge.model import Attributes, Content, Value
from otel_bridge.privacy.masking import is_plain_id, mask, masked_member, without_controls

MAX_TEXT_CHARS = 8192
MAX_NAME_CHARS = 256
MAX_LIST_ITEMS = 100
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
# A string in JSON, with its closing quote unless the text was cut inside it.
_JSON_STRING = re.compile(r'"((?:[^"\\\n]++|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+)("?)')
# In JSON that is whole: a string, or a name with its string or number. Each is masked by itself,
# so that the JSON stays valid.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_MEMBER = re.compile(
    rf"(?:(?P<name>{_STRING})(?P<colon>\s*:\s*))?(?P<value>{_STRING}|(?(name)-?\d[\d.eE+-]*|(?!)))"
)
_JSON_LIST = re.compile(rf"({_STRING})(\s*:\s*\[\s*)({_STRING}(?:\s*,\s*{_STRING})*+)|{_STRING}")
_JSON_DEPTH = 4
# How much of a long text is looked at, in turn. Masking and escapes may leave little of it.
_STRETCHES = (MAX_TEXT_CHARS + 1024, 2**16, 2**19)
# More than any secret needs to be known by, apart from a JWT, which is one long word.
_LOOK_AHEAD = re.compile(r"(?s).{0,8192}[\w.-]{0,100000}")


def project_name(folder: str) -> str:
    """The last part of a path, or "~" when that would be the user's name."""
    parts = [part for part in folder.replace("\\", "/").split("/") if part]
    home = parts == ["root"] or (len(parts) > 1 and parts[-2].lower() in ("home", "users"))
    return "~" if home else parts[-1] if parts else "/"


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _masked_list(match: re.Match[str]) -> str:
    """The strings that are listed under a secret's name."""
    name, given = (json.loads(match[1]), json.loads(f"[{match[3]}]")) if match[1] else ("", [])
    clean = [masked_member(name, value) for value in given]
    return match[0] if clean == given else match[1] + match[2] + ",".join(map(_quoted, clean))


def _shared(one: str, other: str) -> str:
    """The start that two texts have in common."""
    if other.startswith(one):
        return one
    return one[: next((at for at, letter in enumerate(other) if letter != one[at]), len(other))]


class Privacy:
    """Applies one --content level to names and attributes. `declared` gives an attribute's row."""

    def __init__(self, content: Content, declared: Callable[[str], Attribute | None]) -> None:
        self.content, self._declared = content, declared
        self._limits: dict[str, int] = {}
        # Names repeat from span to span, and masking is the costly part of translation.
        self._names: dict[str, str] = {}

    def _json_string(self, match: re.Match[str], depth: int) -> str:
        text = json.loads(f'"{match[1]}"', strict=False) if "\\" in match[1] else match[1]
        clean = self._clean(text, depth)
        return match[0] if clean == text else json.dumps(clean, ensure_ascii=False)[:-1] + match[2]

    def _json_member(self, match: re.Match[str], depth: int) -> str:
        given = json.loads(match["value"]) if match["value"][0] == '"' else match["value"]
        name = match["name"] and json.loads(match["name"])
        clean = self._clean(given, depth)
        clean = masked_member(name, clean) if name else clean
        if clean == given and (not name or self._clean(name, depth) == name):
            return match[0]
        start = f"{_quoted(self._clean(name, depth))}{match['colon']}" if match["name"] else ""
        return start + (match["value"] if clean == given else _quoted(clean))

    def _clean(self, text: str, depth: int = 0) -> str:
        if depth < _JSON_DEPTH and text.startswith(("{", "[")):
            # In JSON, such as a tool's arguments, escapes would hide the shapes.
            if "\\" not in text and text.isprintable() and self._clean(text, _JSON_DEPTH) == text:
                return text
            if _is_json(text):
                text = _JSON_LIST.sub(_masked_list, text) if "[" in text else text
                return _JSON_MEMBER.sub(lambda match: self._json_member(match, depth + 1), text)
            text = _JSON_STRING.sub(lambda match: self._json_string(match, depth + 1), text)
        text = mask(without_controls(text))
        if self.content != "full" and ("/" in text or "\\" in text):
            text = _HOME.sub("~", text)
        return text

    def _start(self, text: str, limit: int) -> tuple[str, bool]:
        """The first `limit` characters of a text once it is clean, and whether that is all."""
        for end in _STRETCHES:
            further = _LOOK_AHEAD.match(text, end) if len(text) > 2 * end else None
            if not further:
                clean = self._clean(text)
                return clean[:limit], len(clean) <= limit
            # Half a secret has no known shape. But one that the first cut goes through is whole
            # before the second, so the two results agree only up to where it starts.
            clean = _shared(*(self._clean(text[:stop])[:limit] for stop in (end, further.end())))
            if len(clean) == limit:
                break
        return clean, False

    def name(self, text: str) -> str:
        """A short text that leaves at every level."""
        if known := self._names.get(text):
            return known
        if len(self._names) > _CACHED_NAMES:
            self._names.clear()
        clean = self._start(text, MAX_NAME_CHARS)[0]
        if len(text) <= MAX_TEXT_CHARS:
            self._names[text] = clean
        return clean

    def _limit(self, key: str) -> int:
        """How much of an attribute's text may leave: 0 for none of the attribute."""
        row = self._declared(key)
        # What nobody declared could be anything.
        needs = row.content if row else "full"
        if LEVELS.index(needs) > LEVELS.index(self.content) or self.name(key) != key:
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
        texts = [value] if isinstance(value, str) else value
        cut, room, complete = [], MAX_TEXT_CHARS, True
        for text in texts[:MAX_LIST_ITEMS]:
            if room > 0:
                start, whole = self._start(text, min(limit, room))
                cut.append(start)
                room -= len(start)
                complete &= whole
        if not complete or len(cut) < len(texts):
            kept["otel_bridge.truncated"] = True
        return cut[0] if isinstance(value, str) else cut
