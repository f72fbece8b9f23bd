"""Which records make one task, and that its ids hold."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_bridge.sources.swarm.episodes import AMBIGUOUS
from tests.sources.reading import jsonl, nodes
from tests.sources.swarm_ledgers import (
    AUDIT_LOG,
    BRAIN,
    DAY,
    decision,
    events,
    keys,
    metric,
    read_files,
    read_text,
    row,
    run,
    tasks_of,
)

SAMPLE_ROWS = [json.loads(line) for line in (BRAIN / AUDIT_LOG).read_text().splitlines()]


def test_keys_are_stored_data():
    """The recipes of a release never change."""
    root = 'swarm ["task-001", "first-go", "shop"]'

    assert keys(tasks_of(*run("d1", 0, 1))) == {
        root,
        root + ' ["stage", "build", 1]',
        root + ' ["dispatch", "d1", 1]',
    }


@pytest.mark.parametrize("count", range(1, len(SAMPLE_ROWS) + 1))
def test_keys_hold_as_rows_and_files_arrive(count):
    """Every span of the log's first rows is there again when all the ledgers are."""
    assert keys(tasks_of(*SAMPLE_ROWS[:count])) <= keys(read_files(BRAIN)[0])


@settings(max_examples=25)
@given(st.permutations(SAMPLE_ROWS + SAMPLE_ROWS[::2]), st.integers(0, 14))
def test_order_repeats_and_paths_change_nothing(rows, cut):
    """The rows may be shuffled, repeated and spread over files of any name."""
    shutil.copytree(BRAIN, "moved", dirs_exist_ok=True)
    Path("moved", AUDIT_LOG).write_bytes(jsonl(rows[:cut]))
    Path("moved/rest.log").write_bytes(jsonl(rows[cut:]))

    tasks, diagnostics = read_files("moved")

    assert msgspec.to_builtins(tasks) == msgspec.to_builtins(read_files(BRAIN)[0])
    assert diagnostics.skipped == {"repeated audit records": 5}


@pytest.mark.parametrize(
    "other", [{"trace_id": "second-go"}, {"workspace_root": "/srv/blog"}], ids=str
)
def test_a_shared_label_is_not_a_shared_task(other):
    """Another episode or project has its own ids, read together or apart."""
    one, two = run("d1", 0, 5), run("d1", 0, 5, **other)

    together = tasks_of(*one, *two)

    assert len(together) == 2
    assert keys(together) == keys(tasks_of(*one)) | keys(tasks_of(*two))
    assert len(keys(together)) == 6


def test_the_very_same_ids_a_week_later():
    """The later task is another, and the earlier keeps its ids."""
    first, second = tasks_of(*run("d1", 0, 5), *run("d1", 7 * DAY, 7 * DAY + 5))

    assert keys([first]) == keys(tasks_of(*run("d1", 0, 5)))
    assert not keys([first]) & keys([second])


def test_one_episode_may_span_folders_and_days():
    """Further dispatches under one trace_id are the same task."""
    (task,) = tasks_of(
        *run("d1", 0, 5), *run("d2", 1, 5, workspace_root="/srv/api"), *run("d3", 3 * DAY, 3 * DAY)
    )

    assert len(nodes([task], "dispatch")) == 3
    assert task.root.attributes["agentic.task.folder_count"] == 2
    assert task.root.key == tasks_of(*run("d1", 0, 5))[0].root.key


def test_metrics_and_decisions_find_their_episode():
    """They name no episode, so project and time decide."""
    tasks = tasks_of(
        *run("d1", 1, 5),
        *run("d1", 61, 65, trace_id="again"),
        *run("d1", 2, 5, trace_id="blog", workspace_root="/srv/blog"),
        metric(0, 10, final_outcome="failed"),
        metric(60, 70),
        metric(0, 10, target_repo="git@example.com:team/blog.git", final_outcome="cancelled"),
        decision(62),
    )

    assert {
        task.root.attributes["agentic.task.trace_id"]: (
            task.root.outcome,
            len(events(task, "agentic.decision")),
        )
        for task in tasks
    } == {"first-go": ("failed", 0), "again": ("success", 1), "blog": ("cancelled", 0)}


@pytest.mark.parametrize(
    "other", [metric(target_repo="blog"), metric(60, 90), metric(9 * DAY, 9 * DAY)]
)
def test_metrics_alone_stay_apart(other):
    """Two metrics for task-001 in other projects or at other times are two tasks."""
    assert keys(tasks_of(metric(), other)) == keys(tasks_of(metric())) | keys(tasks_of(other))
    assert len(tasks_of(metric(), other)) == 2


@pytest.mark.parametrize(
    ("other", "count"),
    [
        (metric(stages_executed=[{"stage_id": "build"}]), 1),
        (metric(stages_executed=[{"stage_id": "draft"}]), 2),
        (metric(pipeline="article"), 2),
        (metric(60, 90), 2),
    ],
)
def test_a_metric_for_a_repository_of_another_name(other, count):
    """It joins the audit rows only if hours, pipeline and stages all agree."""
    assert len(tasks_of(*run("d1", 1, 5), other | {"target_repo": "storefront"})) == count


@pytest.mark.parametrize("missing", ["trace_id", "workspace_root"])
@pytest.mark.parametrize("event", ["heartbeat", "completed"])
def test_a_row_that_forgot_its_episode_or_project(missing, event):
    """It joins the task of its time, even where it repeats a row."""
    rows = [*run("d1", 1, 5), row("d1", "heartbeat", 2), row("d1", event, 5, **{missing: None})]

    tasks, _ = read_text("log.jsonl", jsonl(rows))

    assert keys(tasks) == keys(tasks_of(*run("d1", 1, 5)))


def test_a_metric_before_and_after_promotion():
    """The versions are one task, and the final one wins."""
    draft = metric(0, 5, final_outcome=None, stages_executed=[{"stage_id": "plan", "agent": "a"}])
    final = metric(stages_executed=[{"stage_id": "plan", "outcome": "success"}])

    (task,) = tasks_of(final, draft)

    (stage,) = nodes([task], "stage")
    assert (task.finished, stage.outcome) == (True, "success")
    assert stage.attributes["agentic.stage.agent"] == "a"


def test_a_record_that_could_be_of_either_episode():
    """The guess is stated."""
    rows = [*run("d1", 0, 1), *run("d1", 60, 61, trace_id="again"), decision(None)]

    tasks, diagnostics = read_text("ledger.jsonl", jsonl(rows))

    assert [len(events(task, "agentic.decision")) for task in tasks] == [1, 0]
    assert diagnostics.remarks == {AMBIGUOUS}


@pytest.mark.parametrize("together", [True, False])
def test_a_subtask_links_to_its_parent(together):
    """The link is right even if the parent is in another input."""
    parent, child = run("d1", 0, 9), run("d1", 2, 3, task_id="task-002", parent_task_id="task-001")

    subtask = tasks_of(*child, *(parent if together else []))[-1]

    (link,) = subtask.root.links
    assert (link.relation, link.span_id) == ("subtask_of", tasks_of(*parent)[0].root.id)


def test_interleaved_tasks():
    """Each comes out whole, oldest first."""
    rows = [
        row(f"d{dispatch}", "completed", dispatch - task, task_id=f"t{task}")
        for dispatch in range(10)
        for task in range(100)
    ]

    tasks = tasks_of(*rows)

    assert [t.root.attributes["agentic.task.id"] for t in tasks] == [f"t{n}" for n in range(100)][
        ::-1
    ]
    assert {len(nodes([task], "dispatch")) for task in tasks} == {10}
