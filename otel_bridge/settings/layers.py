"""Looks a setting up in the flags, the environment and the config file, and notes which had it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from otel_bridge.errors import SettingsError
from otel_bridge.settings.values import expanded

T = TypeVar("T")
CONFIG_NAME = "otel-bridge.toml"


def _config_path(named: object) -> Path | None:
    if named:
        return expanded(named)
    if Path(CONFIG_NAME).exists():
        return Path(CONFIG_NAME)
    import platformdirs

    path = platformdirs.user_config_path("otel-bridge", appauthor=False) / CONFIG_NAME
    return path if path.exists() else None


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "not set" if value is None else str(value)


class Layers:
    def __init__(self, flags: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self.flags, self.env = flags, env
        self.origins: dict[str, tuple[str, str]] = {}
        self.remarks: list[str] = []
        self.file: Mapping[str, Any] = {}
        self._ranks: dict[str, int] = {}
        self.config = _config_path(flags.get("config") or env.get("OTEL_BRIDGE_CONFIG"))
        if self.config:
            from otel_bridge.settings.config_file import load

            self.file = load(self.config)

    def find(self, name: str, variables: Sequence[str]) -> tuple[Any, str]:
        """A setting as it was given, or None, and where it came from."""
        in_env = next((key for key in variables if self.env.get(key, "").strip()), None)
        if self.flags.get(name) not in (None, [], ()):
            rank, value, origin = 3, self.flags[name], f"--{name.replace('_', '-')}"
        elif in_env:
            rank, value, origin = 2, self.env[in_env].strip(), in_env
        elif name in self.file:
            rank, value, origin = 1, self.file[name], f"{name} in {self.config}"
        else:
            rank, value, origin = 0, None, "default"
        self._ranks[name] = max(rank, self.rank(name))
        return value, origin

    def rank(self, name: str) -> int:
        """How strong the place was that gave a setting; 0 for none."""
        return self._ranks.get(name, 0)

    def get(
        self, name: str, read: Callable[[Any], T], default: T, variables: Sequence[str] = ()
    ) -> T:
        """A checked setting. Never for a secret: its value is shown."""
        given, origin = self.find(name, variables or [f"OTEL_BRIDGE_{name.upper()}"])
        self.origins.setdefault(name, (_shown(default if given is None else given), origin))
        try:
            return default if given is None else read(given)
        except ValueError as error:
            raise SettingsError(f"{origin}: {error}") from None
