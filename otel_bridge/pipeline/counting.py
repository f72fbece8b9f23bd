"""Keeps the history's facts in step with its tasks, for questions and for the SQL views."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from otel_bridge import sources
from otel_bridge.analysis.prepare import prepare
from otel_bridge.analysis.prices import PriceList
from otel_bridge.history.matches import Matches
from otel_bridge.history.rollups import Counted, Rollups, as_json
from otel_bridge.history.store import History, Stored
from otel_bridge.history.trees import unpack
from otel_bridge.model import ids
from otel_bridge.pipeline.controls import Controls
from otel_bridge.reports.calendar import Calendar
from otel_bridge.reports.facts import RULES, facts_of, headline_of, place_of
from otel_bridge.reports.view import View, tasks_in
from otel_bridge.settings import Settings
from otel_bridge.system.workers import Workers, chunks

_JOB_TASKS = 100
_JOB_BYTES = 2**18
_WORTH_WORKERS = 1000
_COMMIT_TASKS = 20_000


class Run(Protocol):
    """What counting needs of a workspace."""

    settings: Settings
    controls: Controls
    prices: PriceList
    workers: Workers


def _counted(
    prices: PriceList, job: Sequence[tuple[int, Stored | None]]
) -> tuple[list[int], list[Counted]]:
    """Workers run this. Facts hold no text, so they are the same at every content level."""
    counts = []
    for key, stored in job:
        if not stored:
            continue
        task = unpack(stored.tree)
        prepare(task, prices, explained=False)
        for view in map(View, tasks_in(task)):
            facts = as_json(facts_of(view))
            counts.append(Counted(key, place_of(view), headline_of(view), facts))
    return [key for key, _ in job], counts


def _share_of_job(stored: Stored | None) -> float:
    return max(len(stored.tree) / _JOB_BYTES if stored else 0, 1 / _JOB_TASKS)


def _rules(prices: PriceList) -> str:
    return f"{ids.fingerprint(f'{RULES} {prices.fingerprint} {sources.signature()}'):x}"


def count(work: Run, history: History) -> None:
    """Count the tasks that are new or changed. The caller holds `history.writing`."""
    db, rollups = history.db, Rollups(history.db)
    resource = json.dumps(dict(work.settings.resource), sort_keys=True)
    if db.get("resource") != resource:
        db.put("resource", resource)
    matches = Matches(history)
    matches.update()
    tasks = rollups.uncounted()
    rules = _rules(work.prices) if tasks else ""
    for at in range(0, len(tasks), _COMMIT_TASKS):
        stored = ((key, matches.joined(key)) for key in tasks[at : at + _COMMIT_TASKS])
        jobs = chunks(stored, lambda one: _share_of_job(one[1]))
        with db.transaction():
            for keys, counts in work.workers.map(partial(_counted, work.prices), jobs):
                rollups.add(keys, counts, rules)


def sum_up(work: Run, history: History) -> None:
    """Have all facts at the present prices, and summed by the dates of the present time zone.

    Only a question does this. Otherwise a `watch` with other prices would keep undoing it.
    """
    rollups, calendar = Rollups(history.db), Calendar(work.settings.timezone)
    rollups.outdate(_rules(work.prices))
    if len(rollups.uncounted()) >= _WORTH_WORKERS:
        work.workers.start()
    count(work, history)
    rollups.sum_up(calendar.key, calendar.dates, lambda moment: calendar.dates(moment).month)


def bring_up_to_date(work: Run, history: History) -> None:
    with history.writing(work.controls.waiting):
        sum_up(work, history)
