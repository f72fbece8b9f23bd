"""An agent's export, read without its log."""

import gzip
import json

import pytest

from otel_bridge.sources.native import reading
from tests.native.sessions import Qwen
from tests.native.support import EMAIL, SECRET, Export, Interactive, capture, save
from tests.support.otlp import outline, totals, with_role
from tests.support.run import cli, replayed

TREE = [
    "invoke_agent claude-code",
    "  chat claude-haiku-4-5",
    "  chat claude-sonnet-4-6",
    "  execute_tool Bash",
    "  chat claude-sonnet-4-6",
    "invoke_agent claude-code",
    "  chat claude-sonnet-4-6",
    "  execute_tool Agent",
    "    invoke_agent Explore",
    "      chat claude-sonnet-4-6",
    "      execute_tool Read",
    "      chat claude-sonnet-4-6",
    "  chat claude-sonnet-4-6",
    "  execute_tool Edit",
]


def tree(spans):
    """Without the stages, which are inferred from the calls."""
    stages = {span.id: span.parent for span in with_role(spans, "stage")}
    for span in spans:
        span.parent = stages.get(span.parent, span.parent)
    return outline([span for span in spans if span.id not in stages])


@pytest.mark.parametrize("signals", ["Logs", "Spans", "Logs Spans"])
def test_interactive_session(signals):
    """Events, spans or both give a task for each prompt, its subagent, and the person's wait."""
    export = Interactive(spans=True).export
    export.records = [record for record in export.records if record[0] in signals]

    spans = replayed(export.save("export.jsonl")).spans

    events = "Logs" in signals
    expected = TREE if events else [line.replace("Explore", "subagent") for line in TREE]
    assert tree(spans) == [line for line in expected if events or "haiku" not in line]
    assert totals(spans) == (Interactive.ALL if events else Interactive.LOGGED)
    assert [t.attributes["agentic.time.person_ms"] for t in with_role(spans, "task")] == [2e4, 2e3]


def test_rotated_archive_of_many_people(tmp_path):
    """Records that are mixed, repeated and cut into files anywhere give the same spans."""
    people = [Interactive(f"s{n}", spans=True, **{"user.name": f"dev{n}"}) for n in range(3)]
    mixed = [r for group in zip(*(p.export.requests() for p in people), strict=True) for r in group]
    for number, at in enumerate(range(0, len(mixed), 7)):
        save(tmp_path / f"rotated/logs-{99 - number}.jsonl", mixed[at : at + 9])
    first = tmp_path / "rotated/logs-99.jsonl"
    first.with_suffix(".gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()

    whole, rotated = replayed(save("whole.jsonl", mixed)), replayed(tmp_path / "rotated")

    assert rotated.golden() == whole.golden()
    assert totals(rotated.spans) == tuple(3 * count for count in Interactive.ALL)
    named = {(s.attributes["session.id"], s.resource["user.name"]) for s in rotated.spans}
    assert named == {(f"s{n}", f"dev{n}") for n in range(3)}


def test_codex_warm_up_and_internal_spans():
    """A real capture gives four spans, and its warm-up is an event that costs nothing."""
    spans = replayed(capture("codex/logs-traces-0.145.0.jsonl")).spans

    assert (len(tree(spans)), totals(spans)) == (4, (2, 1, 14062, 0, 15104, 53))
    (event,) = with_role(spans, "task")[0].events
    assert (event.name, event.attributes) == (
        "agentic.warmup",
        {"agentic.warmup.input_tokens": 10777},
    )


def test_real_permission_wait():
    """The real spans and event of one permission prompt give its 6,466 ms."""
    folder = capture("claude-code/permission-2.1.210")
    spans = [json.loads(path.read_text()) for path in folder.glob("*.span.json")]
    event = json.loads((folder / "tool_decision.log.json").read_text())
    requests = [
        {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]},
        {"resourceLogs": [{"scopeLogs": [{"logRecords": [event]}]}]},
    ]

    task, *_, tool = replayed(save("export.jsonl", requests)).spans

    assert round(task.attributes["agentic.time.person_ms"]) == 6466
    assert (tool.name, tool.attributes["agentic.permission.decided_by"]) == (
        "execute_tool Bash",
        "person",
    )


