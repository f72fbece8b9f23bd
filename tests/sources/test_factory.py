import json

import pytest

from tests.sources.factory_db import (
    HOOKED,
    OLDEST,
    POPULATED,
    copy,
    event,
    query,
    tokens,
    tool,
    true_tokens,
    with_events,
)
from tests.support.data import assert_golden
from tests.support.otlp import outline, with_role
from tests.support.run import replayed

ASK = {"subagent_type": "coder", "prompt": "Write it"}


def named(spans, name):
    return sorted((span for span in spans if span.name == name), key=lambda span: span.start)


@pytest.mark.parametrize("sample", [HOOKED, POPULATED, OLDEST], ids=lambda path: path.stem)
def test_golden(sample):
    """Each schema's sample gives the recorded spans."""
    result = replayed(sample)

    assert result.exit_code == 0
    assert_golden(sample.stem, result.golden())


def test_tokens_are_recounted():
    """Each response counts once, and the database's inflated sums appear nowhere."""
    result = replayed(HOOKED)

    assert tokens(result.spans) == true_tokens()
    assert query(HOOKED, "SELECT sum(cache_read_tokens) FROM agent_runs")[0][0] > true_tokens()[3]
    assert "token_estimate" not in result.text


def test_tokens_are_recounted_without_events():
    """Rows that no event accounts for still get their calls from the transcripts."""
    spans = replayed(copy(HOOKED, "DROP TABLE events")).spans

    assert tokens(spans) == true_tokens()
    assert len(with_role(spans, "dispatch")) == 7


def test_sums_with_no_transcript_are_estimates():
    """Figures that cannot be recounted stay out of the totals."""
    spans = replayed(copy(HOOKED, "UPDATE agent_transcripts SET full_transcript = NULL")).spans

    (planner,) = named(spans, "invoke_agent martian-manhunter")
    assert planner.attributes["agentic.token_estimate.input"] == 9 + 51069 + 4691
    assert tokens(spans) == (0, 0, 0, 0, 0)


def test_verdicts_come_from_the_written_review():
    """The failed review is an error, and the run that went on to pass is not."""
    spans = replayed(HOOKED).spans

    reviews = named(spans, "invoke_agent wonder-woman")
    assert [(s.attributes["agentic.verdict"], s.error) for s in reviews] == [
        ("fail", True),
        ("pass", False),
    ]
    assert reviews[0].attributes["agentic.skills.loaded"][0] == "review-criteria"
    assert named(spans, "invoke_workflow factory")[0].attributes["agentic.outcome"] == "success"


def test_a_call_with_no_post_event():
    """It has failed if the transcript says so, and is otherwise unknown."""
    spans = sorted(replayed(HOOKED).spans, key=lambda span: span.start)
    calls = [span for span in spans if span.name.startswith("execute_tool Bash")]

    assert [call.attributes["agentic.outcome"] for call in calls] == [
        "failed",
        "success",
        "unknown",
    ]
    assert calls[2].attributes["otel_bridge.incomplete"]


def test_parallel_agents_get_their_own_rows():
    """Two agents of one type that stop in the same instant are told apart by their transcripts."""
    same = "'2026-04-29T13:02:12.757338+00:00'"
    path = copy(
        HOOKED,
        f"UPDATE events SET timestamp = {same} WHERE id = 16;"
        f"UPDATE agent_runs SET started_at = {same}, completed_at = {same} WHERE id = 2",
    )

    agents = named(replayed(path).spans, "invoke_agent cyborg")[:2]

    costs = [agent.attributes["agentic.factory.logged_cost_usd"] for agent in agents]
    assert costs == pytest.approx([0.05226975, 0.0784527])


def test_phases_gates_and_retries():
    """A loop comes back to its phases, and a retry links to the attempt before it."""
    spans = replayed(POPULATED).spans

    assert [line for line in outline(spans) if line[2] != " "] == [
        "invoke_workflow factory",
        "  stage plan_v1",
        "  check plan",
        "  stage implementation",
        "  stage quality_gate ERROR",
        "  stage implementation",
        "  stage quality_gate",
        "  check verdict",
        "invoke_workflow factory",
    ]
    first, second = named(spans, "invoke_agent cyborg")
    assert second.links == [(first.trace, first.id)]


def test_a_rejected_gate_is_no_failure():
    """A person who declines has not made anything fail."""
    path = copy(POPULATED, "UPDATE gate_events SET action = 'Rejected'")

    (gate,) = named(replayed(path).spans, "check plan")

    assert (gate.error, gate.attributes["agentic.outcome"]) == (False, "cancelled")


def test_the_second_schema():
    """Without the latest columns and table, the tree and the tokens are the same."""
    columns = ("phase", "gate_status", "artifacts_consumed", "cost_usd", "skills_loaded")
    script = "DROP TABLE gate_events; DROP INDEX idx_agent_runs_phase;"
    script += "".join(f"ALTER TABLE agent_runs DROP COLUMN {name};" for name in columns)

    spans = replayed(copy(HOOKED, script)).spans

    assert outline(spans) == outline(replayed(HOOKED).spans)
    assert tokens(spans) == true_tokens()


def test_other_spellings_give_the_same_spans():
    """Letter case, zones, blobs and numbers with separators change nothing."""
    path = copy(
        POPULATED,
        "UPDATE agent_runs SET verdict = upper(verdict), input_tokens = '6,200',"
        " completed_at = strftime('%Y-%m-%d %H:%M:%S+02:00', completed_at, '+2 hours'),"
        " started_at = strftime('%s', started_at), model = CAST(model AS BLOB)",
    )

    assert replayed(path).spans == replayed(POPULATED).spans


