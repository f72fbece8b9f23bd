"""How a destination was replayed to, so that a repair sends the same spans from the same logs."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.export.ledger import Ledger
from otel_bridge.inputs.files import LogFile
from otel_bridge.settings import Settings

_MOST_PATHS = 1000
Flags = Mapping[str, Any]


def _periods(ledger: Ledger) -> list[tuple[int, Flags]]:
    """The flags that runs have had, each with the last run that had them. Format 1 noted two."""
    known = {"content": ledger.get("content"), "trace_per": ledger.get("trace-per")}
    earlier = [(run, flags) for run, flags in json.loads(ledger.get("earlier flags") or "[]")]
    if (run := int(ledger.get("run") or 0)) and earlier and earlier[-1][0] == run:
        return earlier
    return [*earlier, (run, known | json.loads(ledger.get("flags") or "{}"))]


def remember_flags(ledger: Ledger, settings: Settings) -> None:
    """Before a run sends anything."""
    chosen = settings.selection
    flags = {"content": chosen.content, "trace_per": chosen.trace_per, "join": settings.join}
    text = json.dumps({**flags, "user": settings.user, "labels": settings.labels})
    if text != ledger.get("flags"):
        ledger.put("earlier flags", json.dumps([] if ledger.is_new else _periods(ledger)))
        ledger.put("flags", text)


def remember_paths(ledger: Ledger, roots: Sequence[LogFile] | None) -> None:
    """With `roots` None, the usual places were read."""
    known = json.loads(ledger.get("paths") or "[]")
    paths = [None] if roots is None else [str(Path(root.path).absolute()) for root in roots]
    ledger.put("paths", json.dumps([*dict.fromkeys([*known, *paths])][-_MOST_PATHS:]))


def user_of(ledger: Ledger) -> str | None:
    """The name that all was sent under, which may be empty. None if there were several."""
    first, *others = {flags.get("user") or "" for _, flags in _periods(ledger)}
    return None if others else first


def inputs_of(ledger: Ledger) -> list[list[str] | None]:
    """What to replay. None is the usual places."""
    paths = json.loads(ledger.get("paths") or "[null]")
    named = [path for path in paths if path and Path(path).exists()]
    return [None] * (None in paths) + [named] * bool(named)


def recall(ledger: Ledger, given: Flags, settings: Settings) -> list[tuple[Flags, set[int]]]:
    """The flags of the runs whose work is missing. Those that are `given` now come first."""
    periods, runs = _periods(ledger), defaultdict(set)
    for run in ledger.missing.values():
        flags = dict(next((own for last, own in periods if run <= last), periods[-1][1]))
        if flags["content"] and settings.origins["content"][1] != "default":
            flags["content"] = min(flags["content"], settings.selection.content, key=LEVELS.index)
        runs[json.dumps(flags)].add(run)
    now = {name: value for name, value in given.items() if value not in (None, [], ())}
    return [(json.loads(flags) | now, own) for flags, own in runs.items()]
