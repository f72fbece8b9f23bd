"""Where VS Code and its forks keep their data. This is no source, but several look there."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

VS_CODE = {"Code": ".vscode-server", "Code - Insiders": ".vscode-server-insiders"}
VS_CODE |= {"VSCodium": ".vscodium-server"}
FORKS = {"Cursor": ".cursor-server", "Windsurf": ".windsurf-server"}


def user_folders(editors: Mapping[str, str], home: Path, env: Mapping[str, str]) -> list[Path]:
    """On Linux, macOS, Windows and a remote host, given each editor's name and server folder."""
    systems = (
        Path(env.get("XDG_CONFIG_HOME") or home / ".config"),
        home / "Library/Application Support",
        Path(env.get("APPDATA") or home / "AppData/Roaming"),
    )
    folders = [system.joinpath(name, "User") for name in editors for system in systems]
    folders += [home.joinpath(server, "data/User") for server in editors.values()]
    if portable := env.get("VSCODE_PORTABLE"):
        folders.append(Path(portable, "user-data/User"))
    there = (folder for folder in folders if os.access(folder, os.F_OK))
    return folders + [found for folder in there for found in sorted(folder.glob("profiles/*"))]


def folder_at(uri: str) -> str:
    """The path in an address such as file:///c%3A/src/shop."""
    try:
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(uri).path))
    except ValueError:
        return uri


def model_named(label: str) -> str:
    """A model's id from the name in a menu, such as "Gemini 3.1 Pro (High)"."""
    name = "-".join(re.split(r"[(•]", label)[0].lower().split())
    return re.sub(r"-(?:low|medium|high|thinking)$", "", name) or "unknown"
