"""Codex tokens are counted once, through repeats, forks, subagents and archives."""

import json
from itertools import permutations
from pathlib import Path

import pytest

from otel_bridge.inputs.files import zstd
from otel_bridge.sources import codex
from tests.sources.reading import finished, jsonl, label, nodes, read, write
from tests.sources.rollouts import Rollout, spawned_by, stamp, tokens
from tests.support.otlp import outline, spans_in, totals, with_role
from tests.support.run import cli, replayed

IDS = ("v7", "v4", "numbers", "none")


def inputs(*rollouts):
    """The input tokens of each model call."""
    tasks, _ = read(codex, *(rollout.write() for rollout in rollouts))
    return sorted(call.usage.input for call in nodes(tasks, "model_call"))


def test_repeated_counts():
    """Counts that repeat an unchanged total, with a new time, add nothing."""
    log = Rollout().prompt().event("token_count", info=None)
    for size in (1000, 2000):
        log.count(size, 0, size // 10, after=1)
        log.event("token_count", info=log.records[-1]["payload"]["info"])

    assert totals(replayed(log.end().write()).spans) == (2, 0, 3000, 0, 0, 300)


def test_cached_input_is_part_of_input():
    """The cache is taken out of the input, not added to it."""
    spans = replayed(Rollout().prompt().answer(usage=(117_231, 115_584, 225)).write()).spans

    assert totals(spans) == (1, 0, 1647, 0, 115_584, 225)
    assert with_role(spans, "model_call")[0].attributes["gen_ai.usage.input_tokens"] == 117_231


def test_total_restarts():
    """A resume that starts the total again loses no call."""
    log = Rollout().prompt().count(100).answer(usage=(200, 0, 1))
    log.total = (0, 0, 0)

    assert inputs(log.prompt().count(100).answer(usage=(900, 0, 1))) == [100, 100, 200, 900]


def test_totals_alone():
    """Without the last response's counts, each rise of the total is a call."""
    log = Rollout().prompt().count(100).count(250).end()
    for record in log.records:
        record["payload"].get("info", {}).pop("last_token_usage", None)

    assert inputs(log) == [100, 250]


@pytest.mark.parametrize("field", ["input_tokens", "cached_input_tokens", None])
def test_total_with_a_hole(field):
    """A total that lacks a number, or is missing, does not inflate the count after it."""
    log = Rollout().prompt().count(100, 10).count(200, 20)
    info = log.records[-1]["payload"]["info"]
    info["total_token_usage"] = field and info["total_token_usage"] | {field: None}

    assert totals(replayed(log.count(400, 40).end().write()).spans)[2:] == (630, 0, 70, 300)


def test_two_processes_on_one_thread():
    """Totals that branch from an earlier one give each response's own counts."""
    log = Rollout().prompt().count(100)
    shared = log.total
    log.count(200).total = shared

    assert inputs(log.count(900, 0, 500).end()) == [100, 200, 900]


def test_counts_in_any_order():
    """However counts are shuffled or said again later, each response counts once."""
    log = Rollout().prompt().count(100).count(200).count(400).count(800)
    opening, counts = log.records[:-4], log.records[-4:]

    for order in permutations(counts):
        log.records = [*opening, *order, *order[:2]]
        assert inputs(log) == [100, 200, 400, 800]


def test_stale_total():
    """A total from within what was counted already adds nothing."""
    log = Rollout().prompt().count(1000).count(200)
    newest, log.total = log.total, (1100, 0, 90)
    log.count(80).total = newest

    assert inputs(log.count(300).end()) == [200, 300, 1000]


@pytest.mark.parametrize("other", [(50, 0, 5), (5000, 0, 500), (9_000_000, 0, 70_000)])
@pytest.mark.parametrize("turns", [1, 3])
def test_interleaved_totals(other, turns):
    """The gap between two running totals is not usage, wherever the second one stands."""
    log = Rollout().prompt()
    for step in range(6):
        log.count(1000 - step)
        log.total, other = other, log.total
        if turns > 1 and step % 2:
            log.end().prompt()

    assert sum(inputs(log.end())) == 5985


def test_service_tier():
    """A tier holds from the next turn on, until settings come that name none or the default."""
    log = Rollout()
    for tier in ("priority", None, "flex", "default"):
        log.prompt().count().event(
            "thread_settings_applied", thread_settings={"service_tier": tier}
        )
        log.answer()
    tasks, _ = read(codex, log.prompt().answer().write())

    tiers = [{call.usage.tier for call in nodes([task], "model_call")} for task in tasks]
    assert tiers == [{""}, {"priority"}, {""}, {"flex"}, {""}]


def test_web_searches():
    """A search is charged to the response that ran it, and opening a page is no search."""
    log = Rollout().prompt()
    for action in ("search", "open_page", "search"):
        log.item("web_search_call", status="completed", action={"type": action})
    tasks, _ = read(codex, log.count().answer().write())

    assert [call.usage.web_searches for call in nodes(tasks, "model_call")] == [2, 0]


def test_imported_thread_that_goes_on():
    """Only the turns that Codex ran are tasks, in the thread and in a fork of it."""
    log = Rollout().event("task_started", turn_id="external-import-turn-1")
    log.event("user_message", message="Old").event("agent_message", message="Older")
    log.event("task_complete", turn_id="external-import-turn-1").prompt().answer()

    assert len(read(codex, log.write())[0]) == len(read(codex, log.fork().write())[0]) == 1


def test_usage_records():
    """A usage record and its count are one call, and a compaction has only the record."""
    log = Rollout().prompt()
    log.add("token_usage_record", response_id="r1", usage=tokens(100, 0, 100)).count(100)
    log.add("token_usage_record", response_id="r1", usage=tokens(100, 0, 100))
    log.add("token_usage_record", response_id="r2", usage=tokens(5000, 0, 9)).add("compacted")
    log.count(300).end().add("token_usage_record", response_id="r3", usage=tokens(300, 0, 100))

    assert inputs(log) == [100, 300, 5000]


def test_count_after_the_tools():
    """A call ends with its response, though newer versions count it after its tools ran."""
    log = Rollout().prompt().call("exec_command", "a")
    log.now += 60
    tasks, _ = read(codex, log.output("a", "").count().answer().write())

    assert [call.duration for call in nodes(tasks, "model_call")] == [10**9, 10**9]


def test_count_after_the_turn():
    """Tokens that arrive after a turn's end get a background task and leave the turn as it was."""
    tasks, _ = read(codex, Rollout().prompt().answer().count(70, after=1).write())

    found = [task.root.attributes for task in tasks]
    assert [(one["agentic.task.type"], one["agentic.tokens.input"]) for one in found] == [
        ("prompt", 1000),
        ("background", 70),
    ]


@pytest.mark.parametrize("ids", IDS)
def test_fork(ids):
    """A fork of a fork adds only its own turns, though its parent went on as well."""
    main = Rollout(ids=ids).prompt().shell("a").answer()
    fork = main.fork().prompt().answer(usage=(20, 0, 1))
    second = fork.fork("second").prompt().answer(usage=(30, 0, 1))
    main.prompt().answer(usage=(10, 0, 1))

    assert inputs(second, fork, main) == [10, 20, 30, 1000, 1000]
    assert len(with_role(replayed("logs").spans, "task")) == 4


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_fork_and_parent_in_separate_runs(ids, order):
    """A copy has the ids of its original, so the later of two runs does not send it again."""
    main = Rollout(ids=ids).prompt().shell("a").answer().prompt().answer()
    paths = main.write("one"), main.fork().prompt().answer().write("two")

    for index in order:
        cli("replay", paths[index], "--out", "out")

    assert totals(spans_in("out")) == (4, 1, 4000, 0, 0, 400)


def test_fork_whose_parent_is_gone():
    """Copied turns go to the parent's session, at the time they state, marked as estimated."""
    main = Rollout().prompt().answer()
    main.records[1]["payload"]["started_at"] = stamp(1)
    fork = main.fork().prompt().answer()
    (copy, own), _ = read(codex, fork.write())

    assert (copy.session, own.session) == (main.id, fork.id)
    assert (copy.root.estimated, own.root.estimated) == (True, False)
    assert copy.root.start == read(codex, main.write())[0][0].root.start


def test_fork_that_points_at_its_history():
    """A total that was inherited without its records is not the first call's usage."""
    main = Rollout().prompt().answer()
    fork = Rollout("fork", 60, history_base={"thread_id": main.id})
    fork.total = main.total

    assert inputs(main, fork.prompt().answer(usage=(20, 0, 1))) == [20, 1000]


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("restamp", [False, True])
@pytest.mark.parametrize("header", [False, True])
def test_subagent_replays_its_parent(ids, restamp, header):
    """With the parent named only as the spawner, its history still counts once."""
    main = Rollout(ids=ids).prompt().answer().prompt()
    child = main.spawn("child").inherit(main, restamp, header)
    if not restamp:
        del child.records[-1]  # The spawn's result is younger than the child.
    child.prompt().answer(usage=(20, 0, 1))

    assert inputs(main.answer(), child) == [20, 1000, 1000, 1000]
    assert inputs(child) == [20]


@pytest.mark.parametrize("restamp", [False, True])
def test_subagent_replays_only_counts(restamp):
    """Replayed counts are left out even where no marker parts them from the child's own."""
    main = Rollout(ids="none").prompt().count(after=1).count(after=1)
    child = Rollout("child", 30, "none", **spawned_by(main))
    for record in main.records[-2:]:
        child.records.append(record | ({"timestamp": stamp(30)} if restamp else {}))
    child.total = main.total

    assert inputs(main, child.count(20, after=1)) == [20, 1000, 1000]
    assert inputs(child) == [20]


def test_history_ordinal():
    """The header's ordinal marks where a subagent's own records begin."""
    main = Rollout(ids="v4").prompt().answer()
    first_own = len(main.records)
    child = Rollout("child", 9, "v4", subagent_history_start_ordinal=first_own, **spawned_by(main))
    for record in main.records[1:]:
        child.add(record["type"], **record["payload"])
    child.prompt().answer(usage=(20, 0, 1))
    child.records = [record | {"ordinal": n} for n, record in enumerate(child.records)]

    assert inputs(child) == [20]


def test_archived_and_compressed_copy():
    """Of a thread that is in two files, the fuller version of each turn is used."""
    log = Rollout().prompt().shell("a")
    log.write("logs/sessions")
    archive = Path("logs/archived_sessions/rollout.jsonl.zst")
    archive.parent.mkdir()
    archive.write_bytes(zstd.compress(jsonl(log.answer().records)))

    assert totals(replayed("logs").spans) == (2, 1, 2000, 0, 0, 200)


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 0, 1)])
def test_joined_files(ids, order):
    """Rollouts joined in any order, as cat does, give what the separate files give."""
    main = Rollout(ids=ids).prompt().answer()
    logs = main, main.fork().prompt().answer(usage=(20, 0, 1))
    joined = write("joined.jsonl", [record for index in order for record in logs[index].records])

    assert replayed(joined).spans == replayed(*(log.write() for log in logs)).spans


