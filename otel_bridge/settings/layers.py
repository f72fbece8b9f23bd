"""Looks a setting up in the flags, the environment and the config file, and notes which had it."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from otel_bridge.errors import SettingsError
from otel_bridge.settings.table import SETTINGS, written


class Layer(IntEnum):
    DEFAULT = 0
    FILE = 1
    ENVIRONMENT = 2
    FLAGS = 3


class Given(NamedTuple):
    """A setting as it was written, and where."""

    value: Any
    origin: str
    layer: Layer


def _shown(value: object) -> str:
    if isinstance(value, list | tuple | dict):
        return ",".join(map(str, value))
    return "not set" if value is None else str(value)


class Layers:
    def __init__(
        self,
        flags: Mapping[str, Any],
        env: Mapping[str, str],
        config: Path | None,
        text: str | None = None,
    ) -> None:
        self.flags, self.env, self.config = flags, env, config
        self.origins: dict[str, tuple[str, str]] = {}
        self.remarks: list[str] = []
        # The signals whose endpoint a standard variable switches off.
        self.switched_off: set[str] = set()
        # The signals whose requests carry a header, login or query from the file.
        self.file_credentials: set[str] = set()
        self.file: Mapping[str, Any] = {}
        # What the user's own file says, where that stands against one in the working folder.
        self.kept: dict[str, Given] = {}
        if config:
            from otel_bridge.settings.config_file import load

            self.file = load(config, text)

    def each(self, name: str, signal: str | None = None) -> Iterator[Given]:
        """Every place that gives a setting, strongest first."""
        setting = SETTINGS[name]
        if self.flags.get(name) not in (None, [], ()):
            yield Given(self.flags[name], setting.flag, Layer.FLAGS)
        for variable in setting.variables(signal):
            if value := self.env.get(variable, "").strip():
                yield Given(value, variable, Layer.ENVIRONMENT)
        if name in self.kept:
            yield self.kept[name]
        elif name in self.file:
            yield Given(self.file[name], f"{written(name)} in {self.config}", Layer.FILE)

    def find(self, name: str, signal: str | None = None) -> Given:
        default = Given(SETTINGS[name].default, "default", Layer.DEFAULT)
        return next(self.each(name, signal), default)

    def read(self, name: str, given: Given, *more: object) -> Any:
        """Parse a setting. `more` is for the parsers that depend on another setting."""
        try:
            return None if given.value is None else SETTINGS[name].read(given.value, *more)
        except ValueError as error:
            # A word that follows "key:" would be masked when it is printed.
            where = f"{given.origin} (a file)" if name.endswith("key") else given.origin
            raise SettingsError(f"{where}: {error}") from None

    def note(self, name: str, given: Given) -> None:
        """List a setting for doctor. Never for a secret: its value is shown."""
        self.origins.setdefault(name, (_shown(given.value), given.origin))

    def get(self, name: str, *more: object, default: object = None) -> Any:
        """A parsed setting. `default` is for those whose default depends on the machine."""
        given = self.find(name)
        if given.value is None:
            given = given._replace(value=default)
        if SETTINGS[name].in_file:
            self.note(name, given)
        return self.read(name, given, *more)
