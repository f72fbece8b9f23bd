"""Finds and loads the sources that other packages add. One that fails never stops the rest."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING

from otel_bridge.attributes import EVENTS, TABLE, row_in
from otel_bridge.attributes.declare import LEVELS, Attribute, EventName
from otel_bridge.readers.source import Source

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "otel_bridge.sources"
# A script that was packaged by mistake may call sys.exit as it is imported.
FAULTS = (Exception, SystemExit)
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


class _RefusedError(Exception):
    """Raised for a plug-in that breaks a rule of the interface."""


def fault(error: BaseException) -> str:
    """Name an error by its place, as its text could quote a log."""
    from traceback import extract_tb

    frame = extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def _may_be_any() -> bool:
    """A glance for the group's name, which spares most runs the import of importlib.metadata."""
    for folder in sys.path:
        if Path(folder).is_file():
            return True
        for name in glob("*-info/entry_points.txt", root_dir=folder or "."):  # noqa: PTH207
            with suppress(OSError):
                if GROUP.encode() in Path(folder, name).read_bytes():
                    return True
    return False


class Plugins:
    """Loads every plug-in, in the order of their entry points' names."""

    def __init__(self, built_in: Iterable[Source]) -> None:
        self.sources: dict[str, Source] = {}
        self.failures: list[str] = []
        # Each entry point with its package's version, whether or not it loaded.
        self.packages: list[str] = []
        if not _may_be_any():
            return
        from importlib.metadata import entry_points

        self._built_in = list(built_in)
        try:
            found = sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value))
        except Exception as error:
            self.failures.append(f"Plug-ins cannot be listed: a package is damaged ({error!r}).")
            return
        for entry in found:
            self._load(entry)

    def _load(self, entry: "EntryPoint") -> None:
        package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
        self.packages.append(f"{entry.name} {entry.value} {package}")
        called = f"The plug-in {entry.name} ({package})"
        try:
            source = self._checked(entry.load(), called)
        except FAULTS as error:
            cause = error if type(error) is _RefusedError else f"{type(error).__name__}: {error}"
            self.failures.append(f"{called} did not load: {str(cause).rstrip('.')}.")
            return
        places = partial(self._places, source, called)
        self.sources[source.name] = replace(source, usual_places=places)
        # Asked at once, so that `failures` is complete before anything prints it.
        with suppress(OSError, RuntimeError):
            places(Path.home(), Path.cwd(), os.environ)

    def _places(
        self, source: Source, called: str, home: Path, cwd: Path, env: Mapping[str, str]
    ) -> list[Path]:
        try:
            places = source.usual_places(home, cwd, env)
            # The letters of one path would be taken for places, and the first is "/".
            return list(map(Path, [places] if isinstance(places, str) else places))
        except FAULTS as error:
            sentence = f"{called} failed in usual_places ({fault(error)}), so name its logs' path."
            if sentence not in self.failures:
                self.failures.append(sentence)
            return []

    def _checked(self, source: object, called: str) -> Source:
        if not isinstance(source, Source):
            raise _RefusedError(f"its entry point is a {type(source).__name__}, not a Source")
        if not _NAME.fullmatch(source.name):
            raise _RefusedError(f"the name {source.name!r} is not one word in lower case")
        others = [*self._built_in, *self.sources.values()]
        if any(source.name == other.name for other in others):
            raise _RefusedError(f"there is a source called {source.name} already")
        attributes = {row.name: row for other in others for row in other.attributes} | TABLE
        events = {row.name: row for other in others for row in other.events} | EVENTS
        for row in source.attributes:
            _check_row(row, Attribute)
            # Under a shared prefix it would let out the undeclared attributes of other sources.
            family = row.name.partition(".")[0] + "."
            if row.name.endswith("*") and any(name.startswith(family) for name in attributes):
                raise _RefusedError(f"the prefix {row.name} is not its own")
        for event in source.events:
            _check_row(event, EventName)
        return replace(
            source,
            records=tuple(source.records),
            attributes=[
                row
                for row in source.attributes
                if self._is_new(row, row_in(attributes, row.name), called)
            ],
            events=[
                row for row in source.events if self._is_new(row, events.get(row.name), called)
            ],
        )

    def _is_new(
        self, row: Attribute | EventName, held: Attribute | EventName | None, called: str
    ) -> bool:
        """A name has one level for all sources, and a plug-in cannot change it."""
        if held and LEVELS.index(row.content) > LEVELS.index(held.content):
            # To go on would let out what its author meant to keep in.
            raise _RefusedError(f"{row.name} leaves at {held.content}, and it wants {row.content}")
        if held and row.content != held.content:
            self.failures.append(f"{called} cannot lower {row.name}, which stays {held.content}.")
        return held is None


def _check_row(row: Attribute | EventName, kind: type) -> None:
    if not isinstance(row, kind) or row.content not in LEVELS:
        raise _RefusedError(f"{row!r} is not an {kind.__name__} at none, audit or full")
