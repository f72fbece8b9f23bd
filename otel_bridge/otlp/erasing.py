"""Takes forgotten spans, points and log records out of OTLP JSON files."""

import gzip
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import READ_ERRORS, LogFile, describe, open_utf8
from otel_bridge.inputs.jsonl import parse_records, records
from otel_bridge.model import ids
from otel_bridge.system.files import write_private

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Where the bridge, the gateway and the agents' own exports name a person.
_NAMING = ("user.name", "user", "user.email", "user.id")


class Eraser:
    """`removed` counts the resources and records that named one of the people, or had such an id.

    `has_id` is given the ids of a span and its trace, as the history keys them.
    """

    def __init__(
        self,
        people: Collection[str],
        dry_run: bool = False,
        has_id: Callable[[list[int]], object] | None = None,
    ) -> None:
        self._people = {name.casefold() for name in people}
        self._dry_run, self._has_id = dry_run, has_id
        self.diagnostics = Diagnostics()
        self.removed = 0

    def _is_theirs(self, item: Any) -> bool:
        try:
            if self._has_id and "traceId" in item:
                own = bytes.fromhex(item["traceId"][-16:] + item.get("spanId", ""))
                if self._has_id([*ids.numbers(own[: len(own) // 8 * 8])]):
                    return True
            pairs = item.get("resource", item)["attributes"]
            names = [pair["value"].get("stringValue") for pair in pairs if pair["key"] in _NAMING]
        except (AttributeError, KeyError, TypeError, ValueError):
            return False
        return any(str(name).casefold() in self._people for name in names)

    def _without(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k == "attributes" else self._without(v) for k, v in value.items()}
        if not isinstance(value, list):
            return value
        kept = [item for item in value if not self._is_theirs(item)]
        self.removed += len(value) - len(kept)
        return [self._without(item) for item in kept]

    def _in_place(self, file: LogFile) -> None:
        """Each line keeps its length, as a Collector may have the file open and be adding to it."""
        with Path(file.path).open("rb" if self._dry_run else "r+b") as stream:
            for line in stream:
                before, faults = self.removed, Diagnostics()
                kept = [self._without(r) for _, r in parse_records("", iter([(1, line)]), faults)]
                if faults.unreadable or faults.torn:
                    # What is damaged can be of no use to others, but may still name the person.
                    text = line.decode(errors="replace").casefold()
                    self.removed += any(f'"{name}"' in text for name in self._people)
                if self.removed > before and not self._dry_run:
                    room = len(line.rstrip(b"\n"))
                    new = b"".join(map(msgspec.json.encode, kept or [{"resourceSpans": []}]))
                    if len(new) > room and kept:
                        raise OSError("a line would grow")
                    stream.seek(-len(line), os.SEEK_CUR)
                    stream.write((new if len(new) <= room else b"").ljust(room) + line[room:])
            stream.flush()
            if not self._dry_run:
                os.fsync(stream.fileno())

    def _anew(self, file: LogFile) -> None:
        """For a file that is compressed or indented. It is left alone unless all can be read."""
        before, faults, path = self.removed, Diagnostics(), Path(file.path)
        kept = [msgspec.json.encode(self._without(r)) + b"\n" for _, r in records(file, faults)]
        faults.count_torn_lines()
        self.diagnostics.merge(faults)
        if faults.unreadable:
            self.removed = before
        elif self.removed > before and not self._dry_run:
            data, mode = b"".join(kept), path.stat().st_mode
            pack: Any = {".gz": gzip.compress, ".zst": zstd.compress}.get(path.suffix, bytes)
            write_private(path, pack(data))
            path.chmod(mode)

    def erase(self, file: LogFile) -> bool:
        """Returns whether the file had anything of theirs."""
        before = self.removed
        try:
            with open_utf8(file.path) as stream:
                by_line = stream.seekable() and stream.readline(100).strip() not in (b"{", b"[")
            (self._in_place if by_line else self._anew)(file)
        except READ_ERRORS as error:
            self.diagnostics.bad(file.name, 0, f"was not rewritten: {describe(error)}")
        return self.removed > before
