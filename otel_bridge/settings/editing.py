"""Changes a config file's settings, and keeps its comments and other keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from otel_bridge.settings import config_file
from otel_bridge.settings.otlp import origin
from otel_bridge.settings.table import SETTINGS

_CREDENTIAL = re.compile(r"auth|key|token|secret|pass|cookie|dsn|honeycomb-team", re.IGNORECASE)


class Draft:
    """A config file with changes that are not yet written."""

    def __init__(self, path: Path) -> None:
        self.before = config_file.load(path) if path.exists() else {}
        self._document = tomlkit.parse(config_file.text_of(path) if path.exists() else "")

    def set(self, name: str, value: object) -> None:
        """Empty text takes the key away."""
        keys = (key for key in self._document if key.replace("-", "_") == name)
        key = next(keys, name)
        if value == "":
            self._document.pop(key, None)
        elif self._document.get(key) != value:
            self._document[key] = value

    def _table(self, name: str) -> Any:
        if isinstance(self._document.get(name), list):
            self._document[name] = SETTINGS[name].read(self._document.pop(name).unwrap())
        return self._document.setdefault(name, tomlkit.table())

    def add(self, name: str, entries: Mapping[str, str]) -> None:
        """Put entries in a table, each in place of one whose key differs at most in case."""
        for key, value in entries.items():
            table = self._table(name)
            table[next((old for old in table if old.lower() == key.lower()), key)] = value

    def set_endpoint(self, address: str) -> list[str]:
        """Returns the headers that were taken away, being credentials for another server."""
        old = self.before.get("endpoint")
        self.set("endpoint", address)
        moved = old and origin(old, "https") != origin(address, "https")
        for name in ("backend", "max_age", "query_url", "query_headers") if moved else ():
            self.set(name, "")
        if not (moved and "headers" in self.before):
            return []
        table = self._table("headers")
        names = list(filter(_CREDENTIAL.search, table))
        for name in names:
            del table[name]
        return names

    def text(self) -> str:
        return tomlkit.dumps(self._document)
