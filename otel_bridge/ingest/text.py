"""Gives a question the text that the history does not hold, from the logs that still exist."""

from functools import lru_cache

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.history.redaction import restore_text
from otel_bridge.history.store import History
from otel_bridge.history.trees import unpack
from otel_bridge.ingest.added import added_files
from otel_bridge.ingest.reading import Log, Options, read_log
from otel_bridge.model import Content, Node, Task, ids

# Tasks come in order of time, so only the logs of sessions that ran at once are needed together.
_HELD_LOGS = 16


class Texts:
    """Reads at the level of `options`, for a history that has just ingested at `stored`."""

    def __init__(self, history: History, options: Options, stored: Content) -> None:
        self.history, self.options, self._stored = history, options, stored
        self._knows_added = False
        self._trees = lru_cache(_HELD_LOGS)(self._read)

    def _read(self, log: int) -> dict[int, bytes]:
        """The packed tree that holds each span of a log."""
        catalog = self.history.catalog
        members = catalog.members(log)
        if not members and not self._knows_added:
            self._knows_added = True
            catalog.look_again(added_files(self.history))
            members = catalog.members(log)
        tasks = read_log(Log(members), self.options).tasks if members else []
        return {span: packed.tree for packed in tasks for span in ids.numbers(packed.ids)}

    def add_to(self, task: Task) -> None:
        spans = ids.numbers(b"".join([node.id for node in task.root.walk()]))
        copies: dict[bytes, Node] = {}
        for log in self.history.logs.below(LEVELS.index(self.options.content), spans):
            for tree in dict.fromkeys(filter(None, map(self._trees(log).get, spans))):
                copies = {node.id: node for node in unpack(tree).root.walk()} | copies
        restore_text(task, copies, self._stored)
