"""Where the user's config file and state are."""

import os
import sys
from pathlib import Path

CONFIG_NAME = "otel-bridge.toml"
_APP = "otel-bridge"


def _mac_folder() -> Path:
    return Path.home() / "Library/Application Support" / _APP


def _config_paths() -> list[Path]:
    """The places that are read, in order. The last is where a new file goes."""
    import platformdirs

    folders = [platformdirs.user_config_path(_APP, appauthor=False)]
    if sys.platform == "darwin":
        # launchd passes no XDG variable on, so what is found must not depend on one.
        folders += [_mac_folder(), Path.home() / ".config" / _APP]
    elif not os.environ.get("XDG_CONFIG_HOME"):
        folders.append(Path.home() / ".config" / _APP)
    return [folder / CONFIG_NAME for folder in folders]


def user_config() -> Path | None:
    """The user's own config file, if there is one."""
    return next(filter(os.path.exists, _config_paths()), None)


def new_config() -> Path:
    return _config_paths()[-1]


def state_dir() -> Path:
    import platformdirs

    folder = platformdirs.user_state_path(_APP, appauthor=False)
    # A shell and launchd must agree, so on macOS XDG_STATE_HOME counts only if it holds state.
    return _mac_folder() if sys.platform == "darwin" and not folder.exists() else folder
