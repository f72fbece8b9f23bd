"""An invented job, as its audit ledger and its transcripts tell of it."""

import json
from datetime import timedelta

from tests.sources.swarm_ledgers import document, metric, row
from tests.support.otlp import spans_in, with_role
from tests.support.run import cli
from tests.support.transcripts import START, Transcript, usage

CALLER = "0c1d7e52-6f0a-4b7e-8a55-3c9d2e41f6b0"
WORKER = "7be4a0d9-15c3-4f62-b8d1-90aa6c3e52f7"
AGENTS = {"architect": "a1f00d01", "dev": "a2f00d02", "qa": "a3f00d03"}


def at(second):
    return START + timedelta(seconds=second)


def dispatch(agent, start, end, id=None, **fields):
    """With no `start`, the rows have no time."""
    fields = {"target_agent": agent} | fields
    return [
        row(id or agent, event, **fields) | ({} if start is None else {"created_at": str(at(time))})
        for event, time in (("dispatch", start), ("completed", end))
    ]


def ledger(folder, *dispatches, finished=True):
    folder.mkdir(parents=True, exist_ok=True)
    rows = [one for rows in dispatches for one in rows]
    (folder / "subagent-audit-log.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    if finished:
        document(folder / "metric.md", metric(created_at=str(at(0)), updated_at=str(at(400))))
    return folder


def work(transcript, start, end, output=100):
    """Two model calls and a tool call, which last from one second of the job to another."""
    transcript.now = at(start)
    transcript.user(f"Do part {start}", after=0).tool("Read", f"toolu_{transcript.name}_{start}")
    return transcript.answer(after=end - start - 2, tokens=usage(output))


def subagent(folder, name, id, start, end, session=CALLER, **common):
    run = work(Transcript(session, id, **common), start, end)
    run.save(folder, meta={"agentType": name})
    return run


def caller(folder):
    """A session that runs the three agents in turn. It makes 4 model calls, and each of them 2."""
    session = Transcript(CALLER).user()
    for number, (name, id) in enumerate(AGENTS.items()):
        session.now = at(100 * number + 10)
        session.call("Agent", f"toolu_{name}", {"subagent_type": name}, after=0)
        subagent(folder, name, id, 100 * number + 11, 100 * number + 89)
        session.result(f"toolu_{name}", detail={"agentId": id}, after=80)
    session.answer().close().save(folder)
    return folder


def their_ledger(folder, **options):
    dispatches = [
        dispatch(name, 100 * number + 9, 100 * number + 91, agent_run_id=id, session_id=CALLER)
        for number, (name, id) in enumerate(AGENTS.items())
    ]
    return ledger(folder, *dispatches, **options)


def replay(*args, out="out"):
    """Returns the summary, and all that has been written to the folder so far."""
    result = cli("replay", *args, "--out", out, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), spans_in(out)


def ledger_dispatches(spans):
    found = [
        span for span in with_role(spans, "dispatch") if "agentic.dispatch.id" in span.attributes
    ]
    return {span.attributes["agentic.dispatch.id"]: span for span in found}


def joined(spans):
    """For each dispatch that has model calls below it, how many and how it was matched."""
    parents = [span.parent for span in with_role(spans, "model_call")]
    return {
        name: (parents.count(span.id), span.attributes.get("otel_bridge.join.by"))
        for name, span in ledger_dispatches(spans).items()
        if span.id in parents
    }
