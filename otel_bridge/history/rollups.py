"""Keeps each task's facts, and their sums by day and month, so that questions unpack no trees.

All of it can be made again from the tasks. Triggers drop it when its task changes or goes.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from otel_bridge.errors import DamagedHistoryError
from otel_bridge.history.facts import Fact, Headline, Place, Sums
from otel_bridge.model import DAY, ids
from otel_bridge.system.database import Database, listed

# Gives the day or the month that a moment is in.
Period: TypeAlias = Callable[[int], Hashable]

_WEEK = 7 * DAY
# A change has its whole cell summed again, which this keeps short.
_CELL_BYTES = 200_000
_PLACE = ", ".join(f"cells.{name}" for name in Place._fields[:-1])
_HEADLINE = ", ".join(f"counted.{name}" for name in Headline._fields)
_COUNTED = "counted JOIN cells ON cells.id = cell"
_OF_SOURCES = "(?1 IS NULL OR cells.source IN (SELECT value FROM json_each(?1)))"
_names = attrgetter("kind", "name", "agent", "model", "detail")
_decode = msgspec.json.Decoder(list[Fact]).decode


class Counted(NamedTuple):
    """What one task comes to."""

    task: int
    place: Place
    headline: Headline
    facts: str


def as_json(facts: list[Fact]) -> str:
    return msgspec.json.encode(facts).decode()


def _from_json(text: str) -> list[Fact]:
    try:
        return _decode(text)
    except (msgspec.DecodeError, TypeError) as error:
        raise DamagedHistoryError(f"a total in it cannot be read: {error}") from error


def _between(facts: list[Fact], since: int, until: int) -> list[Fact]:
    return [fact for fact in facts if since <= fact.time < until]


def _places(number: int) -> str:
    return ", ".join("?" * number)


def _detailed(facts: list[Fact], period: Period) -> list[Fact]:
    sums: Sums[Hashable] = Sums()
    for fact in facts:
        sums.add((period(fact.time), _names(fact)), fact)
    return sums.values()


def _brief(facts: list[Fact], period: Period) -> list[Fact]:
    """Just enough for a summary."""
    sums: Sums[Hashable] = Sums()
    for fact in facts:
        if fact.kind in ("task", "model", "tools"):
            # The only names in a summary are those of the models that have no price.
            unpriced = fact.kind == "model" and fact.cost is None
            name = fact.name if unpriced else ""
            plain = replace(fact, name=name, agent=None, model=None, detail=None)
            sums.add((period(fact.time), fact.kind, name), plain)
    return sums.values()


def _by_month(zone: str) -> str:
    """What a zone's sums by month are kept under."""
    return f"{zone} by month"