def test_lost_header():
    """A rollout that lost its first line still gives its turns."""
    log = Rollout().prompt().answer()

    assert totals(replayed(write("tail.jsonl", log.records[1:])).spans)[0] == 1


def test_fork_that_lost_its_headers():
    """Its copied turns are still read with their originals, which win even if they are shorter."""
    main = Rollout().prompt().shell("a").answer()
    write("logs/fork.jsonl", main.fork().prompt().answer().records[2:])
    del main.records[-2]
    main.write()

    assert totals(replayed("logs").spans)[:2] == (2, 1)


def test_header_split_from_its_envelope():
    """A thread whose first line was broken in two is still read with its fork."""
    main = Rollout(ids="none").prompt().answer()
    fork = main.fork().prompt().answer()
    path = main.write()
    path.write_bytes(path.read_bytes().replace(b'"payload": ', b'"payload": \n', 1))

    assert main.id in set(label(codex, path).keys) & set(label(codex, fork.write()).keys)


def agents(spans):
    return [line for line in outline(spans) if "chat" not in line]


def test_subagent_turns_stand_under_the_calls_that_caused_them():
    """A nested subagent hangs from its spawn, and a later turn from the input that woke it."""
    main = Rollout().prompt()
    child = main.spawn("child", agent_role="worker").prompt()
    grandchild = child.spawn("grandchild").prompt().answer()
    child.answer()
    main.answer().now = 100
    main.prompt().tool("send_input", "more", "{}", {"target": child.id}).answer()
    child.now = 102
    for log in (main, child.prompt().answer(), grandchild):
        log.write()

    assert agents(replayed("logs").spans) == [
        "invoke_agent codex shop",
        "  execute_tool spawn_agent",
        "    invoke_agent worker",
        "      execute_tool spawn_agent",
        "        invoke_agent default",
        "invoke_agent codex shop",
        "  execute_tool send_input",
        "    invoke_agent worker",
    ]


