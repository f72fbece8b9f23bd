"""Where VS Code and its forks keep their data. This is no source, but several look there."""

import re
from collections.abc import Mapping
from os.path import isdir
from pathlib import Path
from urllib.parse import unquote, urlsplit

# Each editor's name, and its folder on a remote host.
VS_CODE = {"Code": ".vscode-server", "Code - Insiders": ".vscode-server-insiders"}
VS_CODE |= {"Code - OSS": ".vscode-server-oss", "VSCodium": ".vscodium-server"}
_FORKS = ("Cursor", "Windsurf", "Antigravity", "Kiro", "Trae", "Positron")
FORKS = {name: f".{name.lower()}-server" for name in _FORKS}
# Codespaces, two editors that run in a browser, and Flatpak.
_ELSEWHERE = (
    *(".vscode-remote/data", ".openvscode-server/data", ".local/share/code-server"),
    ".var/app/com.visualstudio.code/config/Code",
)


def user_folders(editors: Mapping[str, str], home: Path, env: Mapping[str, str]) -> list[Path]:
    """VS Code's on Linux, macOS, Windows and a remote host, and those of the others that exist."""
    systems = (
        Path(env.get("XDG_CONFIG_HOME") or home / ".config"),
        home / "Library/Application Support",
        Path(env.get("APPDATA") or home / "AppData/Roaming"),
    )
    folders = [Path(path, "user-data/User") for path in [env.get("VSCODE_PORTABLE")] if path]
    for name, server in editors.items():
        own = [*(system / name / "User" for system in systems), home / server / "data/User"]
        folders += own if name in ("Code", "Code - Insiders") else filter(isdir, own)
    folders += filter(isdir, (home / data / "User" for data in _ELSEWHERE))
    profiles = (sorted(folder.glob("profiles/*")) for folder in filter(isdir, folders))
    return folders + [found for each in profiles for found in each]


def folder_at(uri: str) -> str:
    """The path in an address such as file:///c%3A/src/shop."""
    try:
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(uri).path))
    except ValueError:
        return uri


def model_named(label: str) -> str:
    """A model's id from the name in a menu, such as "Gemini 3.1 Pro (High)"."""
    name = "-".join(re.split(r"[(•]", label)[0].lower().split())
    return re.sub(r"-(?:(?:extra-)?low|medium|high|thinking)$", "", name) or "unknown"
