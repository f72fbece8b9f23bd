"""The tasks that a replay would send, for reports: prepared alike, and each call counted once."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from otel_bridge.analysis.prepare import identify, prepare
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger import Ledger, State
from otel_bridge.ingest.discovery import Group, grouped, label
from otel_bridge.ingest.reading import Reader, Reading, companions
from otel_bridge.ingest.walk import walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.otlp.batch import Item, ledger_id
from otel_bridge.pipeline.claims import Claims, narrow
from otel_bridge.pipeline.replay import default_roots, own_folders
from otel_bridge.privacy import Privacy
from otel_bridge.settings import Settings


def find_groups(
    roots: Sequence[LogFile], settings: Settings, diagnostics: Diagnostics
) -> list[Group]:
    """The logs under `roots`; with none, those in the usual places."""
    files = walk(roots or default_roots(settings), diagnostics, own_folders(settings))
    labelled = ((found, label(found.file)) for found in files)
    return grouped(labelled, settings.selection.sources, diagnostics)


def prepared_tasks(
    groups: Sequence[Group], settings: Settings, diagnostics: Diagnostics
) -> Iterator[Task]:
    """Yield every task, running ones too. Nothing is stored and no ledger is consulted."""
    reader = Reader(settings.selection, companions(groups))
    privacy = Privacy(settings.selection.content)
    with closing(Ledger(None)) as seen:
        for group in groups:
            reading = Reading()
            for task in reader.tasks(group, reading):
                nodes = identify(task)
                owners = seen.owners(Claims.of(nodes).ids)
                if ledger_id(task.root.id) in owners:
                    diagnostics.skip("copies of tasks already read")
                elif nodes := narrow(task, owners, diagnostics):
                    taken = [Item.of_ids(Claims.of(nodes).ids, task.trace_id)]
                    seen.take(taken)
                    seen.record(taken, State.DELIVERED)
                    prepare(task, nodes, privacy)
                    yield task
            reading.diagnostics.count_torn_lines()
            diagnostics.merge(reading.diagnostics)
