"""otel-bridge.toml. Its keys are the flags' names; their values are checked as the flags' are."""

import tomllib
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from otel_bridge.errors import SettingsError
from otel_bridge.inputs.files import READ_ERRORS, describe, open_utf8
from otel_bridge.settings.values import expanded

_FOLDERS = ("out", "fallback_dir", "state_dir", "certificate", "client_certificate", "client_key")


class _Config(BaseModel):
    model_config = ConfigDict(extra="forbid")

    endpoint: str | None = None
    protocol: str | None = None
    headers: dict[str, str] | list[str] | None = None
    compression: str | None = None
    timeout: float | str | None = None
    certificate: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    out: str | None = None
    zero_egress: bool | None = None
    fallback_dir: str | None = None
    state_dir: str | None = None
    retry_for: float | str | None = None
    since: str | datetime | date | None = None
    until: str | datetime | date | None = None
    source: str | list[str] | None = None
    content: str | None = None
    trace_per: str | None = None
    signals: str | list[str] | None = None
    strict: bool | None = None
    settle: float | str | None = None
    jobs: int | None = None
    ui_url: str | None = None
    slo: dict[str, float] | None = None


def load(path: Path) -> dict[str, Any]:
    try:
        with open_utf8(str(path)) as stream:
            given = tomllib.loads(stream.read().decode())
        config = _Config.model_validate({key.replace("-", "_"): v for key, v in given.items()})
    except ValidationError as error:
        # The value is left out of the message, as it may be a credential.
        first = error.errors()[0]
        known = ", ".join(_Config.model_fields)
        cause = (
            f"not a setting; use {known}" if first["type"] == "extra_forbidden" else first["msg"]
        )
        raise SettingsError(f"{path}: {first['loc'][0]}: {cause}") from None
    except (tomllib.TOMLDecodeError, *READ_ERRORS) as error:
        raise SettingsError(f"{path}: {describe(error)}") from None
    settings = config.model_dump(exclude_none=True)
    # A service's working folder is anyone's guess, so paths start from the file.
    for name in settings.keys() & _FOLDERS:
        settings[name] = str(path.parent / expanded(settings[name]))
    return settings
