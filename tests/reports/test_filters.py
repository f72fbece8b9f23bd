"""One set of filters on every question, and groups by anything."""

import json
import os
import pty
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from otel_bridge.reports.formats import text
from otel_bridge.reports.kinds import Context, build
from otel_bridge.reports.query import query
from otel_bridge.reports.work import Work
from tests.history.helpers import answer
from tests.reports.work import agent, audit, chat, columns, event, report, stage, task, tool
from tests.support.run import cli, command
from tests.support.transcripts import Transcript

HAIKU = "claude-haiku-4-5"
NOT_READ = {"error": True, "content": "File has not been read yet"}


@pytest.fixture
def usual(home):
    """Session a edits a file unread in May, and b, a month later, runs Bash for another model."""
    folder = home / ".claude/projects/shop"
    early = Transcript("a", start=datetime(2026, 5, 31, 10, tzinfo=UTC), version="2.1.0")
    early.user("Add coupons").tool("Edit", "t1", **NOT_READ).answer().close().save(folder)
    late = Transcript("b", start=datetime(2026, 6, 30, 10, tzinfo=UTC), cwd="/src/blog")
    late.user("Fix the feed").tool("Bash", "t2").answer(model=HAIKU).close().save(folder)
    return folder


@pytest.mark.usefixtures("usual")
@pytest.mark.parametrize(
    ("filters", "sessions"),
    [
        (("--model", HAIKU.upper()), "b"),
        (("--tool", "Edit"), "a"),
        (("--tool", "Edit", "--tool", "Bash"), "ba"),
        (("--tool", "Edit", "--project", "blog"), ""),
        (("--session", "a", "--session", "b"), "ba"),
        (("--pattern", "Edit: not_read"), "a"),
        (("--where", "error-class=not_read"), "a"),
        (("--where", "gen_ai.agent.version=2.1.0"), "a"),
        (("--where", "gen_ai.tool.name=Bash"), "b"),
        (("--where", "error.type"), "a"),
        (("--where", "gen_ai.usage.output_tokens"), "ba"),
        (("--where", "gen_ai.usage.output_tokens=0"), ""),
        (("--where", "input.value=Fix the feed"), ""),
        (("--where", "input.value=Fix the feed", "--content", "full"), "b"),
        (("--since", "2026-05", "--until", "2026-05"), "a"),
    ],
)
def test_every_question_takes_the_filters(filters, sessions):
    """A list, a total, a report and `show last` are of the same tasks."""
    listed = answer("query", *filters)

    assert "".join(row["session"] for row in listed["tasks"]) == sessions
    assert answer("query", "--by", "month", *filters)["summary"] == listed["summary"]
    assert answer("report", *filters)["summary"] == listed["summary"]
    shown = cli("show", "last", *filters)
    assert shown.exit_code == (0 if sessions else 1)
    assert all(row["trace_id"] in shown.stdout for row in listed["tasks"][:1])


@pytest.mark.parametrize(
    "wrong", [("--label", "team"), ("--where", "=1"), ("--where", "day=today"), ("--session", "a,")]
)
def test_a_filter_that_says_nothing_is_refused(wrong):
    """It would otherwise choose everything, or nothing, in silence."""
    result = cli("query", *wrong)

    assert (result.exit_code, wrong[0] in result.stderr) == (2, True)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_named_periods(logs, zone):
    """Each is whole days of the zone's calendar, and --until takes in all of it."""
    now = datetime.now(ZoneInfo(zone))
    first = now.replace(day=1, hour=0, minute=0, second=0)
    starts = {"yesterday": now - timedelta(1), "last-month": first - timedelta(minutes=5)}
    for word, start in starts.items():
        start = start.replace(hour=23, minute=55)
        for name, days in (("in", 0), ("before", -32), ("after", 1)):
            begun = (start + timedelta(days)).astimezone(UTC)
            Transcript(name, start=begun).turn().save(logs / word)

        found = answer("query", logs / word, "--since", word, "--until", word, "--timezone", zone)

        assert [row["session"] for row in found["tasks"]] == ["in"]


