import json
from collections import Counter

import pytest
from msgspec.structs import replace

from otel_bridge.analysis import stages
from otel_bridge.otlp import spans as spans_module
from tests.join.job import dispatch, ledger
from tests.support.data import corpus
from tests.support.otlp import assert_sound, points_in, spans_in, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript

STEPS = {
    "r": ("Read", {"file_path": "a.py"}),
    "e": ("Edit", {"file_path": "a.py", "new_string": "b"}),
    "t": ("Bash", {"command": "pytest"}),
    "c": ("Bash", {"command": "git commit -m x"}),
}
ROUND = "rrrrreereeetttc"


def working(steps, session=None):
    session = session or Transcript().user()
    for step in steps:
        session.tool(STEPS[step][0], f"toolu_{len(session.records)}", STEPS[step][1])
    return session


def names(spans):
    return [s.name for s in sorted(with_role(spans, "stage"), key=lambda span: span.start)]


def widest_root(spans):
    children = Counter(span.parent for span in spans)
    return max(children[span.id] for span in spans if not span.parent)


def assert_whole(spans):
    """What holds of a task that went in parts, whose later spans may end after their parents."""
    own, parents = [span.id for span in spans], {span.parent for span in spans}
    assert len(own) == len(set(own)) and parents - {""} <= set(own)
    assert {span.id for span in with_role(spans, "stage")} <= parents


def test_a_long_task_has_stages(logs):
    """They are marked as a guess, and say what was done in them and what it cost."""
    working(ROUND * 2).answer().save(logs)

    spans = replayed(logs).spans

    assert names(spans) == [f"stage {name}" for name in ("explore", "edit", "verify", "ship")] * 2
    about = [span.attributes for span in with_role(spans, "stage")]
    assert all(stage["otel_bridge.stage.inferred"] for stage in about)
    assert about[1]["agentic.tools.most_called"] == ["Edit .py x5", "Read .py x1"]
    total = with_role(spans, "task")[0].attributes["agentic.cost.total_usd"]
    assert sum(stage["agentic.cost.total_usd"] for stage in about) == pytest.approx(total)


def test_a_commit_whose_command_was_not_stored(logs, monkeypatch):
    """Release 0.2 kept only the commit's id, which is enough to tell that work was shipped."""
    monkeypatch.setattr("otel_bridge.readers.tool_call.Call.note_text", lambda *_: None)
    session = working("r" * 16)
    session.tool("Bash", "toolu_c", STEPS["c"][1], content="[main 1234abc] x").answer().save(logs)

    assert names(replayed(logs).spans) == ["stage explore", "stage ship"]


def test_a_short_task_has_none(logs):
    """It fits on a screen as it is."""
    working("rrreeetttc").answer().save(logs)

    assert names(replayed(logs).spans) == []


@pytest.mark.parametrize("steps", ["r" * 2000, "retc" * 500, "ec" * 200], ids=len)
def test_no_root_has_over_forty_children(logs, steps):
    """That holds however long the task is, and however often its work changes."""
    working(steps).answer().save(logs)

    assert 5 < widest_root(replayed(logs).spans) <= 40


def test_a_long_list_of_things_to_do(logs):
    """Logged stages are kept, and go inside inferred ones when there are too many."""
    session = Transcript().user()
    for item in range(60):
        todos = [{"content": str(n), "status": "in_progress" * (n == item)} for n in range(60)]
        working("e", session.tool("TodoWrite", f"toolu_todo_{item}", {"todos": todos}))
    session.answer().save(logs)

    spans = replayed(logs).spans

    assert sum("todo" in name for name in names(spans)) == 60
    assert widest_root(spans) <= 40


def test_a_root_with_no_calls_of_its_own(logs):
    """A ledger's many dispatches are grouped too, and its figures stay as they were."""
    rows = [dispatch("dev", n, n + 1, id=f"d{n}", stage_id=None) for n in range(90)]
    ledger(logs, *rows, finished=False)

    spans = replayed(logs).spans

    assert_sound(spans)
    assert len(with_role(spans, "dispatch")) == 90
    assert (widest_root(spans) <= 40, set(names(spans))) == (True, {"stage delegate"})
    groups = json.loads(cli("query", logs, "--by", "stage", "--json").stdout)["groups"]
    assert "delegate" not in {group["stage"] for group in groups}


