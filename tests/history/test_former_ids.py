"""Release 0.2 made some ids from prompts and replies. What it stored is still recognised."""

import shutil
from operator import itemgetter
from pathlib import Path

import pytest

from tests.history.helpers import answer, exported, summary
from tests.sources.reading import write
from tests.sources.test_codex_stream import busy_run, command, stream
from tests.sources.test_cursor_transcripts import FOLDER, busy_conversation, says, user, uses
from tests.support.data import DATA
from tests.support.otlp import spans_in, totals
from tests.support.run import replayed

STORED = DATA / "release-0.2/cursor"
LAST_TURN = [user("Go on"), uses("Read")]


def conversations(home, *more):
    """What release 0.2 read. It sent both, and then forgot the one called gone."""
    write(home / ".cursor" / FOLDER / "kept.jsonl", [*busy_conversation(), *LAST_TURN, *more])
    write(home / ".cursor" / FOLDER / "gone.jsonl", [user("Hi", None), says()])
    return home / ".cursor"


@pytest.mark.parametrize(
    ("name", "make", "other"),
    [
        (f"{FOLDER}/one.jsonl", busy_conversation, "yes"),
        ("nameless.jsonl", busy_conversation, "is 1234 the pin"),
        ("exec.jsonl", busy_run, "yes"),
        ("killed.jsonl", lambda text: busy_run(text)[:-1], "is 1234 the pin"),
    ],
)
def test_no_id_depends_on_the_words(name, make, other):
    """Nor on their length, where the log has anything else to tell its work by."""
    one, two = (
        {(s.trace, s.id) for s in replayed(write(name, make(text)), "--settle", 0).spans}
        for text in ("is 4711 the pin", other)
    )
    assert one == two != set()


@pytest.mark.parametrize("named", [False, True])
def test_a_destination_gets_only_what_is_new(home, named):
    """A later call of a turn that it has goes under the span that it was sent."""
    logs, out = conversations(home, says()), shutil.copytree(STORED / "out", Path("out"))

    sent = answer("replay", *[logs] * named, "--out", out, "--settle", 0)

    assert (sent["spans"], sent["skipped"]) == (1, {})
    spans = {(span.trace, span.id): span.parent for span in spans_in(out)}
    assert all((trace, parent) in spans for (trace, _), parent in spans.items() if parent)


def test_a_history_counts_it_once_and_under_the_new_ids(home):
    """What it forgot stays out, also when it comes in OTLP files."""
    (state := home / ".local/state/otel-bridge").mkdir(parents=True)
    shutil.copy(STORED / "history.sqlite", state)
    kept = conversations(home) / FOLDER / "kept.jsonl"

    assert summary()["tasks"] == 4
    answer("history", "add", STORED / "out")

    assert summary() == summary(kept)
    assert spans_in(exported("new", "--include-imported")) == replayed(kept, "--settle", 0).spans


def counts():
    return itemgetter("tasks", "model_calls", "tool_calls", "tokens")(summary())


def ids_in(folder):
    return {own for span in spans_in(folder) for own in (span.trace, span.id)}


def runs(home):
    """What release 0.2 read and sent of `codex exec --json`: a run, its resumption, and a stray."""
    resumed = stream(command(0, text="ls"), total=(2500, 0, 130))
    for number, lines in enumerate((busy_run(), resumed, stream(command(0, text="id"))[1:])):
        write(home / f".codex/sessions/{number}.jsonl", lines)
    return home / ".codex"


@pytest.fixture(params=[("cursor", conversations), ("codex-exec", runs)])
def upgraded(request, home):
    """Puts release 0.2's history in place, and gives what it sent and what makes its logs."""
    name, logs = request.param
    (state := home / ".local/state/otel-bridge").mkdir(parents=True)
    shutil.copy(STORED.with_name(name) / "history.sqlite", state)
    return shutil.copytree(STORED.with_name(name) / "out", Path("out")), lambda: logs(home)


@pytest.mark.parametrize("named", [False, True])
def test_work_whose_log_is_gone(upgraded, named):
    """A new destination gets it under other ids, and nobody gets it twice if the log comes back."""
    out, logs = upgraded
    before, sent = counts(), totals(spans_in(exported("new")))
    assert sent[0] == before[1] > 0
    assert ids_in("new").isdisjoint(ids_in(out))
    assert "--include-imported" not in str(answer("replay", "--out", out, "--settle", 0))
    assert answer("replay", "--out", out, "--include-imported", "--settle", 0)["spans"] == 0

    path = logs()
    for forgotten in path.rglob("gone.jsonl"):
        forgotten.unlink()

    for folder in (out, "new"):
        assert answer("replay", *[path] * named, "--out", folder, "--settle", 0)["spans"] == 0
    assert counts() == before


def test_a_conversation_that_was_rewound_before_the_upgrade(home):
    """The calls that only the history still has are not sent again."""
    (state := home / ".local/state/otel-bridge").mkdir(parents=True)
    shutil.copy(STORED / "history.sqlite", state)
    out = shutil.copytree(STORED / "out", Path("out"))
    write(home / ".cursor" / FOLDER / "kept.jsonl", busy_conversation()[:2])

    assert answer("replay", "--out", out, "--settle", 0)["spans"] == 0


def test_a_codex_run_that_was_sent_before_its_end(home):
    """It is still one task."""
    for lines in busy_run()[:-3], busy_run():
        exported("out", write("exec.jsonl", lines))

    assert len({span.trace for span in spans_in("out")}) == 1
    assert totals(spans_in("out")) == totals(replayed("exec.jsonl").spans)


def test_run_that_resumes_what_release_0_2_sent():
    """Read alone, it adds only what the thread's total has risen by."""
    out = shutil.copytree(STORED.with_name("codex-exec") / "out", Path("out"))
    before = totals(spans_in(out))

    answer("replay", write("exec.jsonl", stream(command(0), total=(4500, 0, 200))), "--out", out)

    after = totals(spans_in(out))
    assert (after[2] - before[2], after[5] - before[5]) == (2000, 70)
