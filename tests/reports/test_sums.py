"""The history's stored sums, and its SQL views, against the tasks that they come from."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from otel_bridge.model.failures import CLASS
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.tasks import asked, prepared_tasks
from otel_bridge.pipeline.workspace import workspace
from otel_bridge.reports.calendar import ALWAYS, Window
from otel_bridge.reports.kinds import Context, build
from otel_bridge.reports.query import query
from otel_bridge.settings import resolve
from tests.history.helpers import answer, exported, figures, store
from tests.support.data import DATA, ROOT, SAMPLES, corpus
from tests.support.run import cli, replayed
from tests.support.transcripts import SONNET, Transcript

ADDING_UP = ("tasks", "failed", "model_calls", "tool_calls", "tokens", "estimated_cost_usd")


@pytest.fixture
def usual(home):
    return home / ".claude/projects/shop"


def _sql(statement):
    with closing(sqlite3.connect(f"file:{store()}?mode=ro", uri=True)) as db:
        return db.execute(statement).fetchall()


def _answers(work):
    names = ("day", "week", "month", "user", "project", "repo", "branch", "model")
    found = [query(work, by, None, None).report.to_dict() for by in (names, ["month"], ["source"])]
    for one in found:
        for key in ADDING_UP:
            total = sum(row[key] or 0 for row in one["groups"])
            assert total == pytest.approx(one["summary"][key] or 0, abs=1e-3)
    return found, build("usage", work, Context()).report.to_dict()


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Asia/Kathmandu"])
@pytest.mark.parametrize("real", [False, True])
def test_the_rollup_equals_the_spans(zone, real):
    """Also where the window cuts a task or a day. Groups add up, and to what the trees hold."""
    paths = [corpus("")] if real else [SAMPLES, DATA / "agents"]
    settings = resolve({"zero_egress": True, "timezone": zone})

    def compare(work, roots):
        long = [root for root in roots if len(root.children) > 3 and root.start > 10**18]
        cut = Window(*((root.start + root.end) // 2 for root in (long[1], long[-2])))
        days = Window(*(work.calendar.midnight(work.calendar.local(at).date()) for at in cut))
        calls = [node for root in roots for node in root.walk() if node.usage]
        assert work.rolled_up
        for window in (ALWAYS, cut, days):
            quick = _answers(work.within(window))
            assert quick == _answers(replace(work, window=window, rolled_up=False))
            tokens = sum(call.usage.total for call in calls if window[0] <= call.end < window[1])
            assert quick[1]["summary"]["tokens"] == tokens

    def ask(history):
        space.ingest(history)
        roots = [task.root for task in prepared_tasks(space, history)]
        asked(space, history, {}, lambda work: compare(work, roots))

    with workspace(paths, settings, Controls()) as space:
        space.run(ask)


def test_sums_follow_the_logs_and_the_prices(usual):
    """After a task grows, a zone changes or a price is corrected, the answer is a fresh one's."""
    log = Transcript().turn().user().tool("Read", "t")
    seen = []
    for config, grow in (
        ("", log.bytes),
        ("", log.answer),
        ('timezone = "Pacific/Pago_Pago"', log.bytes),
        (f'[prices."{SONNET}"]\noutput = 1000', log.bytes),
        ("", log.turn),
    ):
        Path("otel-bridge.toml").write_text(config)
        grow()
        log.save(usual)

        seen.append(figures("query", "--by", "day"))

        assert seen[-1] == figures("query", usual, "--by", "day")
    assert len(set(map(repr, seen))) == len(seen)


@pytest.mark.parametrize(
    ("flags", "tasks"),
    [
        (["--by", "month"], {"2026-05": 3, "2026-06": 1}),
        (["--by", "month", "--timezone", "Asia/Tokyo"], {"2026-05": 2, "2026-06": 2}),
        (["--by", "month", "--since", "2026-05-25"], {"2026-05": 2, "2026-06": 1}),
        (["--by", "week"], {"2026-05-18": 1, "2026-05-25": 2, "2026-06-01": 1}),
    ],
)
def test_days_that_are_stored_together_count_apart(usual, flags, tasks):
    for month, day in ((5, 22), (5, 25), (5, 31), (6, 1)):
        start = datetime(2026, month, day, 20, tzinfo=UTC)
        Transcript(f"s{day}", start=start).turn().save(usual)

    groups = answer("query", *flags)["groups"]

    assert {row[flags[1]]: row["tasks"] for row in groups} == tasks