def test_a_session_of_many_tasks(logs):
    """They are grouped too, and are still the same tasks in metrics, in `show` and read back."""
    session = Transcript()
    for steps in ["r", "e", "tc"] * 20:
        working(steps, session.user()).answer()
    session.save(logs)

    per_session = "--trace-per", "session", "--settle", "0"
    cli("replay", logs, "--out", "out", "--signals", "traces,metrics", *per_session)

    assert_sound(spans := spans_in("out"))
    assert (len(with_role(spans, "task")), widest_root(spans) <= 40) == (60, True)
    assert not [point for point in points_in("out") if "stage" in point.labels]
    own, read = (json.loads(cli("query", at, "--json").stdout)["summary"] for at in (logs, "out"))
    assert (own["tasks"], own["tokens"]) == (read["tasks"], read["tokens"])
    assert "stage " in cli("show", "s1", logs).stdout


def test_real_roots_fit():
    """The costliest task has few enough children for one screen."""
    spans = replayed(corpus("")).spans

    top = max(spans, key=lambda span: span.attributes.get("agentic.cost.total_usd", 0))
    assert widest_root(spans) <= 40
    assert 10 < sum(span.parent == top.id for span in spans) <= 25


def test_a_task_that_grows_keeps_its_stages(logs):
    """Every span ends up under the parent that it has when the task is sent whole."""
    session = working(ROUND * 2)
    for more in ("", "rrr", "rree", ROUND):
        working(more, session).save(logs)
        cli("replay", logs, "--out", "pieces")

    pieces, whole = spans_in("pieces"), replayed(logs).spans

    assert_whole(pieces)
    assert {s.id: s.parent for s in pieces} == {s.id: s.parent for s in whole}


@pytest.mark.parametrize("first", ["rrrre", ROUND * 2], ids=["short", "from release 0.2"])
def test_a_task_that_was_sent_without_stages(logs, monkeypatch, first):
    """No stage is made around spans that were sent, and only later work gets any."""
    session = working(first)
    session.save(logs)
    with monkeypatch.context() as earlier:
        earlier.setattr(stages, "LONG", 10**9)
        cli("replay", logs, "--out", "out")
    before = spans_in("out")
    cli("replay", logs, "--out", "out")
    assert spans_in("out") == before

    for _ in range(2):
        working(ROUND, session).save(logs)
        cli("replay", logs, "--out", "out")

    assert_whole(spans := spans_in("out"))
    assert len(names(spans)) >= 6
    assert len(with_role(spans, "tool_call")) == len(first) + 2 * len(ROUND)


def test_a_stage_that_the_backend_lost_is_sent_again(logs, jaeger, monkeypatch):
    """Its calls arrived, and must not be left without their parent."""
    working(ROUND * 2).answer().save(logs)
    whole, encode = replayed(logs).spans, spans_module.as_json

    def without_stages(span):
        """Puts each stage in another trace, so that it is accepted and never found."""
        lost = span.name.startswith("stage")
        return encode(replace(span, trace_id=b"x" * 16) if lost else span)

    to = "--endpoint", jaeger.http_endpoint, "--protocol", "http/json"
    with monkeypatch.context() as losing:
        losing.setattr(spans_module, "as_json", without_stages)
        cli("replay", logs, *to)
    before = jaeger.spans(whole[0].trace)

    cli("verify", *to, "--repair", "--query-url", jaeger.query_url, "--wait", "0")

    assert len(before) == len(whole) - 8
    assert sorted(s["spanId"] for s in jaeger.spans(whole[0].trace)) == sorted(s.id for s in whole)


def test_they_enter_no_figure(logs):
    """A ledger's stages are counted, and not those of the long run that is joined to it."""
    ledger(logs / "brain", dispatch("dev", 0, 200, agent_run_id="a2f00d02"))
    working(ROUND * 2, Transcript(agent="a2f00d02").user()).answer().save(logs)

    cli("replay", logs, "--out", "out", "--signals", "traces,metrics")

    assert_sound(spans := spans_in("out"))
    assert len(names(spans)) == 9
    stage_points = [point for point in points_in("out") if "stage" in point.labels]
    assert {point.labels["stage"] for point in stage_points} == {"build"}
    for paths in (logs, "out"):
        groups = json.loads(cli("query", paths, "--by", "stage", "--json").stdout)["groups"]
        assert {g["stage"] for g in groups if "inferred" not in str(g["stage"])} - {None} == {
            "build"
        }


def test_otlp_files_give_the_same_trace(logs):
    """The stages that they hold are not doubled."""
    working(ROUND * 2).answer().save(logs)
    cli("replay", logs, "--out", "otlp")
    (trace,) = {span.trace for span in spans_in("otlp")}

    shown = [cli("show", trace, *paths).stdout for paths in ([logs], ["otlp"], [logs, "otlp"])]

    assert shown[0] == shown[1] == shown[2]
    assert shown[0].count("(a guess)") == 8