@pytest.mark.parametrize(
    ("agent", "announced"),
    [
        ("x1y2z3", True),
        ("g1########0-investigator-x1y2z3", True),
        ("g1#investigator-x1y2z3", False),
    ],
    ids=["Gemini CLI", "older Gemini CLI", "Qwen Code"],
)
def test_gemini_subagent_router_and_retry(agent, announced):
    """A router's call is marked, a subagent stands under its tool, and a retry is timed."""
    export = Export("gemini-cli", "gemini_cli.", **{"session.id": "g1", "model": "gemini-2.5-pro"})
    main, used = {"prompt_id": "g1########0"}, {"input_token_count": 90, "output_token_count": 9}
    export.event("user_prompt", 0, **main)
    export.event("api_response", 1, duration_ms=900, role="utility_router", **main, **used)
    export.event("api_error", 2, duration_ms=1000, status_code=429, role="main", **main)
    export.event("api_response", 6, duration_ms=1000, role="main", **main, **used)
    if announced:
        export.event("agent.start", 6.5, agent_id=agent, agent_name="investigator")
    inner = {"prompt_id": f"{agent}#0"}
    export.event("api_response", 8, duration_ms=1000, role="subagent", **inner, **used)
    export.event("tool_call", 9, duration_ms=500, function_name="glob", **inner)
    export.event("tool_call", 10, duration_ms=4000, function_name="invoke_agent", **main)
    export.event("api_response", 11, duration_ms=1000, role="main", **main, **used)

    spans = replayed(export.save("export.jsonl")).spans

    assert tree(spans)[2:8] == [
        "  chat gemini-2.5-pro ERROR",
        "  chat gemini-2.5-pro",
        "  execute_tool invoke_agent",
        "    invoke_agent investigator",
        "      chat gemini-2.5-pro",
        "      execute_tool glob",
    ]
    assert with_role(spans, "model_call")[0].attributes["agentic.call.purpose"] == "router"
    root = with_role(spans, "task")[0].attributes
    assert (root["agentic.time.retry_ms"], root["agentic.outcome"]) == (4000, "success")


