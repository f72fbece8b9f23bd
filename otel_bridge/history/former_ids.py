"""The ids that an earlier release gave to work which now has others.

They are kept so that the work is still known under them: in the history, in OTLP files, among what
was forgotten, and in a destination's ledger. A reader can tell the present ids only while the log
exists. Until it does, an id that was a hash of text is salted, so that no guess can be checked.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import SECOND, ids
from otel_bridge.system.database import Database, listed

# A key in meta and in ledgers. Only a history that had such ids has one.
SALT = "salt"
_HASH_OF_TEXT = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
_TRANSCRIPT = """
SELECT tree FROM versions WHERE source = 'copilot' AND start BETWEEN ? AND ? AND session = ?
AND trace_id != ? ORDER BY start LIMIT 1
"""


class Renamed(NamedTuple):
    """A span or a trace, with the trace that it is now in."""

    former: int
    id: bytes
    trace_id: bytes


def _salted(salt: bytes, former: int) -> bytes:
    """A trace's id. A span's is its last eight bytes, by which a trace is known too."""
    return blake2b(former.to_bytes(8, signed=True), key=salt, digest_size=16).digest()


def add(db: Database, renamed: Sequence[Renamed]) -> list[int]:
    """Returns the versions that are stored under any of the former ids."""
    if salt := db.get(SALT):
        salted = [r._replace(former=ids.number(_salted(salt, r.former)[-8:])) for r in renamed]
        # Spans that the log has since lost keep their salted ids, and go along with their trace.
        moves = [(r.id, _salted(salt, r.former)) for r in renamed if r.id == r.trace_id]
        db.write("UPDATE former_ids SET trace_id = ? WHERE trace_id = ?", moves)
        renamed = [*renamed, *salted]
    db.write("REPLACE INTO former_ids VALUES (?, ?, ?)", renamed)
    db.write(
        "INSERT OR IGNORE INTO forgotten_ids SELECT ? WHERE ? IN forgotten_ids",
        [(ids.number(one.id[-8:]), one.former) for one in renamed],
    )
    sql = "SELECT DISTINCT version FROM json_each(?) CROSS JOIN holders ON span = value"
    return [version for (version,) in db.query(sql, listed([one.former for one in renamed]))]


def of_transcripts(db: Database, tasks: Iterable[Packed]) -> Iterator[Renamed]:
    """Release 0.2 took VS Code's transcripts for Copilot CLI's, and VS Code deletes them early.

    Then no reader can tell their ids, so the work is known by its session, time and order.
    """
    for new in (task for task in tasks if task.source == "vscode"):
        if tree := db.value(_TRANSCRIPT, new.start - SECOND, new.end, new.session, new.trace_id):
            old, now, trace = unpack(tree), unpack(new.tree), new.trace_id
            yield Renamed(ids.number(old.trace_id[-8:]), trace, trace)
            for role in ("task", "model_call", "tool_call"):
                both = ([n.id for n in t.root.walk() if n.role == role] for t in (old, now))
                yield from (Renamed(ids.number(a), b, trace) for a, b in zip(*both, strict=False))


def salt_hashes_of_text(db: Database, salt: bytes) -> list[int]:
    """For a history of release 0.2, whose stand-ins have them. Returns the versions to sift."""
    renamed = []

    def name(text: str) -> str:
        return _HASH_OF_TEXT.sub(lambda m: _salted(salt, ids.fingerprint(m[0]))[:8].hex(), text)

    sql = "SELECT id, tree FROM versions WHERE stand_in AND source IN ('cursor', 'codex')"
    for version, tree in db.query(sql):
        task = unpack(tree)
        nodes, former = [*task.root.walk()], ids.number(task.trace_id[-8:])
        renamed.append(Renamed(former, trace := _salted(salt, former), trace))
        for former in (ids.number(node.id) for node in nodes):
            renamed.append(Renamed(former, _salted(salt, former)[-8:], trace))
        task.session, task.run = task.session and name(task.session), task.run and name(task.run)
        task.root.attributes["agentic.task.id"] = name(str(task.root.attributes["agentic.task.id"]))
        db.query("UPDATE versions SET tree = ? WHERE id = ?", pack(task, nodes).tree, version)
    versions = add(db, renamed)
    db.put(SALT, salt if renamed else None)
    return versions


def of_trace(db: Database, trace: bytes) -> list[tuple[int, bytes]]:
    """Each former id in a task, with the id that it has now."""
    return db.query("SELECT former, id FROM former_ids WHERE trace_id = ?", trace)


def up_to_date(db: Database, packed: Packed) -> Packed:
    """A version with no former id."""
    if not db.value("SELECT 1 FROM former_ids LIMIT 1"):
        return packed
    keys = ids.numbers(packed.ids + packed.trace_id[-8:])
    sql = "SELECT former, former_ids.id FROM json_each(?) CROSS JOIN former_ids ON former = value"
    if not (now := dict(db.query(sql, listed(keys)))):
        return packed
    task = unpack(packed.tree)
    task.trace_id = now.get(keys[-1], task.trace_id)
    nodes = list(task.root.walk())
    for node in nodes:
        node.id = now.get(ids.number(node.id), node.id)
    return pack(task, nodes)
