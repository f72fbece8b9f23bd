"""The output of `codex exec --json`."""

import json
from pathlib import Path

import pytest

from otel_bridge.sources import codex
from tests.sources.reading import jsonl, nodes, read, write
from tests.sources.rollouts import START, Rollout, tokens, uuid
from tests.support.data import corpus
from tests.support.otlp import outline, spans_in, totals, with_role
from tests.support.run import cli, replayed

THREAD = Rollout().id


def item(number, type, step="completed", **fields):
    return {"type": f"item.{step}", "item": {"id": f"item_{number}", "type": type, **fields}}


def command(number, code=0, status="completed", text="make"):
    fields = {"command": text, "aggregated_output": text, "exit_code": code, "status": status}
    return item(number, "command_execution", **fields)


def stream(*lines, total=(1000, 0, 100), thread=THREAD):
    end = [{"type": "turn.completed", "usage": tokens(*total)}] if total else []
    return [{"type": "thread.started", "thread_id": thread}, {"type": "turn.started"}, *lines, *end]


def busy_run(text="plain words"):
    """A run that uses most of the format. `text` is all its content."""
    child = uuid("child")

    def todo(step, done):
        return item(
            1, "todo_list", step, items=[{"text": text, "completed": n < done} for n in (0, 1)]
        )

    def collab(number, tool, status):
        states = {child: {"status": status, "message": text}}
        fields = {"receiver_thread_ids": [child], "agents_states": states, "prompt": text}
        return item(number, "collab_tool_call", tool=tool, status="completed", **fields)

    return stream(
        item(0, "reasoning", text=text),
        todo("started", 0),
        item(2, "command_execution", "started", command=text, status="in_progress"),
        command(2, 1, text=text),
        {"type": "error", "message": f"Reconnecting... 1/5 ({text})"},
        item(3, "file_change", changes=[{"path": text, "kind": "add"}], status="completed"),
        todo("updated", 1),
        item(
            4, "mcp_tool_call", server="docs", tool="find", error={"message": text}, status="failed"
        ),
        item(5, "web_search", query=text),
        todo("completed", 2),
        collab(6, "spawn_agent", "pending_init"),
        collab(7, "wait", "errored"),
        item(8, "agent_message", text=text),
    )


def test_corpus_totals():
    """Real streams give the tools and tokens that were counted independently."""
    spans = replayed(corpus("headless/codex")).spans

    assert totals(spans)[1:] == (5, 6450, 13_536, 81_290, 1123)
    outcomes = sorted(task.attributes["agentic.outcome"] for task in with_role(spans, "task"))
    assert outcomes == ["failed"] * 2 + ["success"] * 6


def test_tree():
    """Items become tools, stages and subagents, and a non-zero exit fails whatever its status."""
    spans = replayed("-", stdin=jsonl(busy_run())).spans

    assert outline(spans) == [
        "invoke_agent codex",
        "  stage todo-1",
        "    execute_tool exec_command ERROR",
        "    execute_tool apply_patch",
        "  stage todo-2",
        "    execute_tool mcp__docs__find ERROR",
        "    execute_tool web_search",
        "  execute_tool spawn_agent",
        "    invoke_agent default ERROR",
        "  execute_tool wait",
        "  chat unknown",
    ]
    assert [event.name for event in with_role(spans, "task")[0].events] == [
        "agentic.api_retry",
        "agentic.finding",
    ]


def test_guesses_are_marked():
    """A run is dated by its thread's id, and its times and its usage say what they are."""
    spans = replayed(write("exec.jsonl", stream(command(0)))).spans

    assert min(span.start for span in spans) == START.timestamp() * 10**9
    assert all(span.attributes["otel_bridge.time.estimated"] for span in spans)
    assert with_role(spans, "model_call")[0].attributes["otel_bridge.usage.whole_run"]


def test_run_that_was_killed():
    """With no end, a run is unfinished, has no usage, and claims no outcome."""
    started = item(0, "command_execution", "started", command="make")

    (task,), _ = read(codex, write("exec.jsonl", stream(started, total=None)))

    assert not task.finished
    assert [(node.outcome, node.incomplete) for node in task.root.walk()] == [("unknown", True)] * 2


def test_declined_command():
    """A command that was not allowed to run has not failed."""
    tasks, _ = read(codex, write("exec.jsonl", stream(command(0, None, "declined"))))

    assert [tool.outcome for tool in nodes(tasks, "tool_call")] == ["cancelled"]


