import pytest

from tests.sources.agents.logs import ms, spans_of
from tests.sources.agents.test_opencode import export, message, prompt, reply, tool
from tests.support.otlp import totals, with_role


@pytest.mark.parametrize(
    ("router", "routed", "named", "cost"),
    [
        ("kilo-auto/frontier", "openai/gpt-5", "openai/gpt-5", 0.000165),
        ("kilo-auto/free", "openai/gpt-5", "kilo-auto/free", 0),
        ("kilo-auto/free", "z-ai/glm-5:free", "z-ai/glm-5:free", 0),
    ],
)
def test_model_behind_kilos_router(router, routed, named, cost):
    """A call is priced as the model that answered, unless the router is the free one."""
    answer = reply(2, modelID=router, providerID="kilo")
    answer["parts"][-1]["model"] = {"providerID": "kilo", "modelID": routed}

    (call,) = with_role(spans_of([export(prompt(1), answer, version="7.4.1")]), "model_call")

    assert (call.name, call.attributes["agentic.cost.usd"]) == (f"chat {named}", cost)


def test_conversation_that_kilo_imported():
    """Another agent's work is left to that agent's log, and what follows it counts."""
    instant = {"time": {"created": ms(2), "completed": ms(2)}, "finish": "stop", "tokens": {}}
    copies = [prompt(1), message(2, "assistant", [tool(2, "Bash")], **instant)]

    spans = spans_of([export(*copies, prompt(10), reply(11), version="7.4.20")])

    assert (totals(spans)[:2], len(with_role(spans, "task"))) == ((1, 0), 1)


def test_subagent_that_kilo_forked():
    """A fork has its own copy of each subagent's session, and none of it counts again."""
    exports = []
    for at, parent, child in ((0, "ses_1", "ses_2"), (50, "ses_3", "ses_4")):
        asked = tool(3, "task", until=8, metadata={"sessionId": child})
        own = {parent: [prompt(1), reply(2, asked), reply(9)], child: [prompt(4), reply(5)]}
        for id, messages in own.items():
            for one in messages:
                one["info"]["id"] += id
            above = parent if id == child else None
            exports.append(export(*messages, id=id, at=at, parentID=above, version="7.4.1"))

    spans = spans_of(exports)

    assert (totals(spans)[:2], len(with_role(spans, "dispatch"))) == ((3, 1), 1)


def test_kilos_own_tools():
    """A process in the background is a command, and a suggestion waits for a person."""
    calls = tool(3, "background_process"), tool(4, "suggest", until=600, input={})

    spans = spans_of([export(prompt(1), reply(2, *calls, until=600), version="7.4.1")])

    process, suggestion = (span.attributes for span in with_role(spans, "tool_call"))
    assert process["agentic.tool.command"] == "make test"
    assert suggestion["agentic.wait.duration_ms"] == 596_000
