"""Decides what a new reading of a log replaces, so that the history never says less than it did."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.catalog import Extent
from otel_bridge.history.former_ids import Renamed
from otel_bridge.history.merging import adds_to, is_richer
from otel_bridge.history.ownership import Origin, Ownership, digest
from otel_bridge.history.places import UNKNOWN
from otel_bridge.history.redaction import restore_text
from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import Task, ids
from otel_bridge.model.copies import without
from otel_bridge.system.database import LISTED, Database, listed

_WORK = ("model_call", "tool_call", "dispatch")
# Whether another log says the very same, as a file does that was rotated away.
_TWIN = """
SELECT 1 FROM versions AS own JOIN versions AS twin USING (trace_id, digest, content, places)
WHERE own.id = ? AND twin.log != own.log
"""


class Reading(Struct):
    """What reading one log gave."""

    # Each file's id, with its stamp and how much of it was read.
    files: dict[int, tuple[int, Extent]]
    # The logs that those files were part of before, or that they were moved from.
    earlier: list[int]
    origin: Origin
    signature: int
    # Where the files are. The origin leaves that out for files that the user added.
    places: str
    tasks: list[Packed] = []
    # Problems name a file by its id, as a path would say more than --content may allow.
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    # All that was read before was read again, or gone on from, so nothing earlier is needed.
    covers_earlier: bool = False
    # Some files of the earlier logs are gone.
    lost_files: bool = False
    # People edit such a log, so a changed outcome is a correction and no loss.
    editable: bool = False
    # Its lines are written as things happen, so nothing new can turn up about an earlier time.
    in_order: bool = False
    # Only the tasks that may have changed were read, and these traces are no longer tasks.
    withdrawn: list[bytes] | None = None
    renamed: list[Renamed] = []
    checkpoint: bytes | None = None
    recheck: int | None = None
    crashed: bool = False
    # For each of its tasks that is stored already, False if it was forgotten.
    kept: list[bool] = []

    def spans(self) -> tuple[int, ...]:
        return ids.numbers(b"".join([packed.ids for packed in self.tasks]))


class _Earlier(NamedTuple):
    """A version that a reading may replace."""

    id: int
    digest: bytes
    retained: bool
    content: int
    places: str
    signature: int

    def is_sent_like(self, origin: Origin) -> bool:
        """Whether any sender that may send the new versions may send this one too."""
        return {*msgspec.json.decode(self.places)} <= {*msgspec.json.decode(origin.places)}


def _earlier(db: Database, reading: Reading) -> list[_Earlier]:
    if not reading.earlier:
        return []
    logs = listed(reading.earlier)
    sql = (
        "SELECT v.id, digest, retained, v.content, v.places, signature FROM versions AS v "
        f"LEFT JOIN logs ON logs.id = log WHERE log IN {LISTED} AND "
    )
    if reading.withdrawn is None:
        # A file that is rotated retains ever more versions, which have nothing to do with it.
        sql += f"(NOT retained OR v.id IN (SELECT version FROM holders WHERE span IN {LISTED}))"
        return [_Earlier(*row) for row in db.query(sql, logs, listed(reading.spans()))]
    traces = {packed.trace_id for packed in reading.tasks}.union(reading.withdrawn)
    return [_Earlier(*row) for t in traces for row in db.query(f"{sql} trace_id = ?", logs, t)]


def _task(db: Database, version: _Earlier) -> Task:
    return unpack(db.value("SELECT tree FROM versions WHERE id = ?", version.id))


def _subagents(task: Task) -> set[bytes]:
    return {node.id for node in task.root.walk() if node.role == "dispatch" and node.children}


def _is_corrected(version: _Earlier, old: Task, new: Packed, reading: Reading) -> bool:
    """Whether another reader finds less in a database that has lost nothing of a task.

    Agents delete the end of a task or a whole subagent, and no call in between.
    """
    return (
        version.signature != reading.signature
        and not (version.retained or reading.lost_files)
        and any(extent.digest is None for _, extent in reading.files.values())
        and new.start <= old.root.start
        and new.last_seen >= old.last_seen
        and _subagents(old) <= _subagents(unpack(new.tree))
    )


def _to_retain(db: Database, versions: Sequence[_Earlier], reading: Reading) -> Iterator[_Earlier]:
    """Those of some versions that tell of more than their log now does."""
    tasks = {packed.trace_id: packed for packed in reading.tasks}
    held = set(reading.spans()) if versions else set()
    for version in (one for one in versions if not db.value(_TWIN, one.id)):
        old = _task(db, version)
        new = tasks.get(old.trace_id)
        work = {ids.number(node.id) for node in old.root.walk() if node.role in _WORK}
        if new and _is_corrected(version, old, new, reading):
            continue
        if not work <= held:
            yield version
        elif not new or new.session != old.session:
            # With a file gone, what is left may hold the calls and not know whose they were.
            if reading.lost_files or not work or (new and version.retained):
                yield version
        elif is_richer(old, unpack(new.tree), reading.editable):
            yield version


def _news(db: Database, packed: Packed, old: dict[bytes, Task], in_order: bool) -> Packed | None:
    """A version without what only retells the retained ones, from a log that has lost a part."""
    task, retold = unpack(packed.tree), set()
    periods = [(one.root.start, one.last_seen) for one in old.values()]
    # A call that has lost its first line, or a subagent that has lost its calls, gets another id.
    # It is known by its time.
    by_time = not task.root.children or (in_order and not task.stand_in)
    for node in task.root.walk() if by_time else ():
        past = any(start <= node.end <= end for start, end in periods)
        if past and not db.value("SELECT 1 FROM holders WHERE span = ?", ids.number(node.id)):
            retold.add(node.id)
    nodes = without(task, retold)[0]
    before = old.get(task.trace_id)
    if not nodes or retold.issuperset(node.id for node in nodes):
        return None
    if before and before.resource == task.resource and not adds_to(task, before):
        return None
    return pack(task, nodes) if retold else packed


def replace(db: Database, reading: Reading, ownership: Ownership) -> list[tuple[Packed, bool]]:
    """Returns the tasks that are told differently from before, with False for a forgotten one."""
    origin, earlier = reading.origin, _earlier(db, reading)
    new = {digest(origin, packed): packed for packed in reading.tasks}
    same = {
        version for version in earlier if version.digest in new and version.is_sent_like(origin)
    }
    differing = [version for version in earlier if version not in same]
    uncovered = [one for one in differing if one.retained or not reading.covers_earlier]
    retained = list(_to_retain(db, uncovered, reading))
    retained_ids = {version.id for version in retained}
    replaced = [version for version in differing if version.id not in retained_ids]
    db.write(
        "UPDATE versions SET retained = NOT retained WHERE id = ?",
        [(one.id,) for one in earlier if one.retained != (one.id in retained_ids)],
    )
    if reading.earlier and not reading.editable:
        # What is retained of release 0.2's reading of an agent's log is from where that log is.
        unknown = listed([UNKNOWN])
        sql = f"UPDATE versions SET places = ? WHERE log IN {LISTED} AND retained AND places = ?"
        db.query(sql, origin.places, listed(reading.earlier), unknown)
        retained = [
            v._replace(places=origin.places) if v.places == unknown else v for v in retained
        ]
    for version in same:
        new.pop(version.digest, None)

    # Where a retained version can stand for a new one, it must be sent as that one would be.
    alike = (v for v in retained if new and v.content >= origin.content and v.is_sent_like(origin))
    if old := {task.trace_id: task for task in (_task(db, version) for version in alike)}:
        new = {k: p for k, one in new.items() if (p := _news(db, one, old, reading.in_order))}
    # Text that was stored stays, though this reading was at a lower content level.
    fuller = [version for version in replaced if version.content > origin.content]
    copies = {node.id: node for version in fuller for node in _task(db, version).root.walk()}
    with_text = set(map(ids.number, copies))

    ownership.remove(version.id for version in replaced)
    told = []
    for key, packed in new.items():
        stored, level = packed, origin.content
        if with_text and not with_text.isdisjoint(ids.numbers(packed.ids)):
            restore_text(task := unpack(packed.tree), copies, LEVELS[level])
            stored, level = pack(task), max(one.content for one in fuller)
        told.append((packed, ownership.add(origin._replace(content=level), key, stored)))
    return told
