"""Sends Claude Code's past under its own names, up to where its own export takes over."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from otel_bridge.analysis.prepare import prepare
from otel_bridge.analysis.prices import PriceList
from otel_bridge.backends.table import UNKNOWN
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import SettingsError
from otel_bridge.export.exporter import Exporter
from otel_bridge.history.exports import has_export
from otel_bridge.history.store import Entry, History
from otel_bridge.model import Task, ids
from otel_bridge.otlp import native_names
from otel_bridge.otlp.batch import FIRST_SPAN, Item, Work, envelope_for, json_records
from otel_bridge.otlp.native_names import SOURCE, Fact
from otel_bridge.otlp.values import key_values
from otel_bridge.privacy.exclusion import places_of
from otel_bridge.settings import Settings
from otel_bridge.sources.native.names import ACCOUNT

_PLACE = ("agentic.project", "vcs.repository.name")


def _check_end(history: History, settings: Settings) -> None:
    """Raise unless something tells where the export begins."""
    sql = "SELECT DISTINCT session FROM versions WHERE source = ?"
    seen = (has_export(history.db, SOURCE, one) for (one,) in history.db.query(sql, SOURCE))
    if not settings.selection.until and not any(seen):
        raise SettingsError(
            "--native-names would count twice what Claude Code has exported itself. Give --until "
            "with the time at which its export was switched on, or let it read that export."
        )


def _items(
    tasks: Sequence[Task], facts: Sequence[Fact], to: Exporter, settings: Settings
) -> list[Item]:
    task = tasks[0]
    keys = {ids.fingerprint(f"native:{fact.key}"): fact for fact in facts}
    sent = to.ledger.owners([*keys])
    new = {key: fact for key, fact in keys.items() if key not in sent and fact.time >= to.oldest}
    # In the ledger, the session stands in for a trace.
    owner, work = ids.span_id(f"native:{task.session}"), Work(0, 0, places_of(*tasks))
    old = [key for key in keys if key not in sent and key not in new]
    if old and to.pass_over(Item.of_ids(old, owner), counts=False):
        to.delivery.failed = True
        to.delivery.say(
            f"Some work is too old for the {to.signal} of {to.backend.title}, and was not sent "
            "under Claude Code's own names. Raise its limit, and run this again."
        )
    if not new:
        return []
    resource = settings.resource if task.resource is None else task.resource
    labels = settings.point_labels if task.resource is None else {}
    # The log does not hold the ids of the account, so the person's name stands for them.
    if user := resource.get("user.name"):
        labels = {"user.id": user, **({"user.email": user} if "@" in user else {}), **labels}
    labels["session.id"] = task.session or ""
    labels |= {name: str(value) for name, value in task.root.attributes.items() if name in _PLACE}
    first = {FIRST_SPAN: next(iter(new)).to_bytes(8, signed=True).hex()}
    if to.signal == "logs":
        records = native_names.events([*new.values()], labels | first)
    else:
        # What a later run adds to a session starts from zero, so it needs series of its own.
        labels["otel_bridge.writer"] = ids.span_id(next(iter(new.values())).key).hex()
        as_deltas = to.backend is not UNKNOWN and to.backend.metrics == "delta"
        records = native_names.measure([*new.values()], labels, as_deltas)
        records = [{**record, "metadata": key_values(first)} for record in records]
    envelope = envelope_for((("service.name", task.service), *resource.items()))
    encoded = json_records(to.signal, to.encoding, records)
    return [Item(envelope, encoded, [*new], owner, paired=False, work=work)]


def send(
    settings: Settings,
    prices: PriceList,
    now: int,
    stopped: Callable[[], bool],
    history: History,
    entries: Iterable[Entry],
    exporters: Sequence[Exporter],
    diagnostics: Diagnostics,
) -> None:
    """`entries` are the finished tasks that the replay chose, oldest first."""
    sessions, count = defaultdict(list), 0
    _check_end(history, settings)
    until = min(settings.selection.until or 2**63, now)
    for entry in entries:
        if entry.source == SOURCE and entry.session:
            sessions[entry.session].append(entry)
    for session, own in sessions.items():
        if stopped():
            break
        tasks = [history.stored(entry).task(settings.selection.content) for entry in own]
        # A session that was resumed may have been exported under another id.
        tasks = [task for task in tasks if ACCOUNT not in task.root.attributes]
        if not tasks or has_export(history.db, SOURCE, session):
            diagnostics.skip("sessions that have their own export, from the native names")
            continue
        if not (tasks := [task for task in tasks if not task.undated]):
            diagnostics.skip("sessions with no date, from the native names")
            continue
        for task in tasks:
            prepare(task, prices, explained=False)
        facts = [fact for fact in native_names.facts(tasks) if fact.time < until]
        made = [
            (to, _items(tasks, facts, to, settings)) for to in exporters if to.signal != "traces"
        ]
        for exporter, items in made:
            exporter.add(items)
        count += any(items for _, items in made)
    if count:
        diagnostics.remark(
            f"Claude Code's own names cover {count:,} more session{'s' * (count > 1)}."
        )
