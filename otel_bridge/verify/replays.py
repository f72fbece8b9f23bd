"""How a destination was replayed to, so that a repair sends the same spans from the same logs."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.export.ledger import Ledger
from otel_bridge.inputs.files import LogFile
from otel_bridge.settings import Settings

_MOST_PATHS = 1000


def remember(ledger: Ledger, settings: Settings, roots: Sequence[LogFile] | None) -> None:
    """With `roots` None, the usual places were read."""
    chosen = settings.selection
    flags: dict[str, object] = {
        "content": chosen.content,
        "trace_per": chosen.trace_per,
        "join": settings.join,
    }
    flags |= {"user": settings.user, "labels": settings.labels}
    known = json.loads(ledger.get("paths") or "[]")
    paths = [None] if roots is None else [str(Path(root.path).absolute()) for root in roots]
    read = [*dict.fromkeys([*known, *paths])][-_MOST_PATHS:]
    ledger.put("flags", json.dumps(flags))
    ledger.put("paths", json.dumps(read))


def flags_of(ledger: Ledger) -> dict[str, Any]:
    """Format 1 noted only two of them."""
    known = {"content": ledger.get("content"), "trace_per": ledger.get("trace-per")}
    return known | dict(json.loads(ledger.get("flags") or "{}"))


def recall(
    ledger: Ledger, given: Mapping[str, Any], settings: Settings
) -> tuple[list[list[str] | None], dict[str, Any]]:
    """What to replay, and with which flags. Those that are `given` now come first."""
    flags = flags_of(ledger)
    if flags["content"] and settings.origins["content"][1] != "default":
        flags["content"] = min(flags["content"], settings.selection.content, key=LEVELS.index)
    flags |= {name: value for name, value in given.items() if value not in (None, [], ())}
    paths = json.loads(ledger.get("paths") or "[null]")
    named = [path for path in paths if path and Path(path).exists()]
    return [None] * (None in paths) + [named] * bool(named), flags
