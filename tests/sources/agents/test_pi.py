import pytest

from otel_bridge.sources.pi import OMP, SOURCE
from tests.sources.agents.logs import (
    AGENTS,
    events,
    finished,
    ids,
    iso,
    ms,
    outcomes,
    spans_of,
    values,
)
from tests.sources.reading import read, write
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed

USED = {"input": 10, "cacheRead": 200, "cacheWrite": 30, "output": 4}


def header(id="s1", at=0, **more):
    return {
        "type": "session",
        "version": 3,
        "id": id,
        "timestamp": iso(at),
        "cwd": "/w/shop",
    } | more


def entry(at, type="message", **more):
    return {"type": type, "id": f"{at:08x}", "parentId": None, "timestamp": iso(at)} | more


def prompt(at, text="Run the tests", typed=None):
    return entry(at, message={"role": "user", "content": text, "timestamp": ms(typed or at)})


def reply(at, stop="stop", call=None, usage=USED, **more):
    asked = {"type": "toolCall", "id": call, "name": "bash", "arguments": {"command": "make test"}}
    content = [asked if call else {"type": "text", "text": "All of the tests pass now."}]
    about = {"api": "anthropic-messages", "provider": "anthropic", "model": "claude-sonnet-4-5"}
    message = {"role": "assistant", "content": content, "usage": usage, "stopReason": stop}
    return entry(at, message=message | about | {"timestamp": ms(at - 1)} | more)


def result(at, call, text, error=False):
    content = [{"type": "text", "text": text}]
    about = {"role": "toolResult", "toolCallId": call, "content": content, "isError": error}
    return entry(at, message=about | {"timestamp": ms(at)})


FIRST = [prompt(1), reply(3)]


def test_sample():
    """Every branch counts, and the fork's copy of the first prompt does not count again."""
    spans = replayed(AGENTS / "pi").spans

    assert totals(spans) == (5, 1, 40, 120, 800, 16)
    assert outcomes(spans, "task") == ["success", "cancelled", "success", "success"]


def test_version_1_keeps_its_ids():
    """Opening such a file rewrites it, with new ids for its entries."""
    bare = [{k: v for k, v in one.items() if k not in ("id", "parentId")} for one in FIRST]

    before, after = spans_of([header(), *bare]), spans_of([header(), *FIRST])

    assert ids(before) == ids(after)
    assert len(after) == 2


def test_fork_without_its_original():
    """The copied entries have the ids that they have in the original."""
    original = spans_of([header(), *FIRST])

    fork = spans_of([header("s2", 9, parentSession="C:\\pi\\2026-06-01T08_s1.jsonl"), *FIRST])

    assert ids(fork) == ids(original) != set()


def test_fork_of_a_fork():
    """What three files hold counts once."""
    second = [*FIRST, prompt(11), reply(13)]
    forks = [
        [header("s2", 10, parentSession="/pi/t_s1.jsonl"), *second],
        [header("s3", 20, parentSession="/pi/t_s2.jsonl"), *second, prompt(21), reply(23)],
    ]

    assert totals(spans_of([header(), *FIRST], *forks))[0] == 3


def test_sessions_at_the_same_moment():
    """Unrelated sessions stay apart even if their times and short ids are the same."""
    assert totals(spans_of([header("s1"), *FIRST], [header("s2"), *FIRST]))[0] == 2


def test_retry():
    """A passing error leaves the task open, and the next response finishes it."""
    failed = [header(), prompt(1), reply(3, "error", usage={}, errorMessage="529 overloaded")]

    spans = spans_of([*failed, reply(7)])

    assert finished(SOURCE, failed) == [False]
    assert outcomes(spans, "model_call") == ["api_error", "success"]
    assert (outcomes(spans, "task"), events(spans)) == (
        ["success"],
        ["agentic.api_retry", "agentic.finding"],
    )


def test_interrupt():
    """Its zeros are not counts, and the tool that it asked for never ran."""
    log = [header(), prompt(1), reply(3, "aborted", "t1", dict.fromkeys(USED, 0))]

    spans = spans_of(log)

    assert finished(SOURCE, log) == [True]
    assert {span.attributes["agentic.outcome"] for span in spans} == {"cancelled"}
    assert "gen_ai.usage.input_tokens" not in with_role(spans, "model_call")[0].attributes


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("no\n\nCommand exited with code 2", "nonzero_exit"),
        ("Command timed out after 5 seconds", "timeout"),
        ("Command aborted", "cancelled"),
    ],
)
def test_commands(text, outcome):
    """How a command ended stands at the end of its output."""
    log = [header(), prompt(1), reply(3, "toolUse", "t1"), result(4, "t1", text, error=True)]

    assert outcomes(spans_of(log), "tool_call") == [outcome]
    assert finished(SOURCE, log) == [False]


