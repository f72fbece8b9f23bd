"""Lets `watch` look only at the files that the system says have changed."""

import os
from collections.abc import Callable, Iterable, Sequence

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.catalog import Catalog, Found
from otel_bridge.ingest.walk import looked_at_again, resolved
from otel_bridge.system import database


class Listing:
    """The files that there are, kept from one pass to the next."""

    def __init__(self, polls: bool) -> None:
        self._polls = polls
        # For a watcher that polls, the files that changed last.
        self.newest: list[Found] = []
        # The paths that changed since the last look, or None if any may have.
        self.changed: set[str] | None = None
        # Each pass opens the history anew, and this database lives as long as any connection to it.
        self._name = f"file:listing-{os.urandom(8).hex()}?mode=memory&cache=shared"
        self._keeper = database.connect(self._name)
        self._diagnostics = Diagnostics()

    def _grown(
        self, catalog: Catalog, paths: set[str], commands: Sequence[str]
    ) -> list[Found] | None:
        """None if a file came or went, as only a walk can tell what else did."""
        real = {resolved(path).path for path in paths}
        files = list(looked_at_again(catalog.at(real), commands))
        return files if len(files) == len(real) else None

    def update(
        self,
        catalog: Catalog,
        walk: Callable[[Diagnostics], Iterable[Found]],
        commands: Sequence[str],
    ) -> Diagnostics:
        """Tell a catalog of the files, and return what the latest walk had to say."""
        catalog.keep_in(self._name)
        files = None if self.changed is None else self._grown(catalog, self.changed, commands)
        if files is None:
            self._diagnostics = Diagnostics()
            catalog.look_at(walk(self._diagnostics))
        else:
            catalog.look_again(files)
        self.changed = set()
        if self._polls:
            self.newest = catalog.newest()
        return self._diagnostics

    def close(self) -> None:
        self._keeper.close()
