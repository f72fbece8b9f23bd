import json
import shutil
from pathlib import Path

import pytest

from tests.sources.agents.logs import events, iso, ms, outcomes
from tests.sources.editors.test_all import ROO, real
from tests.support.otlp import spans_in, totals, with_role
from tests.support.run import cli, replayed


def say(at, kind, text="", asked=False, **more):
    form = "ask" if asked else "say"
    text = text if isinstance(text, str) else json.dumps(text)
    return {"ts": ms(at), "type": form, form: kind, "text": text} | more


def request(at, told="", provider="anthropic", **about):
    used = {"tokensIn": 100, "cacheReads": 60, "cacheWrites": 5, "tokensOut": 10, "request": told}
    model = {"modelId": "claude-sonnet-4-5", "providerId": provider}
    return say(at, "api_req_started", used | about, modelInfo=model)


def save(document, name="ui_messages.json", task="1780300800000"):
    path = Path("logs", task, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def spans_of(*entries):
    save([say(0, "task", "Run the tests"), *entries])
    return replayed("logs", "--settle", "0").spans


def test_subtasks():
    """Each is a dispatch under the call that asked for it, three deep in the real logs."""
    spans = replayed(real(ROO), "--settle", "0").spans

    by_id, runs = {span.id: span for span in spans}, with_role(spans, "dispatch")
    assert [by_id[run.parent].attributes["gen_ai.tool.name"] for run in runs] == ["newTask"] * 4
    assert len({run.trace for run in runs}) == 1


@pytest.mark.parametrize(
    ("about", "uncached"),
    [
        ({}, 100),
        ({"provider": "openai"}, 35),
        ({"provider": "openai-codex"}, 35),
        ({"provider": "litellm"}, 35),
        ({"apiProtocol": "anthropic"}, 35),
        ({"apiProtocol": "anthropic", "tokensIn": 4}, 4),
    ],
)
def test_input_and_cache(about, uncached):
    """The input includes the cache in today's Roo, and in Cline only with some providers."""
    assert totals(spans_of(request(1, **about)))[2:] == (uncached, 5, 60, 10)


def test_change_of_provider():
    """What one provider's input leaves out says nothing of the next one's."""
    assert totals(spans_of(request(1, tokensIn=4), request(2, provider="openai")))[2] == 4 + 35


def test_input_and_cache_in_the_api_history():
    """The provider decides there too."""
    used = {"tokens": {"prompt": 100, "cached": 60, "completion": 10}}
    asked = {"role": "user", "content": [{"type": "text", "text": "<task>\nRun\n</task>"}]}
    answer = {"role": "assistant", "metrics": used, "modelInfo": {"providerId": "xai"}}
    save([asked, answer], "api_conversation_history.json")

    assert totals(replayed("logs", "--settle", "0").spans)[2:] == (40, 0, 60, 10)


@pytest.mark.parametrize("in_history", [False, True])
def test_several_calls_in_a_response(in_history):
    """Each has its own result, whether the panel has the request or only the API history does."""
    results = ["Exit code: 0\nOutput:\n[vite] ready", "Exit code: 2", "The user denied this."]
    told = "".join(f"[execute_command for 'a\nb'] Result:\n{text}\n\n" for text in results)
    if in_history:
        blocks = [{"type": "tool_result", "content": text} for text in results]
        opening = {"role": "user", "content": "<environment_details>"}
        told, sent = "", [opening, {"role": "user", "content": blocks, "ts": ms(9)}]
        save(sent, "api_conversation_history.json")

    spans = spans_of(request(1), *(say(n, "command", "make") for n in (2, 3, 4)), request(9, told))

    assert outcomes(spans, "tool_call") == ["success", "nonzero_exit", "cancelled"]


@pytest.mark.parametrize(
    ("told", "outcome"),
    [
        ("Command failed with exit code 2.\nOutput:\n", "nonzero_exit"),
        ("Command executed.\nOutput:\nExit code: 1", "success"),
        ("The user denied this operation.", "cancelled"),
    ],
)
def test_commands(told, outcome):
    """The next request tells how a command went, also one that needed no approval."""
    told = f"[execute_command for 'make'] Result:\n\n{told}"

    spans = spans_of(request(1), say(2, "command", "make"), request(5, told))

    assert outcomes(spans, "tool_call") == [outcome]


@pytest.mark.parametrize(
    ("entries", "outcome"),
    [
        ([request(1), say(2, "completion_result", "Done")], "success"),
        ([request(1, cancelReason="user_cancelled")], "cancelled"),
        ([request(1), say(2, "api_req_failed", "429", asked=True)], "api_error"),
        (
            [request(1), say(2, "api_req_failed", asked=True), say(4, "completion_result")],
            "success",
        ),
        ([request(1), say(2, "text", "Let me see")], "unknown"),
    ],
)
def test_endings(entries, outcome):
    """A task ends with a completion, an interrupt or a failure that was not tried again."""
    assert outcomes(spans_of(*entries), "task") == [outcome]


def test_further_tokens():
    """Those of subagents and of deleted requests count, and an unknown entry's are reported."""
    used = {"tokensIn": 100, "tokensOut": 10}
    kinds = ("subagent_usage", "deleted_api_reqs", "novel")
    save([say(0, "task"), request(1), *(say(2, kind, used) for kind in kinds)])

    run = replayed("logs", "--settle", "0")

    assert totals(run.spans)[::5] == (3, 30)
    assert "novel has uncounted token usage" in str(run.summary["problems"])


def test_model_from_the_api_history():
    """Newer versions of Roo leave the request out of the panel's entry."""
    details = "<environment_details>\n<model>gpt-5</model>\n</environment_details>"
    blocks = [{"type": "text", "text": text} for text in ("<task>\nRun\n</task>", details)]
    save([{"role": "user", "content": blocks, "ts": ms(1.2)}], "api_conversation_history.json", "t")
    save([say(0, "text", "Run"), say(1, "api_req_started", {"tokensOut": 3})], task="t")

    (call,) = with_role(replayed("logs", "--settle", "0").spans, "model_call")

    assert call.name == "chat gpt-5"


@pytest.mark.parametrize("share", [0, 0.3, 0.7])
@pytest.mark.parametrize("file", [f"{ROO}/d6a6*/ui_messages.json", "cline/*/*/*/*.messages.json"])
def test_half_written(file, share):
    """A file that is met while it is rewritten is no fault, and nothing is lost or sent twice."""
    (original,) = real("").glob(file)
    whole, path = original.read_bytes(), save([], original.name, original.parent.name)
    for data in (whole[: int(len(whole) * share)], whole, whole[: len(whole) // 2]):
        path.write_bytes(data)
        result = cli("replay", "logs", "--out", "out", "--json")
        assert json.loads(result.stdout)["unreadable"] == 0

    assert totals(spans_in("out")) == totals(replayed(original).spans)


def test_cut_off_for_good():
    """Once nobody writes it any more it is reported, and the whole entries count."""
    path = save([say(0, "task"), request(1), request(2), request(3)])
    path.write_bytes(path.read_bytes()[:-30])

    run = replayed("logs", "--settle", "0")

    assert (totals(run.spans)[0], run.summary["unreadable"]) == (2, 1)


def test_subagent_of_a_session():
    """It goes under the call that was running, and a prompt loses its wrapping."""

    def message(at, role, *blocks):
        return {"id": f"m{at}", "role": role, "ts": ms(at), "content": blocks}

    def log(name, agent, *messages):
        about = {"version": 1, "updated_at": "", "agent": agent, "sessionId": "s1"}
        save(about | {"messages": messages}, f"{name}.messages.json", "s1")

    typed = {"type": "text", "text": '<user_input mode="act">Look around</user_input>'}
    asked = {"type": "tool_use", "id": "t1", "name": "spawn_agent", "input": {}}
    told = {"type": "tool_result", "tool_use_id": "t1", "content": [{"success": False}]}
    log(
        "s1",
        "lead",
        message(0, "user", typed),
        message(1, "assistant", asked),
        message(5, "user", told),
    )
    log("a1", "subagent", message(2, "user", typed), message(4, "assistant"))

    spans = replayed("logs", "--settle", "0", "--content", "full").spans

    (task,), (tool,), (run,) = (
        with_role(spans, role) for role in ("task", "tool_call", "dispatch")
    )
    assert (run.parent, tool.attributes["agentic.outcome"]) == (tool.id, "failed")
    assert task.attributes["input.value"] == "Look around"


def told(role, text, at=None, **more):
    return {"role": role, "content": text} | ({"id": f"m{at}", "ts": ms(at)} if at else {}) | more


def session(*messages, id="1780300800000"):
    log = {"version": 1, "updated_at": "", "agent": "lead", "sessionId": id, "messages": messages}
    save(log, f"{id}.messages.json", f"sessions/{id}")
    return replayed("logs", "--settle", "0", "--strict").spans


@pytest.mark.parametrize("warning", [[], [told("user", "Warning: this is a legacy conversation")]])
def test_task_resumed_as_a_session(warning):
    """The session opens with a copy of the task and its totals, and only the rest is new."""
    save([say(0, "task", "Run"), request(1), say(2, "completion_result")])
    copy = [told("user", "Run"), told("assistant", "Done", metrics={"outputTokens": 10}), *warning]

    spans = session(
        *copy, told("user", "More"), told("assistant", "", 900, metrics={"outputTokens": 7})
    )

    assert totals(spans)[::5] == (2, 17)
    assert max(span.end - span.start for span in spans) < 3e9


def test_messages_that_cline_writes():
    """A hook's output and a reminder are no prompts, and the notice of an error is no call."""
    spans = session(
        told("user", "Run", 1),
        told("user", "<hook_context>Fine</hook_context>", 2),
        told("assistant", "Let me see", 3, metrics={"outputTokens": 7}),
        told("user", "Go on", 4, metadata={"kind": "recovery_notice"}),
        told("assistant", "Overloaded", 5, metadata={"displayRole": "error"}),
    )

    assert (totals(spans)[0], outcomes(spans, "task")) == (1, ["api_error"])


def test_run_that_ends_with_a_tool():
    """A run with no person at hand submits its answer, and no response follows."""
    asked = {"type": "tool_use", "id": "t1", "name": "submit_and_exit", "input": {"summary": "Ok"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "Submitted"}

    spans = session(
        told("user", "Run", 1), told("assistant", [asked], 2), told("user", [result], 3)
    )

    assert outcomes(spans, "task") == outcomes(spans, "tool_call") == ["success"]


def test_teammate_that_is_given_a_second_task():
    """Its next file opens with a copy of the first, which counts once."""
    first = [told("user", "Look", 2), told("assistant", "Seen", 3, metrics={"outputTokens": 7})]
    more = [told("user", "Again", 5), told("assistant", "Seen", 6, metrics={"outputTokens": 2})]
    for name, messages in (("a__1", first), ("a__2", first + more)):
        log = {"version": 1, "updated_at": "", "agent": "teammate", "sessionId": "s1"}
        save(log | {"messages": messages}, f"{name}.messages.json", "sessions/s1")
    asked = [{"type": "tool_use", "id": "t1", "name": "team_run_task"}]

    spans = session(told("user", "Run", 1), told("assistant", asked, 1.5), id="s1")

    assert (totals(spans)[::5], len(with_role(spans, "dispatch"))) == ((3, 9), 2)


def test_folder_from_the_editors_settings(home):
    """Roo's tasks are found where its setting moves them, in a file that has comments."""
    shutil.copytree(real(ROO), home / "kept/tasks", copy_function=shutil.copyfile)
    (user := home / ".config/Kiro/User").mkdir(parents=True)
    moved = json.dumps(str(home / "kept"))
    (user / "settings.json").write_text(
        f'{{ // Mine\n  "roo-cline.customStoragePath": {moved},\n}}'
    )

    assert totals(replayed("--settle", "0").spans)[0] == 57


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("cut", [2, 3])
@pytest.mark.parametrize("first", [0, 1])
def test_restored_checkpoint(home, first, cut, named):
    """The deleted requests count once, whether or not they were read before their sum was."""
    whole = [say(0, "task"), request(1), say(2, "completion_result")]
    whole += [say(3, "user_feedback"), request(4), request(5), say(6, "completion_result")]
    restored = [*whole[:cut], say(7, "deleted_api_reqs", {"tokensIn": 200, "tokensOut": 20})]
    later = [*restored, say(8, "user_feedback"), request(9), say(10, "completion_result")]
    path = home / ".cline/data/tasks/1780300800000/ui_messages.json"
    path.parent.mkdir(parents=True)

    for entries in [whole, restored, later][first:]:
        path.write_text(json.dumps(entries))
        cli("replay", *[path][:named], "--out", "out", "--settle", "0")

    assert totals(spans_in("out"))[-1] == 40
    if not named:
        assert totals(replayed("--settle", "0", "--resend").spans)[-1] == 40


def deleted(at, requests, kind="deleted_api_reqs"):
    used = {"tokensIn": 100, "cacheReads": 60, "cacheWrites": 5, "tokensOut": 10}
    return say(at, kind, {name: count * requests for name, count in used.items()})


@pytest.mark.parametrize("named", [True, False], ids=["named", "in the history"])
@pytest.mark.parametrize("read", ["4", "04", "14", "24", "34", "034", "134", "01234"])
@pytest.mark.parametrize("cut", [2, 3], ids=["further back", "to the same checkpoint"])
def test_two_restores(home, cut, read, named):
    """Each of five requests counts once, whichever states of the file were read."""
    kept = [say(0, "task"), request(1), say(2, "completion_result")]
    more = [say(3, "user_feedback"), request(4), say(5, "completion_result")]
    restored = [*kept, deleted(9, 2)]
    states = [kept, [*kept, *more], restored]
    states.append([*restored, say(10, "user_feedback"), request(11), say(12, "completion_result")])
    states.append([*kept[:cut], deleted(20, 4)])
    path = home / ".cline/data/tasks/1780300800000/ui_messages.json"
    path.parent.mkdir(parents=True)

    for state in read:
        path.write_text(json.dumps(states[int(state)]))
        cli("replay", *[path][:named], "--out", "out", "--settle", "0")

    assert totals(spans_in("out"))[2:] == (500, 25, 300, 50)
    if not named:
        assert json.loads(cli("query", "--json").stdout)["summary"]["tokens"] == 875


@pytest.mark.parametrize("subtask", [False, True])
def test_roos_sums_leave_out_earlier_ones(home, subtask):
    """So a sum that was read before a second restore deleted it still counts, in a subtask too."""
    tasks = home / ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline/tasks"
    kept = [say(2, "text", "Look"), request(3), say(4, "text")]
    asked = say(1, "tool", {"tool": "newTask", "content": "Look"}, asked=True)
    files = [("a", [say(0, "text", "Plan"), asked])][:subtask]
    files += [("b", [*kept, request(5)]), ("b", [*kept, deleted(9, 2, "api_req_deleted")])]
    files += [("b", [*kept, deleted(20, 3, "api_req_deleted")])]

    for name, entries in files:
        (tasks / name).mkdir(parents=True, exist_ok=True)
        (tasks / name / "ui_messages.json").write_text(json.dumps(entries))
        answer = cli("query", "--json").stdout

    assert json.loads(answer)["summary"]["tokens"] == 6 * 175


def restore(home, *entries):
    path = home / ".cline/data/tasks/1780300800000/ui_messages.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([say(0, "task"), *entries]))
    return path


def tokens():
    return json.loads(cli("query", "--json").stdout)["summary"]["tokens"]


IN_SHOP = "<environment_details>\n# Current Working Directory (/w/shop) Files\n"
KEPT = [request(1, IN_SHOP), say(2, "completion_result")]
UNDONE = [say(3, "user_feedback"), request(4, IN_SHOP), say(5, "completion_result")]


@pytest.mark.parametrize("restored_first", [False, True])
def test_sum_of_forgotten_requests(home, restored_first):
    """It does not bring their tokens back."""
    restore(home, *KEPT, *UNDONE)
    tokens()
    if restored_first:
        restore(home, *KEPT, deleted(9, 1))
        tokens()

    cli("history", "forget", "--since", iso(3), "--until", iso(6))
    restore(home, *KEPT, deleted(9, 1))

    assert tokens() == 175


@pytest.mark.parametrize(("more", "calls"), [([], 1), (["!unknown"], 2)])
def test_sum_of_excluded_requests(home, more, calls):
    """It does not say where they went, so it stays in until the user lets it go."""
    Path("otel-bridge.toml").write_text(f"exclude = {json.dumps(['secret', *more])}")
    read = say(4.5, "tool", {"tool": "readFile", "path": "/w/secret/plan.txt"})

    for entries in [*UNDONE[:2], read, UNDONE[2]], [deleted(9, 1)]:
        run = cli("replay", restore(home, *KEPT, *entries), "--out", "out", "--settle", "0")

    assert totals(spans_in("out"))[0] == calls
    assert ('"!unknown" in exclude' in run.stdout + run.stderr) == (not more)


def test_restore_to_the_very_start(home):
    """The sum is of the project that only a later request names."""
    restore(home, deleted(0.5, 1), *KEPT)

    roots = with_role(replayed("--settle", "0").spans, "task")

    assert [root.attributes.get("agentic.project") for root in roots] == ["shop"] * 2


def test_sum_of_requests_that_were_sent(home):
    """It is counted as skipped."""
    for entries in UNDONE, [deleted(9, 1)]:
        run = cli("replay", restore(home, *KEPT, *entries), "--out", "out", "--settle=0", "--json")

    assert json.loads(run.stdout)["skipped"]["sums of deleted requests that were sent before"] == 1


def sent(at, *results):
    blocks = [{"type": "tool_result", "content": text} for text in results]
    opening = {"role": "user", "content": "<environment_details>"}
    messages = [opening, {"role": "user", "content": blocks, "ts": ms(at)}]
    save(messages, "api_conversation_history.json")


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ('{"status":"denied","feedback":"Not that file"}', "cancelled"),
        ('{"status":"error","type":"access_denied"}', "tool_error"),
        ('{"status":"approved","feedback":"Go on"}', "success"),
        ("Unable to apply diff to file: /w/a.py", "tool_error"),
        ("Command executed in '/w'. Process terminated by signal SIGKILL\nOutput:\n", "tool_error"),
        ("Command executed in '/w'.\nOutput:\nProcess terminated by signal SIGKILL", "success"),
        ("Working directory '/w/b' does not exist.", "tool_error"),
    ],
)
def test_results_that_the_panel_does_not_show(result, outcome):
    """Only the model is told of these."""
    sent(5, result)

    spans = spans_of(request(1), say(2, "command", "make", asked=True), request(5))

    assert outcomes(spans, "tool_call") == [outcome]


@pytest.mark.parametrize(
    ("answer", "outcome"), [("Found", "success"), ("Error:\nNo", "tool_error")]
)
def test_server_and_command_in_one_response(answer, outcome):
    """The server's answer is in the panel, and the command still gets its own result."""
    sent(9, f"{answer}\nOutput:", "Exit code: 2")
    asked = say(2, "use_mcp_server", {"serverName": "docs", "toolName": "find"}, asked=True)
    calls = [asked, say(3, "mcp_server_response", answer), say(4, "command", "make", asked=True)]

    assert outcomes(spans_of(request(1), *calls, request(9)), "tool_call") == [
        outcome,
        "nonzero_exit",
    ]


@pytest.mark.parametrize(
    "edit",
    [
        {"tool": "newFileCreated", "content": "a\nb\n"},
        {
            "tool": "newFileCreated",
            "content": "====\n--- /dev/null\n+++ a\n@@ -0,0 +1,2 @@\n+a\n+b",
        },
        {"tool": "editedExistingFile", "diff": "@@ -1,2 +1,3 @@\n a\n-b\n+c\n+++d"},
        {
            "tool": "editedExistingFile",
            "content": "------- SEARCH\na\n=======\nb\nc\n+++++++ REPLACE",
        },
        {
            "tool": "appliedDiff",
            "diff": "<<<<<<< SEARCH\n---\na\n=======\nb\n>>>>>>> REPLACE\n" * 2,
        },
    ],
)
def test_lines_added(edit):
    """They are the same whether the panel shows the text, a diff or blocks to replace."""
    (call,) = with_role(spans_of(request(1), say(2, "tool", edit), request(5)), "tool_call")

    assert call.attributes["agentic.tool.lines_added"] == 2


def test_several_files_read_at_once():
    """A sensitive one among them is seen."""
    read = {"tool": "readFile", "batchFiles": [{"path": "a.py"}, {"path": ".env"}]}

    (call,) = with_role(spans_of(request(1), say(2, "tool", read), request(5)), "tool_call")

    assert "agentic.tool.sensitive_file" in call.attributes


@pytest.mark.parametrize(
    ("about", "text", "retries"),
    [
        ({}, "429 Too many requests", 1),
        ({"cancelReason": "streaming_failed"}, "Terminated", 1),
        ({}, "Rate limiting for 1 seconds...", 0),
    ],
)
def test_retry_without_asking(about, text, retries):
    """It counts once, and the pause that a person has set between requests is none."""
    spans = spans_of(request(1, **about), say(2, "api_req_retry_delayed", text), request(5))

    assert events(spans).count("agentic.api_retry") == retries


@pytest.mark.parametrize(
    "given",
    [
        {"commands": ["ls", {"command": "git", "args": ["push", "a; pytest"]}]},
        {"commands": {"command": "git", "args": ["push"]}},
        {"commands": "git push"},
        {"command": "git push"},
        {"cmd": "git push"},
        ["git push"],
    ],
)
def test_commands_of_a_session(given):
    """Each form that Cline takes is read, and what a command prints is not its exit code."""
    asked = {"type": "tool_use", "id": "t1", "name": "run_commands", "input": given}
    printed = [{"result": "The hook ended with exit code 1", "success": True}]
    result = {"type": "tool_result", "tool_use_id": "t1", "content": printed}

    spans = session(
        told("user", "Run", 1), told("assistant", [asked], 2), told("user", [result], 3)
    )

    assert with_role(spans, "tool_call")[0].attributes["agentic.tool.command"] == "git push"
    assert outcomes(spans, "tool_call") == ["success"]


def test_session_that_names_no_agent():
    """Earlier versions write only the messages, and the file's name is the session's id."""
    answer = told("assistant", "Done", 2) | {"metrics": {"inputTokens": 100, "outputTokens": 10}}
    log = {"version": 1, "updated_at": "2026-06-01", "messages": [told("user", "Run", 1), answer]}
    save(log, "s1.messages.json", "s1")

    spans = replayed("logs").spans

    assert totals(spans) == (1, 0, 100, 0, 0, 10)
    assert spans[0].attributes["gen_ai.conversation.id"] == "s1"


@pytest.mark.parametrize("kind", ["plan_mode_response", "plan_completion_result"])
def test_other_names_of_a_plan(kind):
    """Under each, a plan ends its task."""
    assert outcomes(spans_of(request(1), say(2, kind, "Do this")), "task") == ["success"]


def test_panel_that_opens_with_a_request():
    """That is no prompt, and its tokens count."""
    save([request(0), say(1, "completion_result")])

    assert totals(replayed("logs", "--settle", "0").spans) == (1, 1, 100, 5, 60, 10)
