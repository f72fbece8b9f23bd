"""The files that `history add` takes in, and how a question finds them again for their text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.catalog import Found
from otel_bridge.history.store import History
from otel_bridge.ingest.walk import is_piped, place_of, resolved, walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import ids
from otel_bridge.sources.native.names import NATIVE
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.files import write_private

# Beside the history, which holds no paths itself.
_NAME = "added.json"
# An archive is not worth reading again: it is large, and seldom has text.
_WITH_WORK = f"""SELECT DISTINCT value FROM logs, json_each(logs.places) WHERE logs.id IN
(SELECT log FROM versions WHERE places = '[]' AND log IN
    (SELECT log FROM files WHERE source NOT IN ('{OTLP}', '{NATIVE}')))"""


def _added(key: int) -> int:
    return ids.fingerprint(f"added:{key}")


def added_place(root: LogFile) -> int:
    return _added(place_of(root))


def as_added(files: Iterable[Found], signature: int) -> Iterator[Found]:
    """A file that is also in a usual place makes two logs, so that one never relabels the other."""
    for found in files:
        stamp = ids.fingerprint(f"{found.stamp} {signature}")
        yield found._replace(id=_added(found.id), stamp=stamp, place=_added(found.place))


def _noted(history: Path) -> list[LogFile]:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return [*map(resolved, json.loads(history.with_name(_NAME).read_bytes()))]
    return []


def note_paths(history: History, new: Sequence[LogFile] = ()) -> None:
    """A path is kept only while the history has work from it. The caller holds `writing`."""
    if not history.path:
        return
    roots = [*_noted(history.path), *(root for root in new if not is_piped(root))]
    used = {place for (place,) in history.db.query(_WITH_WORK)} if roots else ()
    file = history.path.with_name(_NAME)
    # On a full disk the titles are lost, and no forgotten path stays.
    with suppress(OSError):
        file.unlink(missing_ok=True)
        if paths := sorted({root.path for root in roots if added_place(root) in used}):
            write_private(file, json.dumps(paths).encode())


def added_files(history: History) -> Iterator[Found]:
    return as_added(walk(_noted(history.path) if history.path else [], Diagnostics()), 0)