def _pipelines():
    def run(version, output, **build):
        worker = agent("dev", 10, 30, chat(10, 20, output=output), skill__name="tdd")
        plan = stage("plan", 0, 10, chat(0, 1, output=1000), event("decision", extra__mood="calm"))
        return audit(0, 40, plan, stage("build", 10, 40, worker, **build), extra__prompt=version)

    return [run("v1", 2000), run("v1", 4000, error="lint"), run("v2", 1000)]


@pytest.mark.parametrize(
    ("by", "rows"),
    [
        ("stage", [("build", 3, 1, 0.105, 0.035, 30_000), ("plan", 3, 0, 0.045, 0.015, 10_000)]),
        ("prompt", [("v1", 2, 0, 0.12, 0.06, 40_000), ("v2", 1, 0, 0.03, 0.03, 40_000)]),
        ("skill", [("tdd", 3, 0, 0.105, 0.035, 20_000)]),
        ("mood", [("calm", 3, 0, 0.045, 0.015, 10_000)]),
        ("pipeline", [("feature", 3, 0, 0.15, 0.05, 40_000)]),
    ],
)
def test_a_group_has_what_is_below_its_spans(by, rows):
    """With cost and time for each task, by a ledger's own fields too, and the costs add up."""
    found = query(Work.of(_pipelines()), [by], None, None).report.to_dict()

    keys = ("estimated_cost_usd", "estimated_cost_per_task_usd", "duration_per_task_ms")
    named = [row for row in found["groups"] if row[by]]
    assert columns(named, by, "tasks", "failed", *keys) == rows
    assert sum(row[keys[0]] or 0 for row in found["groups"]) == pytest.approx(0.15)


@pytest.mark.parametrize("wanted", ["plan", "plan, tdd"])
def test_a_list_is_found_by_an_item_or_by_its_group_s_name(wanted):
    """So each row of --by leads to its tasks."""
    work = Work.of([audit(0, 9, agent("dev", 0, 9, skills__loaded=["plan", "tdd"])), task(0, 9)])

    found = query(replace(work, filters={"skill": [wanted]}), ["skill"], None, None).report

    assert columns(found.to_dict()["groups"][:1], "skill", "tasks") == [("plan, tdd", 1)]
    assert found.to_dict()["summary"]["tasks"] == 1


def test_patterns_have_the_class_the_command_and_the_repeated_summary():
    """Only a summary that came twice is shown, and none at --content none."""

    def failed(command, summary):
        given = {"tool__command": command, "error__summary": summary}
        return tool("Bash", 0, 1, error="nonzero_exit", **given)

    calls = [failed("pytest", "No database") for _ in "ab"] + [failed("git push", "Once")]
    work = Work.of([task(0, 9, *calls)])

    rows, bare = (
        query(replace(work, content=content), ["pattern"], None, None).report.to_dict()["failures"]
        for content in ("audit", "none")
    )

    assert columns(rows, "pattern", "count", "summary") == [
        ("Bash pytest: command_exit", 2, "No database"),
        ("Bash git push: command_exit", 1, None),
    ]
    assert [row["summary"] for row in bare] == [None, None]


def test_warm_ups_are_in_no_median():
    """They still count as tasks."""
    tasks = [task(0, 1, name="warmup"), task(0, 1, name="warmup"), task(0, 60)]

    summary = report("session", *tasks)["summary"]

    assert (summary["tasks"], summary["median_duration_ms"]) == (3, 60_000)


