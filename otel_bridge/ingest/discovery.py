"""Recognises files, and gathers those that must be read together into groups."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import internal_error
from otel_bridge.ingest.walk import Found, number
from otel_bridge.inputs.files import READ_ERRORS, LogFile, describe
from otel_bridge.inputs.head import Head
from otel_bridge.sources import names, recognise

NOT_A_LOG = ""
_KEY_PARTS = 16


class Labelled(NamedTuple):
    """A source's label for a file, with its keys hashed and packed."""

    source: str
    keys: bytes = b""
    start: int = 0


class Group(NamedTuple):
    source: str
    files: tuple[LogFile, ...]
    size: int
    stamp: int
    order: int

    @property
    def id(self) -> int:
        return number(self.files[0].path)


def label(file: LogFile) -> Labelled | str:
    """What kind of log a file is, or the reason that it cannot be read."""
    try:
        head = Head(file)
    except READ_ERRORS as error:
        return f"cannot be read: {describe(error)}"
    try:
        claim = recognise(head, Diagnostics()) if head.data else None
    except Exception as error:
        return f"{internal_error(error)}; this file was not read"
    if claim:
        name, found = claim
        keys = array("q", [number(f"{name} {key}") for key in found.keys])
        return Labelled(name, keys.tobytes(), min(max(found.start, 0), 2**63 - 1))
    return Labelled(NOT_A_LOG)


class _Logs:
    """The recognised files, in arrays: a heavy user has a hundred thousand of them."""

    def __init__(self) -> None:
        self._files: list[LogFile] = []
        # For each file: its source's rank, start, size and stamp.
        self._facts = array("q")
        # Each key with the file that has it, dealt into parts that are joined one at a time.
        self._keys = [array("q") for _ in range(_KEY_PARTS)]

    def add(self, found: Found, kind: Labelled) -> None:
        for key in array("q", kind.keys):
            self._keys[key % _KEY_PARTS].extend((key, len(self._files)))
        self._facts.extend((names().index(kind.source), kind.start, found.size, found.stamp))
        self._files.append(found.file)

    def _leaders(self) -> Iterator[int]:
        """For each file, the one that stands for its group."""
        leaders = array("q", range(len(self._files)))

        def leader(index: int) -> int:
            while leaders[index] != index:
                leaders[index] = leaders[leaders[index]]
                index = leaders[index]
            return index

        for part in self._keys:
            holders: dict[int, int] = {}
            for key, index in zip(part[::2], part[1::2], strict=True):
                if (holder := holders.setdefault(key, index)) != index:
                    leaders[leader(index)] = leader(holder)
        return map(leader, range(len(leaders)))

    def _group(self, members: Iterable[int]) -> Group:
        indexes = sorted(members, key=self._files.__getitem__)
        files = tuple(self._files[index] for index in indexes)
        facts = (self._facts[4 * index : 4 * index + 4] for index in indexes)
        ranks, starts, sizes, stamps = zip(*facts, strict=True)
        stamp = number(f"{[file.path for file in files]} {stamps}")
        # One number, in place of a tuple for each group: source, then start.
        order = ranks[0] << 64 | min(filter(None, starts), default=0)
        return Group(names()[ranks[0]], files, sum(sizes), stamp, order)

    def groups(self) -> list[Group]:
        leaders = array("q", self._leaders())
        indexes = array("q", sorted(range(len(leaders)), key=leaders.__getitem__))
        groups = [self._group(members) for _, members in groupby(indexes, leaders.__getitem__)]
        # Ties go by path, an order that stays the same when the logs are moved.
        groups.sort(key=lambda group: group.files)
        return sorted(groups, key=lambda group: group.order)


def grouped(
    labelled: Iterable[tuple[Found, Labelled | str]],
    sources: Sequence[str],
    diagnostics: Diagnostics,
) -> list[Group]:
    """Join files that share a key, directly or through others. Groups come in reading order."""
    logs = _Logs()
    for found, kind in labelled:
        if isinstance(kind, str):
            diagnostics.bad(found.file.name, 0, kind)
        elif kind.source in sources:
            logs.add(found, kind)
        elif kind.source != NOT_A_LOG:
            diagnostics.skip("files of sources left out by --source")
        elif not found.size:
            diagnostics.skip("empty files")
        elif found.named:
            diagnostics.bad(found.file.name, 0, "not in any log format that otel-bridge reads")
        else:
            diagnostics.skip("files that are not logs")
    return logs.groups()