@pytest.mark.parametrize("events", [2, 4, 9, 10, 17, 24, 38])
def test_ids_stay_as_the_database_grows(events):
    """What was read from part of a run has the ids that it has in the whole."""
    cut = f"(SELECT timestamp FROM events WHERE id = {events})"
    early = copy(
        HOOKED,
        f"DELETE FROM agent_runs WHERE completed_at > {cut};"
        "DELETE FROM agent_transcripts WHERE agent_run_id NOT IN (SELECT id FROM agent_runs);"
        f"DELETE FROM events WHERE id > {events}",
    )

    places = [{(s.trace, s.parent, s.id) for s in replayed(p).spans} for p in (early, HOOKED)]

    assert places[0] and places[0] <= places[1]


def test_a_background_agent_outlives_the_stop():
    """It stays under the call that launched it, apart from the turn that ran meanwhile."""
    launched = {"status": "async_launched", "agentId": "coder-1"}
    path = with_events(
        tool("Pre", 0, "t1", "Agent", tool_input=ASK),
        tool("Post", 1, "t1", "Agent", tool_response=launched),
        event("Stop", 2),
        event("SubagentStart", 3, "coder-1"),
        tool("Pre", 4, "t2"),
        tool("Pre", 5, "t3", "Grep", "coder-1"),
        event("SubagentStop", 9, "coder-1"),
    )

    assert outline(replayed(path).spans) == [
        "invoke_workflow factory",
        "  execute_tool Agent",
        "    invoke_agent coder",
        "      execute_tool Grep",
        "invoke_workflow factory",
        "  execute_tool Read",
    ]


def test_a_resumed_agent_is_a_second_dispatch():
    """Each run of one agent id stands under its own call."""
    events = []
    for second, call_id in ((0, "t1"), (10, "t2")):
        events += [
            tool("Pre", second, call_id, "Agent", tool_input=ASK),
            event("SubagentStart", second + 1, "coder-1"),
            event("SubagentStop", second + 2, "coder-1"),
            tool("Post", second + 3, call_id, "Agent", tool_response={"agentId": "coder-1"}),
        ]

    lines = outline(replayed(with_events(*events)).spans)

    assert lines[1:] == ["  execute_tool Agent", "    invoke_agent coder"] * 2


def test_an_agent_is_not_guessed_onto_one_of_two_calls():
    """With two calls waiting for the same kind of agent, neither claims it."""
    path = with_events(
        tool("Pre", 0, "t1", "Agent", tool_input=ASK),
        tool("Pre", 1, "t2", "Agent", tool_input=ASK),
        event("SubagentStart", 2, "coder-1"),
    )

    assert outline(replayed(path).spans)[-1] == "  invoke_agent coder"


def test_an_agent_that_claims_to_have_started_itself():
    """The loop is cut and no call is lost."""
    path = with_events(tool("Post", 0, "t1", "Agent", "a-1", tool_response={"agentId": "a-1"}))

    assert outline(replayed(path).spans)[1:] == ["  invoke_agent a", "    execute_tool Agent"]


def test_calls_with_no_id_pair_by_their_input():
    """Older payloads have no tool_use_id."""
    path = with_events(
        tool("Pre", 0, None, tool_input={"file_path": "a"}),
        tool("Pre", 1, None, tool_input={"file_path": "b"}),
        tool("Post", 3, None, tool_input={"file_path": "b"}),
        tool("Post", 7, None, tool_input={"file_path": "a"}),
    )

    calls = named(replayed(path).spans, "execute_tool Read")

    assert [(call.end - call.start) / 1e9 for call in calls] == [7, 2]


def test_two_runs_in_one_session_stay_apart():
    """A new run id begins a new task, though the interrupted turn before it has no Stop."""
    runs = ["run_0000000a", "run_0000000b"]
    asks = [ASK | {"prompt": f"Go. Factory run ID: {run}"} for run in runs]
    path = with_events(*(tool("Pre", n, f"t{n}", "Agent", tool_input=asks[n]) for n in (0, 1)))

    roots = named(replayed(path).spans, "invoke_workflow factory")

    assert [root.attributes["agentic.task.id"] for root in roots] == runs


def test_skipped_event_with_usage():
    """An event of a new type is reported only if it holds tokens."""
    path = with_events(event("Plain", 1, size=5), event("Novel", 2, usage={"input_tokens": 5}))

    (problem,) = replayed(path).summary["problems"]

    assert "Novel has uncounted token usage" in str(problem)


def test_bad_and_unknown_rows_are_counted():
    """A broken payload is named by table and row, and an unknown event is skipped by its type."""
    path = copy(
        HOOKED,
        "UPDATE events SET data = substr(data, 1, 50) WHERE id = 3;"
        "INSERT INTO events (event_type, timestamp) VALUES ('PreCompact', '2026-05-01T00:00:00Z')",
    )

    result = replayed(path)

    summary = json.dumps(result.summary)
    assert "factory.db[events]" in summary and "data: not valid JSON" in summary
    assert "unknown type PreCompact" in summary
    assert tokens(result.spans) == true_tokens()


def test_an_agent_whose_stop_is_lost():
    """Its row is matched by the id in the transcript, so the agent does not appear twice."""
    spans = replayed(copy(HOOKED, "DELETE FROM events WHERE id = 5")).spans

    assert outline(spans) == outline(replayed(HOOKED).spans)
