"""What is known of the work in OTLP files: whether `exclude` covers it, and which spans it has.

A file names only the last part of a folder. The ledger that it was written under knows more.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_bridge.backends.table import UNKNOWN
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger_file import folder_ledger, ledger_path, look
from otel_bridge.export.records import Group, Record, records
from otel_bridge.export.spool import REFUSED
from otel_bridge.inputs.files import LogFile
from otel_bridge.otlp.batch import Item, Work
from otel_bridge.otlp.files import requests
from otel_bridge.otlp.signals import SIGNALS, Signal
from otel_bridge.privacy.exclusion import NOWHERE, Exclusion, Places, described_places

PLACES = "SELECT owner, json_extract(spans, '$[0]'), places FROM usage WHERE places NOT NULL"
_WORK = "SELECT owner, counts, spans FROM usage WHERE places NOT NULL"
_NAMES = ("agentic.project", "project", "vcs.repository.name", "repo")


def noted_places(folders: Iterable[Path], state_dir: Path) -> Iterator[Any]:
    """The rows of PLACES for these folders, each of which --out or a fallback may have written."""
    for folder in folders:
        fallback = folder.parent if folder.name == REFUSED else folder
        own = (folder_ledger(folder, signal) for signal in SIGNALS)
        for path in (ledger_path(state_dir, fallback.name), *own):
            yield from look(path, PLACES)


def work_in(folders: Iterable[Path], signal: Signal, spans: Collection[int]) -> Iterator[Item]:
    """What a replay would have noted, had it sent the folders' records that name these spans."""
    for folder in folders if spans else ():
        for owner, usage, listed in look(folder_ledger(folder, signal), _WORK):
            if any(key in spans for key in json.loads(listed)):
                yield Item.of_ids(json.loads(listed), owner)._replace(usage=usage, work=Work(0, 0))


class Sieve:
    """Reads the files once beforehand, as a task's root may come after its other spans.

    `noted` has a trace, its first span and its places, for the work whose places are on record.
    With `vetted`, other programs' records were kept by their own exporter, which knew its folder.
    """

    def __init__(
        self,
        exclude: Exclusion,
        files: Iterable[LogFile],
        noted: Iterable[Sequence[Any]],
        vetted: bool = False,
    ) -> None:
        self._exclude, self._vetted = exclude, vetted
        self._noted: defaultdict[Group, Places] = defaultdict(Places)
        self._described: defaultdict[Group, Places] = defaultdict(Places)
        self._names: dict[Group, Mapping[str, object]] = {}
        for trace, span, places in noted if exclude else ():
            self._noted[span] = self._noted[trace] = self._noted[trace].union(places.split())
        for file in files if exclude else ():
            for _, signal, request in requests(file, Diagnostics()):
                with suppress(ValueError, RecursionError):
                    for record in records(signal, request, True, UNKNOWN, False, []):
                        self._look_at(signal, record)

    def _look_at(self, signal: Signal, record: Record) -> None:
        is_child = signal == "traces" and record.fields.get("parentSpanId")
        for about in record.attributes(signal):
            names = {name: about[name] for name in _NAMES if name in about}
            if "agentic.project" in names or (not is_child and (names or record.ours)):
                self._described[record.group] |= described_places(about)
                self._names.setdefault(record.group, names)

    def is_noted(self, record: Record) -> bool:
        return record.group in self._noted

    def reason(self, record: Record) -> str | None:
        """Why a record stays in. None if it may leave."""
        group = record.group
        if not self._exclude or str(record.fields.get("name")).startswith("otel_bridge.watch."):
            return None
        where = self._noted.get(group) or self._described.get(group) or NOWHERE
        if self._vetted and not record.ours:
            where &= self._exclude.places
        return self._exclude.reason(where, self._names.get(group, {}))