def test_work_before_the_first_prompt():
    """Calls whose prompt was not exported are a task, and do not stretch a later one."""
    export = Export("claude-code", "claude_code.", **{"session.id": "s1"})
    export.event("tool_decision", 4, tool_use_id="toolu_1", decision="reject")
    export.event("api_request", 5, request_id="req_1", output_tokens=5, duration_ms=3000)
    export.event("user_prompt", 3600).event("api_request", 3602, request_id="req_2")

    tasks = with_role(replayed(export.save("export.jsonl")).spans, "task")

    assert [(task.end - task.start) // 10**9 for task in tasks] == [3, 2]


def test_copilot_subagent():
    """An agent's span under a tool's is a dispatch, and no total of theirs is added."""
    export = Export("github-copilot", "", **{"gen_ai.conversation.id": "c1"})
    used = {"gen_ai__usage__input_tokens": 100, "gen_ai__usage__output_tokens": 10}
    used["gen_ai__request__model"] = "gpt-5.5"
    export.span("chat gpt-5.5", 3, 4, 5, 4, **used)
    export.span("invoke_agent explore", 2, 5, 4, 3, gen_ai__agent__name="explore", **used)
    export.span("execute_tool task", 2, 5, 3, 1, gen_ai__tool__name="task")
    export.span("chat gpt-5.5", 0, 6, 2, 1, **used).span("invoke_agent", 0, 7, 1, **used)

    spans = replayed(export.save("export.jsonl")).spans

    assert tree(spans)[2:] == [
        "  execute_tool task",
        "    invoke_agent explore",
        "      chat gpt-5.5",
    ]
    assert totals(spans) == (2, 1, 200, 0, 0, 20)
    assert with_role(spans, "task")[0].attributes["agentic.time.model_ms"] == 3000


def test_copilot_span_events():
    """Only they tell of a compaction, of a failure's status, and that the person stopped it."""
    export = Export("github-copilot", "", **{"gen_ai.conversation.id": "c1"})
    refused = "exception", 1, {"github.copilot.error_status_code": 429}
    compacted = "github.copilot.session.compaction_complete", 2, {"github.copilot.pre_tokens": 900}
    export.span("invoke_agent", 0, 7, 1, events=[compacted])
    export.span("chat", 0, 1, 2, 1, [refused], error__type="query")
    export.span("chat", 3, 6, 3, 1, [("github.copilot.session.abort", 6, {})], error__type="abort")

    run = replayed(export.save("export.jsonl"))

    (task,), calls = with_role(run.spans, "task"), with_role(run.spans, "model_call")
    outcomes = [span.attributes["agentic.outcome"] for span in (task, *calls)]
    assert outcomes == ["cancelled", "failed", "cancelled"]
    assert calls[0].attributes["http.response.status_code"] == 429
    assert "agentic.compaction.pre_tokens" in run.text


def test_copilot_subagent_in_the_background():
    """One that begins with its tool call and outlives it is no task of its own."""
    export = Export("github-copilot", "", **{"gen_ai.conversation.id": "c1"})
    export.span("invoke_agent", 0, 7, 1).span("execute_tool task", 2, 3, 2, 1)
    export.span("invoke_agent explore", 2, 50, 3, 2).span("chat", 2, 50, 4, 3)

    spans = replayed(export.save("export.jsonl")).spans

    assert (len(with_role(spans, "task")), len(with_role(spans, "dispatch"))) == (1, 1)


def test_stopping_and_declining_are_no_failures():
    """Qwen Code exports a request that the person stopped as an error."""
    spans = replayed(Qwen().export.save("export.jsonl")).spans

    outcomes = [task.attributes["agentic.outcome"] for task in with_role(spans, "task")]
    assert outcomes == ["success", "cancelled", "cancelled", "failed"]


def test_content_and_user():
    """Text leaves only at --content full, an address never, and --user names the sender."""
    export = Interactive(spans=True).export.save("export.jsonl")

    usual, full = replayed(export), replayed(export, "--content", "full", "--user", "kim")
    asked = cli("query", export, "--by", "user").stdout

    assert SECRET not in usual.text and SECRET in full.text
    assert EMAIL not in usual.text + full.text + asked and "person-" in asked
    assert {span.resource.get("user.name") for span in usual.spans} == {None}
    assert {span.resource["user.name"] for span in full.spans} == {"kim"}


@pytest.mark.parametrize(("own", "named"), [([], "person-e9c5c9e0"), (["--own"], "kim")])
def test_address_stays_out_of_the_history(own, named):
    """Not even an export that was added with all its text has it as the name of a person."""
    export = Interactive().export.save("export.jsonl")
    cli("history", "add", export, "--content", "full", *own)

    sent = replayed("--include-imported", "--user", "kim")

    assert {span.resource["user.name"] for span in sent.spans} == {named}
    assert EMAIL not in cli("query", "--by", "user").stdout
    assert EMAIL in cli("query", export, "--by", "user", "--content", "full").stdout


def test_bad_record():
    """A record with a bad count is named with its line, and the others are read."""
    export = Interactive().export.event("api_request", 200, output_tokens="many")
    path = export.save("export.jsonl")

    result = cli("replay", path, "--out", "out", "--strict")

    assert result.exit_code == 1
    assert f"export.jsonl:{len(export.records)}: " in result.stderr
    assert "output_tokens is not a count" in result.stderr
    assert totals(replayed(path).spans) == Interactive.ALL


@pytest.mark.parametrize("command", ["report", "query", "replay --out out", "history add"])
@pytest.mark.parametrize(
    ("service", "said"),
    [("checkout", "'checkout'"), ("codex_exec", "no calls"), ("gemini-cli", "no calls")],
)
def test_no_work(command, service, said):
    """Another program's file, or only an agent's inner spans, is named and fails each time."""
    path = Export(service, "").span("GET /cart", 0, 1, 1, file="codex.js").save("spans.jsonl")

    first, second = cli(*command.split(), path), cli(*command.split(), path)

    assert (first.exit_code, second.exit_code) == (1, 1)
    assert said in " ".join(first.output.split())


@pytest.mark.parametrize(("folder", "said"), [("archive", True), ("state/received", False)])
def test_prompt_with_no_calls_yet(folder, said):
    """It is no other program's, and in the receiver's folder it is nothing to remark on."""
    export = Export("claude-code", "claude_code.", **{"session.id": "s1"}).event("user_prompt", 0)

    output = " ".join(cli("query", export.save(f"{folder}/s1.jsonl")).output.split())

    assert ("another program" in output, "export with no calls" in output) == (False, said)


@pytest.mark.parametrize("command", ["query", "replay --out out", "history add"])
def test_other_program_beside_work(logs, command):
    """It is named, and fails no run, also none that finds nothing new."""
    Export("checkout", "").span("GET /cart", 0, 1, 1).save(logs / "shop.jsonl")
    Interactive().export.save(logs / "export.jsonl")

    first, second = cli(*command.split(), logs), cli(*command.split(), logs)

    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "'checkout'" in first.output


@pytest.mark.parametrize("command", ["report", "replay --out out"])
def test_only_metrics(command):
    """An export of metrics alone says what is missing, and is no success."""
    result = cli(*command.split(), capture("claude-code/metrics-2.1.257.jsonl"))

    assert result.exit_code == 1 and "only an agent's metrics" in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("service", "prefix", "name", "size"),
    [
        ("claude-code", "claude_code.", "compaction", "pre_tokens"),
        ("gemini-cli", "gemini_cli.", "chat_compression", "tokens_before"),
    ],
)
def test_compaction(service, prefix, name, size):
    """It is an event of the task, with the size of the context before it."""
    export = Export(service, prefix, **{"session.id": "s1", "model": "m"}).event("user_prompt", 0)
    export.event(name, 1, **{size: "150000"})
    export.event("api_request", 2, output_tokens=5).event("api_response", 2, output_token_count=5)

    (event,) = with_role(replayed(export.save("export.jsonl")).spans, "task")[0].events

    assert (event.name, event.attributes) == (
        "agentic.compaction",
        {"agentic.compaction.pre_tokens": 150000},
    )


