"""What the history was told to forget. It is kept as hashes and times, never as text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import DAY, SECOND, UNDATED, ids, repositories
from otel_bridge.model.copies import without
from otel_bridge.readers.totals import SUM
from otel_bridge.sources.native.names import EXPORTING, run_of
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import Database, listed

# A key in meta, which is set while some tombstones may have been lost.
INCOMPLETE = "tombstones incomplete"
_AT_ONCE = 3 * SECOND
_HOLDERS = "json_each(?) CROSS JOIN holders ON span = value"


@lru_cache(maxsize=256)
def name_key(name: str | None) -> int | None:
    return None if name is None else ids.fingerprint(f"forgotten:{name.casefold()}")


def label_keys(labels: Iterable[tuple[str, object]]) -> bytes:
    return b"".join([ids.span_id(f"forgotten:{key}={value}".casefold()) for key, value in labels])


class Rule(NamedTuple):
    """The tasks that began in a stretch of time, and have each of the names that are given."""

    since: int
    until: int
    project: int | None = None
    session: int | None = None
    # From `label_keys`: the repository, and resource attributes such as the user.
    labels: bytes = b""

    def holds(self, packed: Packed, own: Mapping[str, str] | None = None) -> bool:
        """`own` is the resource of this machine's work, which is not stored with it."""
        if not (
            self.since <= packed.start < self.until
            and (self.project is None or self.project == name_key(packed.project))
            and (self.session is None or self.session == name_key(packed.session))
        ):
            return False
        if not self.labels:
            return True
        task = unpack(packed.tree)
        resource = (own or {}) if task.resource is None else task.resource
        labels = [*{"service.name": task.service, **resource}.items()]
        if repository := task.root.attributes.get(repositories.NAME):
            labels.append((repositories.NAME, str(repository)))
        return {*ids.numbers(self.labels)} <= {*ids.numbers(label_keys(labels))}


def _trace_key(packed: Packed) -> int:
    return ids.number(packed.trace_id[-8:])


def _run_key(packed: Packed) -> int:
    """A sum goes by its session's run, as it may take in any call that is forgotten of that."""
    run = f"cline:{packed.session}" if packed.run == SUM else packed.run
    return ids.fingerprint(f"forgotten run:{run}")


def _is_export(packed: Packed) -> bool:
    return packed.run == run_of(packed.source, packed.session)


def _start_key(packed: Packed, shift: int = 0) -> int:
    """An export that comes after its log was forgotten shares only a session and a time with it."""
    stretch = packed.start // _AT_ONCE + shift
    return ids.fingerprint(f"forgotten start:{packed.source}:{packed.session}:{stretch}")


def keys_of(packed: Packed) -> list[int]:
    """The keys that rule out a version or a part of it. A stand-in shares only its run."""
    by_run = packed.stand_in or packed.run == SUM
    keys = [*ids.numbers(packed.ids), _trace_key(packed), *[_run_key(packed)] * by_run]
    return [*keys, _start_key(packed)] if _is_export(packed) else keys


class Tombstones:
    """Rules catch work that comes later. Ids catch a copy of it under another name or date."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.rules = {Rule(*row) for row in db.query("SELECT * FROM forgotten")}

    def add(self, rules: Iterable[Rule], keys: Sequence[int]) -> set[int]:
        """Returns the keys that are new."""
        for rule in {*rules} - self.rules:
            self._db.query(
                "DELETE FROM forgotten WHERE since >= ? AND until <= ? "
                "AND (project, session, labels) IS (?, ?, ?)",
                *rule,
            )
            self._db.query("INSERT INTO forgotten VALUES (?, ?, ?, ?, ?)", *rule)
            self.rules.add(rule)
        new = {*keys} - self.buried(keys)
        self._db.query("INSERT INTO forgotten_ids SELECT value FROM json_each(?)", listed([*new]))
        return new

    def bury(self, packed: Packed, spans: Sequence[int], whole: bool) -> set[int]:
        """Forget some spans of a task, and perhaps all else. Returns the versions that have any."""
        trace = packed.trace_id if whole else None
        run = packed.run if whole and not packed.stand_in else None
        keys = [*spans, *[_trace_key(packed)] * whole, *[_run_key(packed)] * bool(run)]
        if whole and packed.source in EXPORTING and not _is_export(packed):
            keys += [_start_key(packed, shift) for shift in (-1, 0, 1)]
        new = self.add((), keys)
        sql = (
            f"SELECT version FROM {_HOLDERS} UNION SELECT id FROM versions WHERE trace_id = ? "
            "UNION SELECT id FROM versions WHERE run = ? AND stand_in "
            f"UNION SELECT id FROM versions WHERE run = '{SUM}' AND session = ?"
        )
        found = self._db.query(sql, listed([*new]), trace, run, run and packed.session)
        return {version for (version,) in found}

    def buried(self, keys: Sequence[int]) -> set[int]:
        sql = "SELECT value FROM json_each(?) WHERE value IN forgotten_ids"
        return {key for (key,) in self._db.query(sql, listed(keys))}

    def _kept(self, spans: Sequence[int]) -> set[int]:
        """Those of some spans that a stored task has."""
        sql = f"SELECT span FROM {_HOLDERS} CROSS JOIN versions ON versions.id = version"
        return {span for (span,) in self._db.query(f"{sql} WHERE source != ?", listed(spans), OTLP)}

    def spared(self, packed: Packed) -> Packed | None:
        """A version without the work that was forgotten, or None if all of it was."""
        if not self.rules:
            return packed
        keys = keys_of(packed)
        buried = self.buried(keys)
        if not buried.isdisjoint((keys[0], *keys[len(packed.ids) // 8 :])):
            return None
        # Work with no date may be new, so only its ids or its session can rule it out.
        dated = not UNDATED <= packed.start < UNDATED + DAY
        rules = (rule for rule in self.rules if dated or rule.session is not None)
        ruled_out = any(rule.holds(packed) for rule in rules)
        # A fragment of an OTLP trace goes by the date of its task, where that is known.
        if ruled_out and not (packed.source == OTLP and self._kept(keys[:1])):
            return None
        if not buried:
            return packed
        task = unpack(packed.tree)
        nodes, _ = without(task, {span.to_bytes(8, signed=True) for span in buried})
        return pack(task, nodes) if nodes else None

    def bury_rest(self, packed: Packed) -> set[int]:
        """Forget what a forgotten version adds, but not the calls that it copied from kept work."""
        spans, fragment = ids.numbers(packed.ids), packed.source == OTLP
        kept = self._kept(spans)
        # A fragment's first id is that of the span which it hangs from.
        added = [span for span in spans[fragment:] if span not in kept]
        return self.bury(packed, added, whole=not fragment and spans[0] not in kept)