def test_input_that_steered_a_turn_claims_no_later_one():
    """A subagent's much later turn does not reopen the task whose input it has dealt with."""
    main = Rollout().prompt()
    child = main.spawn("child").prompt().shell("a").shell("b").answer()
    main.tool("send_input", "steer", "{}", {"target": child.id}).answer()
    before = finished(read(codex, main.write(), child.write())[0])
    child.now = 500

    after = finished(read(codex, main.write(), child.prompt().answer().write())[0])

    assert (len(before), len(after)) == (1, 2)
    assert after | before == after


@pytest.mark.parametrize("activity", [False, True])
def test_subagent_named_by_path(activity):
    """Newer spawns return a path, and give the thread's id in an activity item if at all."""
    main = Rollout().prompt().call("spawn_agent", "a")
    child = Rollout("child", main.now, **spawned_by(main, agent_path="/lead/tests"))
    if activity:
        main.done("SubAgentActivity", id="a", kind="started", agent_thread_id=child.id)
    main.output("a", json.dumps({"task_name": "/lead/tests"})).answer()
    (task,), _ = read(codex, main.write(), child.begin().answer().write())

    assert [node.name for node in nodes([task], "tool_call")[0].children] == ["default"]
    assert task.finished


def test_subagents_that_no_call_started():
    """A reviewer stands under its parent's running turn, and an orphan in a background task."""
    main = Rollout().prompt().shell("a").shell("b").answer()
    review = Rollout("review", 2, source={"subagent": "review"}, parent_thread_id=main.id)
    orphan = Rollout("orphan", 50, **spawned_by(Rollout("gone")))
    tasks, _ = read(
        codex, main.write(), *(log.prompt().answer().write() for log in (review, orphan))
    )

    assert [task.root.attributes["agentic.task.type"] for task in tasks] == ["prompt", "background"]
    assert [task.root.children[-1].name for task in tasks] == ["review", "default"]