def test_growing_archive_in_the_history(tmp_path, monkeypatch):
    """After each rotation only the files of sessions that went on are read, and all is kept."""
    requests = [r for n in range(4) for r in Interactive(f"s{n}", spans=True).export.requests()]
    live, opened = tmp_path / "archive/logs.jsonl", []
    real = reading.requests
    monkeypatch.setattr(reading, "requests", lambda file, *a: opened.append(file) or real(file, *a))

    for number, at in enumerate(range(0, len(requests), 23)):
        if number:
            live.rename(live.with_name(f"logs-{number}.jsonl"))
        for size in (10, 23):
            opened.clear()
            save(live, requests[at : at + size])
            assert cli("history", "add", live.parent, "--jobs", 1).exit_code == 0

    (group,) = json.loads(cli("query", "--by", "source", "--json").stdout)["groups"]
    counts = [group[key] for key in ("tasks", "model_calls", "tool_calls", "output_tokens")]
    assert counts == [8, 28, 16, 260]
    assert 0 < len(opened) <= 3 < number


def test_tool_span_with_no_ids():
    """It is still a tool call, with no id of the agent's."""
    export = Export("claude-code", "claude_code.", **{"session.id": "s1"})

    spans = replayed(export.span("tool", 0, 1, 0, tool_name="Read").save("export.jsonl")).spans

    (tool,) = with_role(spans, "tool_call")
    assert "gen_ai.tool.call.id" not in tool.attributes
