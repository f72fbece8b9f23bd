import json
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.times import parse_time
from otel_bridge.model import SECOND, UNDATED, Node, Task
from otel_bridge.readers.source import Context
from otel_bridge.sources import project_init
from tests.support.data import SAMPLES, assert_golden
from tests.support.otlp import outline, spans_in, with_role
from tests.support.run import cli, replayed

FOLDER = SAMPLES / "project-init"
LOG = FOLDER / "usage.jsonl"
NOON = parse_time("2026-05-01T12:00:00Z", Context().diagnostics)


def firings(spans):
    return [(span, e) for span in spans for e in span.events if e.name == "agentic.hook"]


def count(spans):
    return len(firings(spans)) + sum(s.attributes.get("agentic.hooks.count", 0) for s in spans)


def line(second, hook="lint", event="PostToolUse", project="/src/shop", **more):
    return {"ts": NOON // SECOND + second, "hook": hook, "event": event, "project": project} | more


def write(*lines):
    Path("usage.jsonl").write_text("".join(json.dumps(record) + "\n" for record in lines))
    return "usage.jsonl"


def taken(lines, folder="/src/shop", session="s1"):
    """The hooks that are added to a task that runs for the minute after noon."""
    root = Node("task", "key", "claude-code", NOON, NOON + 60 * SECOND)
    task = Task(root, "claude-code", "claude-code", root.end, folder=folder, session=session)
    project_init.SOURCE.annotator([LogFile(write(*lines), "log")], Context())(task)
    return sorted(event.attributes["agentic.hook.name"] for event in root.events)


def test_golden():
    """Both forms of the log give the recorded spans."""
    assert_golden("project-init", replayed(LOG, FOLDER / "usage-before-2026-07.jsonl").golden())


def test_firings_join_their_transcript():
    """Each firing counts once, on the call it was about, and no trace is left for the log."""
    spans = replayed(LOG, FOLDER / "transcripts").spans

    assert len(with_role(spans, "task")) == 1
    assert count(spans) == 11
    calls = sorted(with_role(spans, "tool_call"), key=lambda span: span.start)
    told = [
        (call.name.split()[1], [e.attributes["agentic.hook.decision"] for _, e in firings([call])])
        for call in calls
        if count([call])
    ]
    assert told == [
        ("Bash", []),
        ("Edit", []),
        ("Bash", []),
        ("Bash", ["ask"]),
        ("Bash", ["block"]),
    ]
    assert [count([call]) for call in calls if count([call])] == [2, 1, 2, 2, 2]


def test_only_the_firings_left_over_get_a_trace():
    """A firing that no transcript holds is exported beside those that one does."""
    late = line(0, project="/home/dev/src/shop") | {"ts": "2026-08-24T09:20:00Z"}
    Path("usage.jsonl").write_text(LOG.read_text() + json.dumps(late) + "\n")

    spans = replayed("usage.jsonl", FOLDER / "transcripts").spans

    assert [span.name for span in with_role(spans, "check")] == ["check lint"]
    assert count(spans) == 12


def test_firings_sent_alone_are_not_sent_again_with_the_transcript():
    """The order of two replays does not change the count."""
    cli("replay", LOG, "--out", "out")

    cli("replay", LOG, FOLDER / "transcripts", "--out", "out")

    assert len(firings(spans_in("out"))) == 11


def test_identical_and_later_lines_all_get_out():
    """A repeat that is appended after the trace was sent follows, and nothing is sent twice."""
    cli("replay", write(line(0), line(0)), "--out", "out")

    cli("replay", write(line(0), line(0), line(0), line(5)), "--out", "out")

    spans = spans_in("out")
    assert (len(firings(spans)), len({span.trace for span in spans})) == (4, 1)


def test_a_copy_of_the_log_counts_once():
    """A backup beside the log adds nothing."""
    Path("old.jsonl").write_bytes(LOG.read_bytes())

    assert len(firings(replayed(LOG, "old.jsonl").spans)) == 11


def test_sessions_pauses_and_projects_part_traces():
    """Each of the three begins a new trace."""
    start = line(10, "setup", "SessionStart")
    path = write(line(0), start, line(20), line(4000), line(4001, project="/src/blog"))

    assert len(with_role(replayed(path).spans, "task")) == 4


def test_a_task_takes_only_its_own():
    """Another session, another project and another time are all left alone."""
    lines = [
        line(5, "by-session", project="/elsewhere", session="s1"),
        line(10, "by-folder"),
        line(20, "other-session", session="s2"),
        line(20, "beside-the-other-session"),
        line(30, "other-project", project="/src/shop2"),
        line(59, "next-prompt", "UserPromptSubmit"),
        line(90, "later", session="s1"),
    ]

    assert taken(lines) == ["by-folder", "by-session"]


def test_folders_match_in_any_spelling():
    """A Git Bash path matches the Windows one, from a folder below it too."""
    assert taken([line(5, project="/c/src/shop/")], folder="C:\\src\\shop\\web") == ["lint"]


def test_only_the_latest_session_start_is_taken():
    """An earlier session that was closed without a prompt is not this task's."""
    lines = [line(-300, "earlier", "SessionStart"), line(-20, "ours", "SessionStart")]

    assert taken(lines) == ["ours"]


def test_a_line_with_no_time():
    """It takes its neighbour's time and says so, or with no neighbour is undated."""
    unknown = line(0, "timeless") | {"ts": "unknown"}

    (_, guessed), _ = firings(replayed(write(unknown, line(7))).spans)
    ((_, alone),) = firings(replayed(write(unknown)).spans)

    assert (guessed.time, alone.time) == (NOON + 7 * SECOND, UNDATED)
    assert guessed.attributes["otel_bridge.time.estimated"]


def test_a_blocked_command_is_no_failure():
    """The guard did its job."""
    spans = replayed(write(line(0, "guard", "PRETOOLUSE", decision="Block"))).spans

    assert outline(spans) == ["invoke_workflow project-init shop", "  check guard"]
    assert firings(spans)[0][1].attributes == {
        "agentic.hook.name": "guard",
        "agentic.hook.event": "PreToolUse",
        "agentic.hook.decision": "block",
    }