@pytest.mark.parametrize(("typed", "tasks"), [(4, 1), (60, 2)])
def test_prompt_during_work(typed, tasks):
    """What is typed while a tool runs steers the task; a prompt after a crash begins another."""
    work = [header(), prompt(1), reply(3, "toolUse", "t1"), result(5, "t1", "ok")]

    spans = spans_of([*work, prompt(60, typed=typed), reply(62)])

    assert len(with_role(spans, "task")) == tasks


def test_requests_outside_the_conversation():
    """Newer versions log what compactions and keeping the cache warm have used."""
    upkeep = [entry(5, "compaction", tokensBefore=244, usage=USED), entry(6, "usage", usage=USED)]

    spans = spans_of([header(), *FIRST, *upkeep])

    assert totals(spans) == (3, 0, 30, 90, 600, 12)
    assert events(spans) == ["agentic.compaction"]


def test_subagent_extension():
    """Its runs are logged only inside its tool's result, unless they have a session file."""
    work = [
        one["message"]
        for one in (prompt(4), reply(6, "toolUse", "t2"), result(7, "t2", "ok"), reply(9))
    ]
    runs = [{"agent": "scout", "messages": work}, {"messages": work, "sessionFile": "/pi/s2.jsonl"}]
    returned = result(10, "t1", "Found it")
    returned["message"] |= {"toolName": "subagent", "details": {"results": runs}}

    spans = spans_of([header(), prompt(1), reply(3, "toolUse", "t1"), returned])

    assert totals(spans) == (3, 2, 30, 90, 600, 12)
    assert "    invoke_agent scout" in outline(spans)


def delegation(at, tool, **usage):
    asked = {"type": "toolCall", "id": f"t{at}", "name": tool, "arguments": {}}
    answer = result(at + 6, f"t{at}", "Done")
    answer["message"] |= {"toolName": tool} | usage
    return [reply(at, "toolUse", content=[asked]), answer]


def test_reported_usage_beyond_a_subagents_session():
    """Only what no session file has is added, and the session is a dispatch under its call."""
    twice = {name: 2 * count for name, count in USED.items()}
    parent = [header(), prompt(1), *delegation(3, "Agent", usage=twice), reply(11)]
    child = [header("s2", 4, parentSession="/pi/2026_s1.jsonl"), prompt(5), reply(7)]

    spans = spans_of(parent, child)

    assert totals(spans) == (4, 1, 40, 120, 800, 16)
    assert (len(with_role(spans, "task")), len(with_role(spans, "dispatch"))) == (1, 1)


@pytest.mark.parametrize("settings", [".pi/agent/settings.json", "project"])
def test_folder_from_the_settings(home, settings):
    """Sessions are found where the user's or the project's settings put them."""
    write(home / "kept/a.jsonl", [header(), *FIRST])
    path = ".pi/settings.json" if settings == "project" else home / settings
    write(path, [{"sessionDir": "~/kept"}])

    assert totals(replayed().spans)[0] == 1


def test_oh_my_pi(home):
    """Its title precedes the header, and a subagent's session lies in its parent's folder."""
    title, name = {"type": "title", "v": 1, "title": "Tests"}, "2026-06-01T08-00-00-000Z_s1"
    folder = home / ".omp/agent/sessions/-shop"
    aside = entry(2, "model_usage", model="claude-haiku-4-5", usage=USED)
    work = [prompt(1), aside, *delegation(3, "task"), reply(11)]
    write(folder / f"{name}.jsonl", [title, header(), *work])
    brief = [entry(4, "session_init", agent="explore"), prompt(5), reply(7)]
    write(folder / name / "Scout.jsonl", [title, header("s2", 4), *brief])

    run = replayed("--strict")

    assert (run.exit_code, totals(run.spans)[0]) == (0, 4)
    assert outline(run.spans)[0] == "invoke_agent omp shop"
    assert "    invoke_agent explore" in outline(run.spans)


@pytest.mark.parametrize("logged", [True, False])
def test_oh_my_pi_counts_each_request_once(home, logged):
    """So do a subagent's, with or without its file, and two that end in the same millisecond."""
    folder, name = home / ".omp/agent/sessions/-shop", "2026-06-01T08-00-00-000Z_s1"
    asides = [entry(2, "model_usage", usage=USED, id=id) for id in "ab"]
    work = delegation(3, "task", details={"results": [{"agent": "explore"}], "usage": USED})
    write(folder / f"{name}.jsonl", [header(), prompt(1), *asides, *work, reply(11)])
    if logged:
        write(folder / name / "Scout.jsonl", [header("s2", 4), prompt(5), reply(7)])

    assert totals(replayed().spans)[::5] == (5, 20)