class Rollups:
    def __init__(self, db: Database, sources: Sequence[str] | None = None) -> None:
        """With `sources`, only the work of those is read."""
        self._db = db
        # How many cells of a week and place are known to be full.
        self._full: dict[Hashable, int] = {}
        self._sources = None if sources is None else msgspec.json.encode(sources).decode()

    def outdate(self, rules: str) -> None:
        """Have the tasks counted again that were counted by other rules or prices."""
        self._db.query(
            "DELETE FROM counted WHERE cell IN "
            "(SELECT id FROM cells WHERE rules < ?1 OR rules > ?1)",
            rules,
        )

    def uncounted(self) -> list[int]:
        return [task for (task,) in self._db.query("SELECT task FROM uncounted ORDER BY task")]

    def _cell(self, rules: str, place: Place, start: int) -> int:
        """The first cell of this week and place that has room."""
        key = rules, start // _WEEK, place[:-1]
        for number in count(self._full.get(key, 0)):
            cell = ids.fingerprint(ascii((*key, number)))
            size = self._db.value("SELECT size FROM cells WHERE id = ?", cell)
            if size is None:
                sql = f"INSERT INTO cells VALUES (?, ?, 0, {_places(len(place) - 1)})"
                self._db.query(sql, cell, rules, *place[:-1])
            if (size or 0) < _CELL_BYTES:
                break
            self._full[key] = number + 1
        return cell

    def add(self, tasks: Sequence[int], counts: Sequence[Counted], rules: str) -> None:
        for task, place, headline, facts in counts:
            self._db.query(
                f"INSERT INTO counted VALUES (NULL, {_places(len(headline) + 4)})",
                *(task, self._cell(rules, place, headline.start), place.session, *headline, facts),
            )
        sql = "DELETE FROM uncounted WHERE task IN (SELECT value FROM json_each(?))"
        self._db.query(sql, listed(tasks))

    def _facts(self, cell: int) -> list[Fact]:
        rows = self._db.query("SELECT facts FROM counted WHERE cell = ?", cell)
        return [fact for (text,) in rows for fact in _from_json(text)]

    def sum_up(self, zone: str, day: Period, month: Period) -> None:
        """Make the sums that are missing for a time zone."""
        db = self._db
        missing = db.query(
            "SELECT id FROM cells WHERE NOT EXISTS "
            "(SELECT 1 FROM sums INDEXED BY sums_by_cell WHERE cell = id AND zone = ?)",
            zone,
        )
        for at in range(0, len(missing), 2000):
            with db.transaction():
                for (cell,) in missing[at : at + 2000]:
                    facts = self._facts(cell)
                    times = [fact.time for fact in facts]
                    detailed = _detailed(facts, day)
                    brief = _brief(detailed, day)
                    for key, sums in (
                        ((zone, True), detailed),
                        ((zone, False), brief),
                        ((_by_month(zone), False), _brief(brief, month)),
                    ):
                        row = *key, cell, min(times), max(times), as_json(sums)
                        db.query("INSERT INTO sums VALUES (?, ?, ?, ?, ?, ?)", *row)

    def sums(
        self, zone: str, since: int, until: int, *, detailed: bool, daily: bool
    ) -> Iterator[tuple[Place, list[Fact]]]:
        """The facts of a stretch of time, already summed where they can be, and with no session."""
        # Only brief sums are kept by month.
        key = zone if daily or detailed else _by_month(zone)
        for cell, first, last, sums, *place in self._db.rows(
            f"SELECT cell, first, last, facts, {_PLACE} FROM sums CROSS JOIN cells ON id = cell "
            f"WHERE {_OF_SOURCES} AND zone = ? AND detailed = ? AND last >= ? AND first < ?",
            *(self._sources, key, detailed, since, until),
        ):
            facts = _from_json(sums)
            if first < since or until <= last:
                # A sum is of no use when only a part of it is wanted.
                if any(f.time < edge <= f.latest for f in facts for edge in (since, until)):
                    facts = self._facts(cell)
                facts = _between(facts, since, until)
            yield Place(*place), facts

    def by_task(self, since: int, until: int) -> Iterator[tuple[Place, list[Fact]]]:
        for facts, *place in self._db.rows(
            f"SELECT facts, {_PLACE}, session FROM {_COUNTED} "
            f"WHERE {_OF_SOURCES} AND end >= ? AND start < ?",
            *(self._sources, since, until),
        ):
            yield Place(*place), _between(_from_json(facts), since, until)

    def near_pull_requests(self, since: int, until: int) -> Iterator[tuple[Place, Headline]]:
        """The tasks that share a session or a branch with one that names a pull request."""
        naming = f"FROM {_COUNTED} WHERE pull_requests NOT NULL"
        if not self._db.value(f"SELECT 1 {naming} LIMIT 1"):
            return
        for row in self._db.rows(
            f"SELECT {_PLACE}, session, {_HEADLINE} FROM {_COUNTED} WHERE {_OF_SOURCES} AND "
            "start >= ? AND start < ? AND (pull_requests NOT NULL OR "
            f"session IN (SELECT session {naming}) OR branch IN (SELECT branch {naming}))",
            *(self._sources, since, until),
        ):
            yield Place(*row[: len(Place._fields)]), Headline(*row[len(Place._fields) :])

    def notable(self, since: int, until: int, most: int) -> list[int]:
        """The ids of the slowest tasks, the costliest, and those that went worst."""
        return [
            task
            for rank in ("duration_ms", "cost", "outcome = 'failed' DESC, errors DESC, start")
            for (task,) in self._db.query(
                f"SELECT task FROM {_COUNTED} WHERE {_OF_SOURCES} AND start >= ? AND start < ? "
                f"ORDER BY {rank} DESC, span_id DESC LIMIT ?",
                *(self._sources, since, until, most),
            )
        ]

    def metered(self, wanted: Callable[[str], bool]) -> list[str]:
        """Those of the wanted sources that have a task with tokens."""
        sql = f"SELECT 1 FROM {_COUNTED} WHERE cells.source = ? AND tokens NOT NULL LIMIT 1"
        every = self._db.query("SELECT DISTINCT source FROM cells")
        return [source for (source,) in every if wanted(source) and self._db.value(sql, source)]

    def resources(self) -> list[str]:
        sql = "SELECT DISTINCT resource FROM cells WHERE resource NOT NULL"
        return [resource for (resource,) in self._db.query(sql)]
