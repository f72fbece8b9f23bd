"""For agents whose settings can move their logs."""

import json
from contextlib import suppress
from pathlib import Path


def setting(file: Path, *keys: str) -> str | None:
    """The text under some keys of a JSON file. A file that cannot be read has none."""
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError):
        found = json.loads(file.read_bytes())
        for key in keys:
            found = found[key]
        return found if isinstance(found, str) else None
    return None


def placed(path: str, home: Path, cwd: Path) -> Path:
    """A path as a person writes it, which may begin with ~ or be relative."""
    return home / path[2:] if path[:2] in ("~", "~/", "~\\") else cwd / path