@pytest.mark.parametrize(
    "command", [("replay",), ("query",), ("history",), ("history", "add", "x")]
)
def test_no_command_leaves_an_old_price(usual, command):
    """The views follow a price that was corrected, also for tasks whose logs are gone."""
    Transcript().turn().save(usual), Transcript("other").user().save("x")
    exported("out")
    shutil.rmtree(usual)
    prices = "input = 0\ncache_read = 0\ncache_write = 0\noutput = 1000000"
    Path("otel-bridge.toml").write_text(f'[prices."{SONNET}"]\n{prices}')

    cli(*command)

    ((dollars, output),) = _sql("SELECT sum(estimated_cost_usd), sum(output_tokens) FROM v1_spans")
    assert dollars == output > 0


def test_the_view_of_spans_has_what_is_sent(usual):
    """Each span with its ids, parent and attributes, long tasks' stages too, but never a prompt."""
    log = Transcript().user("A private wish").tool("Edit", "t", error=True)
    for number in range(20):
        log.tool("Read", f"t{number}")
    log.answer().close().save(usual)
    sent = {span.id: span for span in replayed(usual).spans}

    exported("full", "--content", "full")

    rows = _sql(
        "SELECT span_id, parent_span_id, trace_id, role, error_class, attributes FROM v1_spans"
    )
    assert {row[0] for row in rows} == sent.keys()
    for own, parent, trace, role, error, held in rows:
        span = sent[own]
        assert (parent or "", trace) == (span.parent or "", span.trace)
        assert (role, error) == (span.attributes["agentic.span.role"], span.attributes.get(CLASS))
        assert json.loads(held).items() <= span.attributes.items()
    assert {"task", "stage", "model_call", "tool_call"} == {row[3] for row in rows}
    assert _sql(
        "SELECT 1 FROM v1_spans WHERE json_extract(attributes, '$.\"gen_ai.tool.name\"') = 'Edit'"
    )
    assert "private" not in repr(rows)


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE spans",
        "DROP TABLE days",
        "UPDATE task_rows SET agents = '[\"'",
        "UPDATE meta SET value = 1 WHERE key = 'derived'; DELETE FROM days",
    ],
)
def test_damaged_or_outdated_rows_are_made_again(usual, damage):
    """From the stored tasks, as the logs are gone, and the answer is whole."""
    Transcript().turn().turn().save(usual)
    before = answer("report")
    shutil.rmtree(usual)
    with closing(sqlite3.connect(store())) as db:
        db.executescript(damage)

    after = answer("report"), answer("query", "--by", "tool")

    assert [one["summary"] for one in after] == [before["summary"]] * 2
    assert after[0]["tasks"] == before["tasks"] != []


def test_a_running_task_stops_running(usual):
    """Once its log has been silent for long enough, though nothing was added to it."""
    Transcript(start=datetime.now(UTC) - timedelta(seconds=60)).user().call("Bash", "t").save(usual)

    running = answer("query", "--outcome", "running")
    Path("otel-bridge.toml").write_text("settle = 10")
    silent = answer("query", "--by", "day")["summary"]

    assert running["tasks"][0]["duration_ms"] > 50_000
    assert (running["summary"]["running"], silent["running"], silent["unknown"]) == (1, 0, 1)


def test_forgotten_work_leaves_no_name(usual):
    """Not in the views, nor in the tables behind them."""
    Transcript("kept").turn().save(usual)
    Transcript("other", cwd="/src/skunkworks", gitBranch="skunk").turn().save(usual)
    answer("query", "--by", "project")

    answer("history", "forget", "--project", "skunkworks")

    assert b"skunk" not in store().read_bytes()
    assert [row["project"] for row in answer("query", "--by", "project")["groups"]] == ["shop"]


def test_the_views_are_current_after_a_replay(usual):
    """Plain SQLite gives a report's totals, and each example in the manual gives rows."""
    shutil.copytree(SAMPLES, usual)
    Transcript().user().tool("Bash", "t", error=True).answer().save(usual)
    examples = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)

    exported("out", "--user", "me", "--label", "team=web")

    with closing(sqlite3.connect(f"file:{store()}?mode=ro", uri=True)) as db:
        totals = db.execute(
            "SELECT (SELECT count(*) FROM v1_tasks), (SELECT count(*) FROM v1_tool_calls), "
            "sum(model_calls), sum(tokens), round(sum(estimated_cost_usd), 6) FROM v1_model_calls"
        ).fetchone()
        assert examples
        assert all(db.execute(example).fetchall() for example in examples)
    summary = answer("report")["summary"]
    keys = ("tasks", "tool_calls", "model_calls", "tokens", "estimated_cost_usd")
    assert totals == tuple(summary[key] for key in keys)