def test_task_waits_for_its_subagent():
    """A turn that has ended is not finished while its subagent is missing or at work."""
    main = Rollout().prompt()
    child = main.spawn("child").prompt()
    main.answer()

    assert not read(codex, main.write())[0][0].finished
    assert not read(codex, main.write(), child.write())[0][0].finished
    assert read(codex, main.write(), child.answer().write())[0][0].finished


def test_subagent_waits_for_its_parent():
    """A file that is copied in before its parent's, or ahead of it, is not yet a task alone."""
    main = Rollout().prompt().answer()
    behind = write("behind.jsonl", main.records)
    child = main.prompt().spawn("child").prompt().answer().write()
    main.answer()

    assert [task.finished for task in read(codex, child)[0]] == [False]
    assert [task.finished for task in read(codex, behind, child)[0]] == [True, False]
    assert [task.finished for task in read(codex, main.write(), child)[0]] == [True, True]


def test_subagent_between_turns():
    """Once its parent's log has passed it by, a subagent that no call started is finished."""
    main = Rollout().prompt().answer()
    review = Rollout("review", 50, source={"subagent": "review"}, parent_thread_id=main.id)
    main.now = 100
    tasks, _ = read(codex, main.prompt().answer().write(), review.prompt().answer().write())

    assert [task.finished for task in tasks] == [True, True, True]


def test_records_before_a_header():
    """A piece of a headless file at the top of another is still the same turn."""
    headless = Rollout(ids="none").prompt().shell("a").answer().records[1:]
    other = Rollout("other", 100).prompt().answer().records
    paths = write("a.jsonl", headless), write("b.jsonl", headless[:3] + other)

    assert set(label(codex, paths[0]).keys) & set(label(codex, paths[1]).keys)
    assert len(with_role(replayed(*paths).spans, "model_call")) == 3


def test_deep_chain_of_subagents():
    """Depth beyond the call stack is no problem."""
    logs = [Rollout().prompt()]
    for depth in range(1200):
        logs.append(logs[-1].spawn(f"agent{depth}").prompt())
    records = [record for log in logs for record in log.answer().records]
    (task,), _ = read(codex, write("chain.jsonl", records))

    assert len(nodes([task], "dispatch")) == 1200


def test_threads_that_started_each_other():
    """A cycle of parents is broken, and loses no tokens."""
    one = Rollout("one", ids="v4", **spawned_by(Rollout("two", ids="v4"))).prompt()
    two = one.spawn("two").prompt()
    two.spawn("one")

    assert inputs(one.answer(), two.answer(usage=(20, 0, 1))) == [20, 1000, 1000, 1000]
