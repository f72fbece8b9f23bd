"""Calls that are billed but easily missed, merged or mispriced."""

import json

import pytest

from tests.support.otlp import totals, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, text, usage


def relayed(session, response_id, prompts=2):
    """Two responses for each prompt, all with one id, of which the first has two lines."""
    log = Transcript(session)
    for number in range(prompts):
        first, second = (usage(input_tokens=10 * number + n) for n in (1, 2))
        log.user().assistant(text("Looking"), id=response_id, tokens=first)
        log.call("Read", "call_0", tokens=first).records[-1]["message"]["id"] = response_id
        log.result("call_0").answer(id=response_id, tokens=second)
    return log


@pytest.mark.parametrize("response_id", ["relay", "msg_0", "chatcmpl-8f14e45fceea167a5a36"])
def test_one_id_for_every_response(logs, response_id):
    """Each response is a call, in one session and across sessions, and a copy adds none."""
    relayed("s1", response_id).save(logs)
    relayed("s2", response_id).save(logs)
    relayed("s2", response_id).save(logs / "backup")

    assert totals(replayed(logs).spans) == (8, 4, 52, 0, 800, 80)


def test_relayed_response_that_a_result_interrupts(logs):
    """Lines with the same input are one response, though a quick tool answered between them."""
    log = Transcript().user().call("Read", "t1").result("t1").call("Read", "t2").result("t2")
    for record in log.records[1::2]:
        record["message"]["id"] = "relay"
    log.save(logs)

    assert totals(replayed(logs).spans)[:2] == (1, 2)


def test_attempt_declined_before_any_output(logs):
    """It is not billed, so only the model that took over counts."""
    declined = usage(0, type="message", model="claude-opus-4-6")
    iterations = [declined, usage(type="fallback_message")]
    Transcript().user().answer(tokens=usage(iterations=iterations)).save(logs)

    assert totals(replayed(logs).spans) == (1, 0, 3, 0, 100, 10)


@pytest.mark.parametrize("kind", ["api-request", "side-call"])
def test_unknown_type_with_usage(logs, kind):
    """It is a problem with a line number, while one without usage is only counted."""
    log = Transcript().user().add(kind).add("agent-name").add(kind, reply={"usage": usage()})
    log.add("cost-state", totalCostUSD=0.5, modelUsage={"m": {"inputTokens": 3}}).answer().save(
        logs
    )

    run = replayed(logs)

    (problem,) = run.summary["problems"]
    assert (problem["line"], kind in problem["cause"]) == (4, True)
    assert len(with_role(run.spans, "model_call")) == 1
    assert with_role(run.spans, "task")[0].attributes["agentic.session.vendor_cost_usd"] == 0.5


@pytest.mark.parametrize("prompt", [{"parts": [{"text": "Hi"}]}, {"content": "Hi"}])
def test_another_agent_with_the_same_fields(logs, prompt):
    """Its records have uuid, sessionId and type, and are not taken for Claude Code's."""
    common = {"sessionId": "s", "timestamp": "2026-05-20T10:00:00Z"}
    records = [
        {"uuid": "0", "type": "system", "systemPayload": {}},
        {"uuid": "1", "type": "user", "message": {"role": "user", **prompt}},
        {"uuid": "2", "type": "assistant", "message": {"role": "model", "parts": []}},
    ]
    (logs / "other.jsonl").write_text("".join(json.dumps(r | common) + "\n" for r in records))

    result = cli("replay", logs, "--source", "claude-code", "--dry-run", "--json")

    assert json.loads(result.stdout)["spans"] == 0
