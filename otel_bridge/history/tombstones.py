"""What the history was told to forget. It is kept as hashes and times, never as text."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_bridge.history.merging import without
from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import DAY, UNDATED, ids
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import Database, listed

_HOLDERS = "json_each(?) CROSS JOIN holders ON span = value"


def name_key(name: str | None) -> int | None:
    return None if name is None else ids.fingerprint(f"forgotten:{name.casefold()}")


class Rule(NamedTuple):
    """The tasks that began in a stretch of time, perhaps only of one project or session."""

    since: int
    until: int
    project: int | None
    session: int | None

    def holds(self, start: int, project: str | None, session: str | None) -> bool:
        return (
            self.since <= start < self.until
            and (self.project is None or self.project == name_key(project))
            and (self.session is None or self.session == name_key(session))
        )


def _trace_key(trace: bytes) -> int:
    return ids.number(trace[-8:])


class Tombstones:
    """Rules catch work that comes later. Ids catch a copy of it under another name or date."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._rules = [Rule(*row) for row in db.query("SELECT * FROM forgotten")]

    def add(self, rule: Rule) -> None:
        if rule not in self._rules:
            self._db.query("INSERT INTO forgotten VALUES (?, ?, ?, ?)", *rule)
            self._rules.append(rule)

    def bury(self, spans: Sequence[int], trace: bytes | None) -> set[int]:
        """Forget some spans and perhaps their trace. Returns the versions that still hold any."""
        keys = [*spans, _trace_key(trace)] if trace else spans
        new = listed([*{*keys} - self._buried(keys)])
        self._db.query("INSERT INTO forgotten_ids SELECT value FROM json_each(?)", new)
        sql = f"SELECT version FROM {_HOLDERS} UNION SELECT id FROM versions WHERE trace_id = ?"
        return {version for (version,) in self._db.query(sql, new, trace)}

    def _buried(self, keys: Sequence[int]) -> set[int]:
        sql = "SELECT value FROM json_each(?) WHERE value IN forgotten_ids"
        return {key for (key,) in self._db.query(sql, listed(keys))}

    def _kept(self, spans: Sequence[int]) -> set[int]:
        """Those of some spans that a stored task has."""
        sql = f"SELECT span FROM {_HOLDERS} CROSS JOIN versions ON versions.id = version"
        return {span for (span,) in self._db.query(f"{sql} WHERE source != ?", listed(spans), OTLP)}

    def spared(self, packed: Packed) -> Packed | None:
        """A version without the work that was forgotten, or None if all of it was."""
        if not self._rules:
            return packed
        spans, trace = ids.numbers(packed.ids), _trace_key(packed.trace_id)
        buried = self._buried([*spans, trace])
        if spans[0] in buried or trace in buried:
            return None
        # Work with no date may be new, so only its ids or its session can rule it out.
        dated = not UNDATED <= packed.start < UNDATED + DAY
        rules = (rule for rule in self._rules if dated or rule.session is not None)
        ruled_out = any(rule.holds(packed.start, packed.project, packed.session) for rule in rules)
        # A piece goes by the date of its task, where that is known.
        if ruled_out and not (packed.source == OTLP and self._kept(spans[:1])):
            return None
        if not buried:
            return packed
        task = unpack(packed.tree)
        nodes, _ = without(task, {span.to_bytes(8, signed=True) for span in buried})
        return pack(task, nodes) if nodes else None

    def bury_rest(self, packed: Packed) -> set[int]:
        """Forget what a forgotten version adds, but not the calls that it copied from kept work."""
        spans = ids.numbers(packed.ids)
        kept = self._kept(spans)
        if packed.source == OTLP:
            return self.bury([span for span in spans[1:] if span not in kept], None)
        trace = None if spans[0] in kept else packed.trace_id
        return self.bury([span for span in spans if span not in kept], trace)
