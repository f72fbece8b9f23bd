"""Release 0.2 made Cursor's ids from prompts and replies. What it stored is still recognised."""

import shutil
from pathlib import Path

import pytest

from tests.history.helpers import answer, exported, summary
from tests.sources.reading import write
from tests.sources.test_cursor_transcripts import FOLDER, busy_conversation, says, user, uses
from tests.support.data import DATA
from tests.support.otlp import spans_in
from tests.support.run import replayed

STORED = DATA / "release-0.2/cursor"
LAST_TURN = [user("Go on"), uses("Read")]


def conversations(home, *more):
    """What release 0.2 read. It sent both, and then forgot the one called gone."""
    write(home / ".cursor" / FOLDER / "kept.jsonl", [*busy_conversation(), *LAST_TURN, *more])
    write(home / ".cursor" / FOLDER / "gone.jsonl", [user("Hi", None), says()])
    return home / ".cursor"


def test_no_id_depends_on_the_words():
    """Not even where the file has lost its name."""
    for name in (f"{FOLDER}/one.jsonl", "nameless.jsonl"):
        one, other = (
            replayed(write(name, busy_conversation(f"is {pin} the pin")), "--content", "none").text
            for pin in (4711, 1234)
        )
        assert one == other != ""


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
