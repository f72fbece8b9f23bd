"""What a ledger remembers of files, so that an unchanged one is not even opened."""

from collections.abc import Iterable
from typing import cast

from otel_bridge.export.ledger import Ledger
from otel_bridge.ingest.discovery import Group, Labelled
from otel_bridge.ingest.walk import Found, number
from otel_bridge.settings import Selection

_ALWAYS = 2**63 - 1


def is_blank(ledger: Ledger) -> bool:
    return not ledger.query("SELECT 1 FROM labels UNION ALL SELECT 1 FROM done LIMIT 1")


def known_label(ledger: Ledger, found: Found) -> Labelled | None:
    sql = "SELECT source, keys, start FROM labels WHERE file = ? AND stamp = ?"
    rows = ledger.query(sql, number(found.file.path), found.stamp)
    return Labelled(*cast("tuple[str, bytes, int]", rows[0])) if rows else None


def remember_labels(ledger: Ledger, labelled: Iterable[tuple[Found, Labelled | str]]) -> None:
    rows = [
        (number(found.file.path), found.stamp, *kind)
        for found, kind in labelled
        if isinstance(kind, Labelled)
    ]
    if rows:
        with ledger.transaction() as db:
            db.executemany("REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", rows)


def _window(selection: Selection) -> tuple[int, int]:
    return selection.since or 0, selection.until or _ALWAYS


def is_done(ledger: Ledger, group: Group, selection: Selection, strict: bool) -> bool:
    """All of the group within these dates was recorded, and under --strict it had no fault."""
    sql = "SELECT 1 FROM done WHERE grp=? AND stamp=? AND since<=? AND until>=? AND clean>=?"
    return bool(ledger.query(sql, group.id, group.stamp, *_window(selection), strict))


def remember_done(
    ledger: Ledger, groups: Iterable[tuple[Group, bool, bool]], selection: Selection
) -> None:
    """Note groups, each with whether the dates left part of it out and whether it had no fault."""
    rows = [
        (group.id, group.stamp, *_window(selection if narrowed else Selection()), clean)
        for group, narrowed, clean in groups
    ]
    if rows:
        with ledger.transaction() as db:
            db.executemany("REPLACE INTO done VALUES (?, ?, ?, ?, ?)", rows)
