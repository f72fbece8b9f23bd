import pytest

from otel_bridge.sources.qwen import SOURCE
from tests.sources.agents.logs import AGENTS, events, finished, iso, outcomes, spans_of
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed


def record(at, type, *parts, **more):
    envelope = {"uuid": f"{type}-{at}", "parentUuid": None, "sessionId": "s1", "timestamp": iso(at)}
    about = {"type": type, "cwd": "/w/shop", "version": "0.15.6", "gitBranch": "main"}
    return envelope | about | ({"message": {"parts": list(parts)}} if parts else {}) | more


def prompt(at, **more):
    return record(at, "user", {"text": "Run all of the tests again"}, **more)


def telemetry(at, name, agent=None, **more):
    about = {"event.name": f"qwen-code.{name}", "model": "qwen3-coder-plus", "duration_ms": 900}
    about["prompt_id"] = f"s1#{agent}#0" if agent else "s1########0"
    return record(at, "system", subtype="ui_telemetry", systemPayload={"uiEvent": about | more})


def request(at, agent=None):
    counts = {"input": 100, "cached_content": 60, "output": 10, "thoughts": 4, "total": 110}
    return telemetry(
        at, "api_response", agent, **{f"{k}_token_count": v for k, v in counts.items()}
    )


def reply(at, tool=None, total=110, **args):
    counts = {"prompt": 100, "cachedContent": 60, "candidates": 10, "thoughts": 4, "total": total}
    part = (
        {"functionCall": {"id": f"t{at}", "name": tool, "args": args}} if tool else {"text": "Done"}
    )
    used = {f"{name}TokenCount": count for name, count in counts.items()}
    return record(at, "assistant", part, model="qwen3-coder-plus", usageMetadata=used)


def result(at, call, output, status="success"):
    part = {"functionResponse": {"id": call, "response": {"output": output}}}
    return record(at, "tool_result", part, toolCallResult={"status": status})


def test_sample():
    """A response that is logged twice counts once, and the subagent stands under its call."""
    spans = replayed(AGENTS / "qwen").spans

    assert totals(spans) == (5, 3, 200, 0, 300, 50)
    assert outline(spans)[2:8] == [
        "  execute_tool run_shell_command make test ERROR",
        "  chat qwen3-coder-plus",
        "  execute_tool agent",
        "    invoke_agent Explore",
        "      chat qwen3-coder-plus",
        "      execute_tool glob",
    ]
    assert {span.attributes["otel_bridge.source"] for span in with_role(spans, "task")} == {"qwen"}


@pytest.mark.parametrize(("total", "output"), [(110, 10), (114, 14)])
def test_thoughts(total, output):
    """Only the total tells whether the provider counts them within the output."""
    assert totals(spans_of([prompt(1), reply(2, total=total)]))[5] == output


@pytest.mark.parametrize("both", [[request(2), reply(3)], [reply(2), request(3)]])
def test_either_order(both):
    """A response's two records are one call, which finishes the task."""
    assert totals(spans_of([prompt(1), *both])) == (1, 0, 40, 0, 60, 10)
    assert finished(SOURCE, [prompt(1), *both]) == [True]


def test_retry():
    """A failed request is a call with no usage, and leaves the task open."""
    failed = [prompt(1), telemetry(2, "api_error", status_code=429, error_message="Slow down")]

    spans = spans_of([*failed, request(5), reply(6)])

    assert finished(SOURCE, failed) == [False]
    assert outcomes(spans, "model_call") == ["api_error", "success"]
    assert (outcomes(spans, "task"), events(spans)) == (
        ["success"],
        ["agentic.api_retry", "agentic.finding"],
    )


def test_declined_tool():
    """Neither it nor its task has failed."""
    spans = spans_of([prompt(1), reply(2, "edit"), result(3, "t2", "Not allowed", "cancelled")])

    assert outcomes(spans, "tool_call") == outcomes(spans, "task") == ["cancelled"]


def test_branch_and_subagent_files():
    """A branched session repeats records, and a subagent's file repeats its telemetry."""
    first = [prompt(1), request(2, "Explore-a1"), reply(3)]
    branch = [one | {"sessionId": "s2"} for one in (*first, prompt(5), reply(6))]

    assert totals(spans_of(first, branch, [reply(2) | {"isSidechain": True}]))[0] == 3


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("completed", "success"), ("failed", "agent_error"), ("cancelled", "cancelled")],
)
def test_background_subagent(status, outcome):
    """A notice tells of its end."""
    log = [prompt(1), reply(2, "agent"), result(3, "t2", "Started"), reply(4)]
    log.append(request(6, "Explore-a1"))
    about = {"backgroundTask": {"kind": "agent", "status": status, "toolUseId": "t2"}}
    notice = prompt(8, subtype="notification", systemPayload=about)

    assert (finished(SOURCE, log), finished(SOURCE, [*log, notice])) == ([False], [True])
    assert outcomes(spans_of([*log, notice]), "dispatch") == [outcome]


def test_interrupted_request():
    """Newer versions log how each request ended."""
    about = {"event.name": "request_lifecycle", "promptId": "s1########0", "outcome": "cancelled"}
    stopped = record(3, "system", subtype="ui_telemetry", systemPayload={"uiEvent": about})

    assert outcomes(spans_of([prompt(1), stopped]), "task") == ["cancelled"]
