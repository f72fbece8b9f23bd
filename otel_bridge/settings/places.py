"""Where the user's config file and state are."""

import os
import sys
from pathlib import Path

CONFIG_NAME = "otel-bridge.toml"
_APP = "otel-bridge"


def _config_folders() -> list[Path]:
    import platformdirs

    folders = [platformdirs.user_config_path(_APP, appauthor=False), Path.home() / ".config" / _APP]
    if sys.platform == "darwin":
        folders.insert(1, _mac_folder())
    return folders


def _mac_folder() -> Path:
    return Path.home() / "Library/Application Support" / _APP


def user_config() -> Path | None:
    """The user's own config file, if there is one."""
    paths = (folder / CONFIG_NAME for folder in _config_folders())
    return next(filter(os.path.exists, paths), None)


def state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path(_APP, appauthor=False)