def test_cache_of_an_hour():
    """Oh My Pi has its own name for these writes, which cost more."""
    longer = USED | {"cttl": {"ephemeral1h": 30}}

    spans = spans_of([header(), prompt(1), reply(3), prompt(5), reply(7, usage=longer)])

    usual, dearer = values(with_role(spans, "model_call"), "agentic.cost.usd")
    assert dearer - usual == pytest.approx(30 * (6 - 3.75) / 1e6)


@pytest.mark.parametrize(
    ("text", "details", "outcome"),
    [
        ("Tool call denied by user: bash", {}, "cancelled"),
        ("Still waiting", {"timedOut": True}, "timeout"),
        ("Command exited with code 2\n\nThe rest is in a file", {"exitCode": 2}, "nonzero_exit"),
    ],
)
def test_commands_of_oh_my_pi(text, details, outcome):
    """It says beside the output how a command ended."""
    ended = result(4, "t1", text, error=True)
    ended["message"]["details"] = details

    spans = spans_of([header(), prompt(1), reply(3, "toolUse", "t1"), ended])

    assert outcomes(spans, "tool_call") == [outcome]


def test_mcp_server_of_oh_my_pi():
    """The tool's name does not show where the server's ends."""
    work = delegation(3, "mcp__wiki_get_page", details={"serverName": "wiki", "mcpToolName": "get"})

    assert values(spans_of([header(), prompt(1), *work]), "agentic.mcp.server") == ["wiki"]


def test_skill_as_a_prompt():
    """Oh My Pi logs it as an extension's message. Its task keeps the id that it had without."""
    about = {"customType": "skill-prompt", "attribution": "user", "content": "Do as follows"}
    typed = entry(5, "custom_message", details={"prompt": "/skill:review"}, **about)
    before = spans_of([header(), *FIRST, reply(7)])

    after = spans_of([header(), *FIRST, typed, reply(7)])

    assert values(after, "agentic.task.type") == ["prompt", "prompt"]
    assert ids(after) == ids(before)


def test_subagents_that_no_call_began(home):
    """An advisor's run, or a script's, belongs to the task that ran, and not to an earlier call."""
    folder, name = home / ".omp/agent/sessions/-shop", "2026-06-01T08-00-00-000Z_s1"
    work = [prompt(1), *delegation(3, "task"), reply(11), prompt(20), *delegation(22, "eval")]
    write(folder / f"{name}.jsonl", [header(), *work, reply(30)])
    write(folder / name / "__advisor.jsonl", [header("s2", 4), prompt(5), reply(7)])
    write(folder / name / "Scout.jsonl", [header("s3", 23), prompt(24), reply(26)])

    spans = replayed().spans

    runs = {span.name: span.parent for span in with_role(spans, "dispatch")}
    first, second = (span.id for span in sorted(with_role(spans, "task"), key=lambda s: s.start))
    assert runs == {"invoke_agent advisor": first, "invoke_agent subagent": second}


def test_subagent_that_yields(home):
    """In Oh My Pi that tool ends a run, so the task does not wait any longer for it."""
    folder, name = home / ".omp/agent/sessions/-shop", "2026-06-01T08-00-00-000Z_s1"
    parent = write(
        folder / f"{name}.jsonl", [header(), prompt(1), *delegation(3, "task"), reply(11)]
    )
    run = [header("s2", 4), prompt(5), *delegation(20, "yield")]

    tasks, _ = read(OMP, parent, write(folder / name / "Scout.jsonl", run))

    assert [task.finished for task in tasks] == [True]


def test_subagent_of_a_subagent(home):
    """It stands under its own caller, whose result repeats its tokens."""
    folder, name = home / ".omp/agent/sessions/-shop", "2026-06-01T08-00-00-000Z_s1"
    write(folder / f"{name}.jsonl", [header(), prompt(1), *delegation(3, "task"), reply(30)])
    inner = delegation(7, "task", details={"usage": USED})
    write(folder / name / "Scout.jsonl", [header("s2", 4), prompt(5), *inner, reply(15)])
    write(folder / name / "Scout/Helper.jsonl", [header("s3", 8), prompt(9), reply(11)])

    spans = replayed().spans

    assert totals(spans)[::5] == (5, 20)
    assert "        invoke_agent subagent" in outline(spans)