@pytest.mark.parametrize("second", ["make", "ls"])
def test_resumed_run(second):
    """Each run has what the thread's total rose by, and a copy or a part of one adds nothing."""
    first, resumed = stream(command(0)), stream(command(0, text=second), total=(2500, 0, 130))
    files = resumed, first, first[:-1], resumed

    tasks, _ = read(codex, *(write(f"{n}.jsonl", lines) for n, lines in enumerate(files)))

    assert sorted(task.root.attributes["agentic.tokens.input"] for task in tasks) == [1000, 1500]
    assert len(nodes(tasks, "tool_call")) == 2


def test_resumed_run_through_a_pipe():
    """Runs of one thread that are piped one by one add up to the thread's total."""
    for lines in stream(command(0)), stream(command(0, text="ls"), total=(2500, 0, 130)):
        cli("replay", "-", "--out", "out", stdin=jsonl(lines))

    assert totals(spans_in("out"))[1:] == (2, 2500, 0, 0, 130)


@pytest.mark.parametrize("named", [True, False], ids=["named", "in the history"])
@pytest.mark.parametrize(
    "replays", ["2 12 123", "3 1 123", "1 2 123", "12 3", "12 3 123", "123 23", "13 123", "2 1 3"]
)
def test_resumed_runs_in_any_order(replays, named, home):
    """Whichever of a thread's three runs each replay sees, the destination gets its total."""
    sums = {"1": (1000, 0, 100), "2": (2500, 0, 130), "3": (4500, 0, 200)}
    folder = home / ".codex/sessions"
    folder.mkdir(parents=True)

    for seen in replays.split():
        for run, total in sums.items():
            (folder / f"{run}.jsonl").unlink(missing_ok=True)
            if run in seen:
                (folder / f"{run}.jsonl").write_bytes(jsonl(stream(command(int(run)), total=total)))
        cli("replay", *[folder][:named], "--out", "out", "--settle", "0")

    assert totals(spans_in("out"))[1:] == (3, 4500, 0, 0, 200)
    if not named:
        assert json.loads(cli("query", "--json").stdout)["summary"]["tokens"] == 4700


def _both_logs():
    rollout = Rollout().prompt().shell("a").answer()
    return rollout.write(), write("exec.jsonl", stream(command(0), total=rollout.total))


def test_stream_beside_its_rollout():
    """The stream adds nothing and changes nothing."""
    rollout, piped = _both_logs()

    assert replayed(rollout, piped).spans == replayed(rollout).spans != []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_stream_and_rollout_in_separate_runs(order):
    """A destination keeps the account of a run that it got first."""
    paths = _both_logs()

    for index in order:
        cli("replay", paths[index], "--out", "out")

    assert spans_in("out") == replayed(paths[order[0]]).spans != []


@pytest.mark.parametrize("per", ["task", "session"])
@pytest.mark.parametrize("written", [{0}, {1}, {0, 1}])
def test_stream_and_rollout_when_one_is_read_back(written, per):
    """The run counts once, whichever account of it has gone through OTLP files."""
    paths = [*_both_logs()]
    expected = cli("query", paths[0], "--json").stdout

    for index in written:
        cli("replay", paths[index], "--out", f"out{index}", "--trace-per", per, "--settle", "0")
        paths[index] = f"out{index}"

    answer = cli("query", *paths, "--json").stdout
    assert json.loads(answer)["summary"] == json.loads(expected)["summary"]


def test_stream_whose_spans_are_in_two_files():
    """Those that lie apart from their root give way with it."""
    rollout, piped = _both_logs()
    cli("replay", piped, "--out", "out")
    (request,) = map(json.loads, next(Path("out").rglob("*.jsonl")).read_text().splitlines())
    scope = request["resourceSpans"][0]["scopeSpans"][0]
    for number, span in enumerate(scope["spans"]):
        scope["spans"] = [span]
        write(f"apart/{number}.jsonl", [request])

    answers = (cli("query", rollout, *more, "--json").stdout for more in ([], ["apart"]))

    alone, beside = (json.loads(answer)["summary"] for answer in answers)
    assert beside == alone


def test_marks_of_totals_are_not_taken_from_otlp():
    """Only the history holds them, so whatever a file has under their names is passed over."""
    cli("replay", write("run.jsonl", stream()), "--out", "out", "--settle", 0)
    (path,) = Path("out").glob("traces*")
    request = json.loads(path.read_text())
    odd = {"arrayValue": {"values": [{"stringValue": "x"}]}}
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span["attributes"].append({"key": "otel_bridge.usage.running_total", "value": odd})

    asked = cli("query", write("odd.jsonl", [request]), "--json")

    assert (asked.exit_code, json.loads(asked.stdout)["summary"]["input_tokens"]) == (0, 1000)
