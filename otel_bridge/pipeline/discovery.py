"""Recognises files, and gathers those that must be read together into groups."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_bridge.inputs.files import READ_ERRORS, LogFile, describe
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.notes import Notes
from otel_bridge.pipeline.walk import Found, number
from otel_bridge.sources import NAMES, source

NOT_A_LOG = ""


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

    @property
    def id(self) -> int:
        return number(self.files[0].path)


def label(file: LogFile) -> Labelled | str:
    """What kind of log a file is, or the reason that it cannot be read."""
    try:
        head = Head(file)
    except READ_ERRORS as error:
        return f"cannot be read: {describe(error)}"
    for name in NAMES:
        if found := source(name).recognise(head):
            keys = array("q", [number(f"{name} {key}") for key in found.keys])
            return Labelled(name, keys.tobytes(), min(max(found.start, 0), 2**63 - 1))
    return Labelled(NOT_A_LOG)


def grouped(
    labelled: Iterable[tuple[Found, Labelled | str]], sources: Sequence[str], notes: Notes
) -> list[Group]:
    """Join files that share a key, directly or through others. Groups come in reading order."""
    logs: list[tuple[Found, Labelled]] = []
    leaders: list[int] = []
    holders: dict[int, int] = {}

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for found, kind in labelled:
        if isinstance(kind, str):
            notes.bad(found.file.name, 0, kind)
        elif kind.source in sources:
            index = len(logs)
            logs.append((found, kind))
            leaders.append(index)
            for key in array("q", kind.keys):
                leaders[leader(index)] = leader(holders.setdefault(key, index))
        elif kind.source != NOT_A_LOG:
            notes.skip("files of sources left out by --source")
        elif not found.size:
            notes.skip("empty files")
        elif found.named:
            notes.bad(found.file.name, 0, "not in any log format that otel-bridge reads")
        else:
            notes.skip("files that are not logs")
    holders.clear()
    members: dict[int, list[tuple[Found, Labelled]]] = {}
    for index, log in enumerate(logs):
        members.setdefault(leader(index), []).append(log)
    return [_group(logs) for logs in sorted(members.values(), key=_order)]


def _order(logs: list[tuple[Found, Labelled]]) -> tuple[int, int, bytes]:
    start = min((kind.start for _, kind in logs if kind.start), default=0)
    return NAMES.index(logs[0][1].source), start, min(kind.keys for _, kind in logs)


def _group(logs: list[tuple[Found, Labelled]]) -> Group:
    files = sorted(found for found, _ in logs)
    stamp = number(" ".join(f"{found.file.path} {found.stamp}" for found in files))
    size = sum(found.size for found in files)
    return Group(logs[0][1].source, tuple(found.file for found in files), size, stamp)
