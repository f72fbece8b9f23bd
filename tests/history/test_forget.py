"""history forget."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.history.helpers import all_bytes, answer, exported, single_spans, store, summary, write
from tests.support.data import SAMPLES
from tests.support.otlp import spans_in
from tests.support.receiver import Receiver
from tests.support.run import cli
from tests.support.transcripts import START, Transcript, history

FILTERS = [
    ("--project", "zanzibar"),
    ("--session", "sess-quokka"),
    ("--before", "2026-05-21"),
    ("--since", "2026-05-20", "--until", "2026-05-20"),
]
WORDS = (b"zanzibar", b"quokka", b"the merger", b"branch-ocelot")


@pytest.fixture
def secret(usual):
    """A session that is to be forgotten, beside one of the next day that is not."""
    Transcript("kept", start=START + timedelta(days=1)).turn().save(usual)
    session = Transcript("sess-quokka", cwd="/home/dev/zanzibar", gitBranch="branch-ocelot")
    session.user("Plan the merger").tool("Read", "toolu_m").answer().close()
    session.user().tool("Read", "toolu_n").save(usual)
    return session


@pytest.mark.parametrize("chosen", FILTERS)
def test_nothing_of_it_is_left(secret, usual, chosen):
    """Neither its figures nor its words stay, in any table or free page."""
    answer("history", "add", usual, "--own", "--content", "full")
    assert all(word in all_bytes() for word in WORDS)

    gone = answer("history", "forget", *chosen)

    assert (gone["tasks"], gone["sessions"], gone["projects"]) == (2, 1, ["zanzibar"])
    assert summary("--content", "full") == summary(usual / "kept.jsonl")
    assert [word for word in WORDS if word in all_bytes()] == []


@pytest.mark.parametrize("chosen", FILTERS)
def test_it_does_not_come_back(secret, usual, tmp_path, chosen):
    """Not when its log grows, is copied or added, nor through OTLP, and no new backend gets it."""
    answer("history", "forget", *chosen)

    secret.tool("Bash", "toolu_late").answer().save(usual)
    secret.save(usual, "moved/copy.jsonl")
    answer("history", "add", secret.save(tmp_path / "backup"), "--own")
    out = exported(tmp_path / "otlp", tmp_path / "backup", "--trace-per", "session")
    for number, span in enumerate(reversed(single_spans(out))):
        write(tmp_path / f"in/{number:02}.jsonl", [span])
    answer("history", "add", tmp_path / "in", "--own")

    assert summary() == summary(usual / "kept.jsonl")
    sent = spans_in(exported(tmp_path / "out", "--include-imported"))
    assert {span.attributes["session.id"] for span in sent} == {"kept"}


def test_new_work_on_a_forgotten_project_is_kept(secret, usual):
    """Forgetting is about the past."""
    answer("history", "forget", "--project", "zanzibar")

    Transcript("new", start=datetime.now(UTC), cwd="/home/dev/zanzibar").turn().save(usual)

    assert sorted(task["project"] for task in answer("query")["tasks"]) == ["shop", "zanzibar"]


def test_work_with_no_date(home):
    """What is there goes with --before, and what comes later is not taken for old."""
    folder = home / ".cursor/projects/shop/agent-transcripts"
    said = {"message": {"content": [{"type": "text", "text": "<user_query>Hi</user_query>"}]}}
    turn = [{"role": "user"} | said, {"role": "assistant"} | said]
    write(folder / "c1/c1.jsonl", turn)
    assert answer("history", "forget", "--before", "2026-01-01")["first"].startswith("2000")

    said["message"]["content"][0]["text"] = "<user_query>Something else</user_query>"
    write(folder / "c2/c2.jsonl", turn)

    assert [task["session"] for task in answer("query")["tasks"]] == ["c2"]


@pytest.mark.parametrize(("session", "tasks"), [("first", 1), ("resumed", 2)])
def test_a_resumed_session_and_its_original(usual, session, tasks):
    """The copied turns belong to the original, and go or stay with it."""
    first = Transcript("first").turn().turn()
    first.save(usual)
    resumed = Transcript("resumed", start=first.now)
    resumed.records = list(first.records)
    resumed.turn(3).save(usual)

    answer("history", "forget", "--session", session)

    assert [task["tool_calls"] for task in answer("query")["tasks"]] == [[3], [1, 1]][tasks - 1]


def test_imported_work_is_forgotten_too(secret, usual, tmp_path):
    """It needs no log."""
    out = exported(tmp_path / "otlp", usual)
    shutil.rmtree(usual)
    answer("history", "add", out)

    result = cli("history", "forget", "--project", "Zanzibar")

    assert result.stdout == "Forgot 2 tasks in 1 session, 2026-05-20.\nProjects: zanzibar\n"
    assert summary()["tasks"] == 1


def test_dry_run(secret):
    """It says what would go, and the file stays as it is."""
    answer("query")
    before = store().read_bytes()

    result = cli("history", "forget", "--before", "2027-01-01", "--dry-run")

    assert result.stdout.startswith("Would forget 3 tasks in 2 sessions, 2026-05-20 to 2026-05-21")
    assert store().read_bytes() == before


@pytest.mark.parametrize(
    "flags", [(), ("--before", "soon"), ("--since", "2026-06-01", "--before", "2026-05-01")]
)
def test_it_needs_a_filter(secret, monkeypatch, flags):
    """A date that the settings give for reports is none."""
    monkeypatch.setenv("OTEL_BRIDGE_SINCE", "2026-01-01")

    assert cli("history", "forget", *flags).exit_code == 2
    assert summary()["tasks"] == 3


def test_filters_narrow_each_other(secret):
    """Only a task that fits them all goes."""
    result = cli("history", "forget", "--project", "shop", "--before", "2026-05-21")

    assert "No task in the history fits" in result.stdout
    assert summary()["tasks"] == 3


def test_a_filter_may_be_repeated(usual):
    """A task goes if it fits any of the values."""
    history(usual)

    assert answer("history", "forget", "--session", "s0", "--session", "s2")["tasks"] == 4
    assert {task["session"] for task in answer("query")["tasks"]} == {"s1"}


def test_a_project_and_its_repository(usual):
    """--project says what stays in the repository's other folders, and --repo takes that."""
    for session, folder in enumerate(("acme", "acme/frontend", "acme/.worktrees/fix", "other")):
        Transcript(f"s{session}", cwd=f"/home/dev/{folder}").turn().save(usual)

    said = cli("history", "forget", "--project", "acme").stdout
    assert "Left: 2 tasks in other folders of the repository acme." in said
    assert answer("history", "forget", "--repo", "acme")["tasks"] == 2

    Transcript("late", cwd="/home/dev/acme/docs").turn().save(usual)
    assert [task["project"] for task in answer("query")["tasks"]] == ["other"]


