"""Reads otel-bridge.toml. Its keys are the settings' names."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from otel_bridge.errors import SettingsError
from otel_bridge.inputs.files import READ_ERRORS, describe, open_utf8
from otel_bridge.settings.table import SETTINGS, written
from otel_bridge.settings.values import expanded

_KEYS = {name: setting for name, setting in SETTINGS.items() if setting.in_file}


def text_of(path: Path) -> str:
    try:
        with open_utf8(str(path)) as stream:
            return stream.read().decode()
    except READ_ERRORS as error:
        raise SettingsError(f"{path}: {describe(error)}") from None


def load(path: Path, text: str | None = None) -> dict[str, Any]:
    """The file's settings, each of the right type but not yet parsed."""
    try:
        given = tomllib.loads(text_of(path) if text is None else text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from None
    if isinstance(table := given.get("history"), dict):
        # TOML does not allow `history = false` beside a table of that name.
        given["history"] = table.pop("enabled", True)
        given |= {f"history_{key}": value for key, value in table.items()}
    found = {}
    for key, value in given.items():
        setting = _KEYS.get(key.replace("-", "_"))
        if not setting:
            from difflib import get_close_matches

            # No colon follows the key, as the word after "token:" would be masked.
            meant = ", ".join(map(written, get_close_matches(key, _KEYS, 1, 0.7) or _KEYS))
            raise SettingsError(f"{path}: {written(key)} is not a setting; use {meant}")
        try:
            value = msgspec.convert(value, setting.in_file, strict=False)
        except msgspec.ValidationError as error:
            raise SettingsError(f"{path}: {written(key)}: {error}") from None
        # A service's working folder is anyone's guess, so paths start from the file.
        found[setting.name] = str(path.parent / expanded(value)) if setting.is_path else value
    return found