def _at_a_terminal(*args):
    ours, theirs = pty.openpty()
    subprocess.run(command(*args), stdout=theirs, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    return shown


def test_sessions_have_titles_only_at_a_terminal(usual):
    """They come from logs that still exist, and a pipe follows --content."""
    piped = answer("query", "--by", "session")["groups"]

    assert columns(piped, "session", "started", "project", "title") == [
        ("b", "2026-06-30T10:00:01Z", "blog", None),
        ("a", "2026-05-31T10:00:01Z", "shop", None),
    ]
    assert "Add coupons" in _at_a_terminal("query", "--by", "session")
    assert "Add coupons" not in _at_a_terminal("query", "--content", "none")
    assert "Add coupons" not in cli("query").stdout
    shutil.rmtree(usual)
    assert "Add coupons" not in _at_a_terminal("query")


@pytest.mark.usefixtures("usual")
@pytest.mark.parametrize(("source", "tasks"), [("claude-code", 2), ("codex", 0)])
def test_source_is_a_filter_like_the_others(source, tasks):
    """It is combined with --where, and forget takes it too."""
    answer("query")
    both = answer("query", "--source", source, "--where", "source=claude-code")

    assert len(both["tasks"]) == tasks
    assert answer("history", "forget", "--source", source)["tasks"] == tasks
    assert cli("history", "--json").stdout.count('"claude-code"') == (not tasks)


@pytest.mark.usefixtures("usual")
@pytest.mark.parametrize("flag", ["--where", "--label", "--tool", "--grep", "--user", "--pattern"])
def test_sql_in_a_filter_stays_text(flag):
    """It chooses nothing, and the answer says only that."""
    result = cli("query", "--by", "day", flag, """x"') OR 1 --=y' OR '1'='1""")

    assert result.exit_code == 0
    assert "No task is in this period" in result.stdout
    assert "not recorded" not in result.stdout


@pytest.mark.parametrize("name", ["prompt_version", "promptVariant", """it's "v" 1); --"""])
def test_a_ledgers_own_field(name, tmp_path):
    """It is grouped and filtered by under the name that the ledger gives it, with no flag."""
    row = {"target_agent": "dev", "event_type": "dispatch", "created_at": "2026-05-20T10:00:05Z"}
    row["prompt_revision"] = "Say it more briefly"
    ledger = tmp_path / "subagent-audit-log.jsonl"
    rows = [row | {"task_id": f"t{at}", name: value} for at, value in enumerate(["v1", "v2", "v2"])]
    ledger.write_text("".join(json.dumps(one) + "\n" for one in rows))

    groups = answer("query", ledger, "--by", name)["groups"]

    assert columns(groups, name, "tasks") == [("v1", 1), ("v2", 2)]
    assert len(answer("query", ledger, "--where", f"{name}=V2")["tasks"]) == 2
    assert cli("query", ledger, "--by", "prompt_revision").exit_code == 2


@pytest.mark.usefixtures("usual")
@pytest.mark.parametrize("table", ["spans", "task_rows", "days"])
def test_the_history_command_mends_a_changed_cost(table):
    """Rows have no checksums, so it compares them with each other."""
    asked = [("query",), ("query", "--by", "day"), ("query", "--by", "tool")]
    before = [answer(*question) for question in asked]
    with closing(sqlite3.connect(answer("history")["path"])) as db:
        answer("query")
        db.executescript(f"UPDATE {table} SET cost = cost + 1e9")
    assert [answer(*question) for question in asked] != before

    answer("history")

    assert [answer(*question) for question in asked] == before


def test_a_section_of_nothing_but_zeros_is_left_out():
    """A week with no dispatches has no orchestrator to report on."""
    built = build("weekly", Work.of([task(0, 1, chat(0, 1, output=1))]), Context())

    assert built.report.to_dict()["orchestrator"]["dispatches"] == 0
    assert "ORCHESTRATOR" not in text.render(built.report)


def test_added_logs_have_their_text(logs, home):
    """Their path is remembered for it, until their work is forgotten."""
    Transcript("a").user("Add coupons").answer().close().save(logs / "old-laptop")
    answer("history", "add", logs / "old-laptop")

    assert "Add coupons" in _at_a_terminal("query")
    assert len(answer("query", "--grep", "coupons", "--content", "full")["tasks"]) == 1
    assert "Add coupons" not in cli("query").stdout
    answer("history", "forget", "--session", "a")
    assert not [f for f in home.rglob("*") if f.is_file() and b"old-laptop" in f.read_bytes()]


def test_a_pipelines_task_is_listed_by_its_id():
    """It has no prompt or title."""
    logged = cli("log", "metric", "--task-id", "fix-cart", "--pipeline", "bugfix")

    assert logged.exit_code == 0
    assert "Title: fix-cart" in _at_a_terminal("query")


def test_a_provider_has_the_tasks_and_tool_calls_of_its_models():
    """Also where the log names it only on the model calls, as pi's and OpenCode's do."""
    calls = chat(0, 1, output=1), chat(3, 4, output=1)
    for call in calls:
        call.attributes["gen_ai.provider.name"] = "acme"
    work = Work.of([task(0, 10, calls[0], tool("Bash", 1, 3), calls[1])])

    rows = query(replace(work, filters={"provider": ["acme"]}), ["provider"], None, None)

    keys = "provider", "tasks", "model_calls", "tool_calls", "total_duration_ms"
    assert columns(rows.report.to_dict()["groups"], *keys) == [("acme", 1, 2, 1, 10_000)]


def test_the_rest_of_the_work_does_not_crowd_the_commands():
    """It stays last whatever the order, and brings no columns that only it fills."""
    tested = task(0, 2, tool("Bash", 0, 1, tool__command="pytest"))
    work = Work.of([tested, task(0, 90, chat(0, 1, output=9))])

    answered = query(work, ["command"], "duration", None).report

    assert columns(answered.to_dict()["groups"], "command") == [("pytest",), (None,)]
    assert "Model calls" not in text.render(answered)


def test_only_own_work_is_said_to_have_no_user(usual, tmp_path):
    """A question about an archive has none."""
    cli("replay", usual, "--user", "dev1", "--out", tmp_path / "archive")

    remark = "Your own work has a user only"
    assert remark in cli("query", usual, "--user", "dev1").stdout
    assert remark not in cli("query", tmp_path / "archive", "--user", "dev1").stdout


def test_a_week_shows_only_what_it_has():
    """There is no bound without a target, and no figures of phases that did not happen."""
    work = Work.of([audit(0, 10, agent("dev", 0, 5))])

    shown = text.render(build("weekly", work, Context()).report)

    assert "Most agents at once" in shown
    assert "at least" not in shown
    assert "Phases that fanned out" not in shown


def test_a_stage_runs_under_the_model_that_it_called():
    """So two models can be compared stage by stage, with their tasks and times."""
    plan = stage("plan", 0, 4, chat(0, 4, HAIKU, output=1))
    made = stage("make", 4, 10, chat(4, 5, output=1), chat(5, 6, output=1))

    rows = query(Work.of([task(0, 10, plan, made)]), ["stage", "model"], None, None).report

    found = {
        (row["stage"], row["model"] == HAIKU): (row["tasks"], row["total_duration_ms"])
        for row in rows.to_dict()["groups"]
    }
    assert found == {("plan", True): (1, 4000), ("make", False): (1, 6000)}


def test_calls_with_no_model_have_their_tasks_provider():
    """The oldest Codex logs name no model."""
    old = task(0, 2, tool("shell", 0, 1))
    old.root.attributes["gen_ai.provider.name"] = "openai"

    rows = query(Work.of([old]), ["provider"], None, None).report.to_dict()["groups"]

    assert columns(rows, "provider", "tasks", "tool_calls") == [("openai", 1, 1)]


def test_a_part_of_a_stage_counts_its_task():
    """Work that is in a group never stands beside no tasks."""
    work = Work.of([task(0, 4, stage("plan", 0, 4, tool("Read", 0, 1)))])

    rows = query(work, ["stage", "tool"], None, None).report.to_dict()["groups"]

    assert ("plan", "Read", 1) in columns(rows, "stage", "tool", "tasks")