def test_a_stand_in_does_not_take_its_place(home):
    """Cursor's transcript is hidden behind the hook log of its conversation, and has no project."""
    answer("history", "add", SAMPLES / "cursor-hooks/all-fields", "--own")
    tasks = answer("query")["tasks"]
    said = {"message": {"content": [{"type": "text", "text": "<user_query>Hi</user_query>"}]}}
    session, turn = tasks[0]["session"], [{"role": "user"} | said, {"role": "assistant"} | said]
    write(home / f".cursor/projects/x/agent-transcripts/{session}/{session}.jsonl", turn)
    assert summary()["tasks"] == len(tasks)

    answer("history", "forget", "--project", tasks[0]["project"])

    assert spans_in(exported("out")) == []


def test_a_value_that_a_message_quotes(secret, usual):
    """It goes with the work, and is not stored again while the bad record is still reported."""
    secret.user(timestamp="noon at the merger").save(usual)
    assert "noon at the merger" in cli("query").stderr

    answer("history", "forget", "--project", "zanzibar")

    assert b"the merger" not in all_bytes()
    assert "is not a time" in cli("query").stderr
    assert b"the merger" not in all_bytes()


def test_a_filter_that_looks_into_tasks(usual):
    """Just the tasks that fit go, and stay out when their log is read again."""
    session = Transcript().turn(0).user().tool("Bash", "toolu_b").answer().close()
    session.save(usual)

    assert answer("history", "forget", "--tool", "bash", "--session", "s1")["tasks"] == 1

    session.turn(2).save(usual, "copy.jsonl")
    assert sorted(task["tool_calls"] for task in answer("query")["tasks"]) == [0, 2]


def test_the_start_of_a_name_is_not_enough(usual):
    """A question may be generous, but this cannot be undone."""
    history(usual)

    assert answer("history", "forget", "--session", "s")["tasks"] == 0
    assert answer("history", "forget", "--session", "s", "--tool", "read")["tasks"] == 0
    assert cli("history", "forget", "--trace", "a").exit_code == 2


def test_what_waits_in_the_fallback(secret):
    """It was kept while the endpoint was down, and is not sent once it is back."""
    with Receiver() as gone:
        sending = ("replay", "--endpoint", gone.url, "--retry-for", 0, "--settle", 0)
    assert cli(*sending).exit_code == 3

    answer("history", "forget", "--project", "zanzibar")

    assert b"zanzibar" not in all_bytes()
    with Receiver(port=int(gone.url.rpartition(":")[2])) as back:
        assert cli(*sending).exit_code == 0
    assert [span.attributes["session.id"] for span in back.spans] == ["kept"] * 4


def test_a_word_of_a_stored_prompt(usual):
    """That no task fits must not be taken to mean that the word is not stored."""
    Transcript().user("my key is hunter2").answer().close().save(usual)
    exported("out", "--content", "full")

    assert "only at --content full" in cli("history", "forget", "--grep", "hunter2").stderr
    assert answer("history", "forget", "--grep", "hunter2", "--content", "full")["tasks"] == 1


@pytest.mark.parametrize(
    ("chosen", "tasks"), [(("--repo", "none"), 0), (("--label", "service.name=claude-code"), 1)]
)
def test_it_takes_what_a_question_lists(usual, chosen, tasks):
    """Work with no repository is not in one called none, and a service's name is a label."""
    Transcript(cwd=None).turn(0).save(usual)

    assert (summary(*chosen)["tasks"], answer("history", "forget", *chosen)["tasks"]) == (
        tasks,
    ) * 2
