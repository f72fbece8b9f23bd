import json
import shutil
from pathlib import Path

import pytest

from tests.support.data import SAMPLES, assert_golden
from tests.support.otlp import outline, spans_in, with_role
from tests.support.run import cli, replayed

FOLDER = SAMPLES / "observe"
LOG = FOLDER / "_logs/generate-2026-03-18-1.md"
SCORES = "M:8 P:5 C:7 I:8 C:9"


def changed(old, new):
    text = LOG.read_text()
    assert old in text
    Path("log.md").write_text(text.replace(old, new))
    return replayed("log.md")


def scores(span):
    found = (event.attributes for event in span.events)
    return {one["gen_ai.evaluation.name"]: one["gen_ai.evaluation.score.value"] for one in found}


def flags(spans):
    events = (event for span in spans for event in span.events if event.name == "agentic.flag")
    return sorted(event.attributes["agentic.flag.text"] for event in events)


def test_golden():
    """The logs, their flags and the sibling project's variant give the recorded spans."""
    assert_golden("observe", replayed(FOLDER).golden())


def test_what_a_log_records():
    """The two scores called C go by position, and the signals have their own types."""
    (run,) = replayed(LOG).spans

    assert scores(run) == {
        "mirror": 8,
        "probe": 5,
        "challenge": 7,
        "illuminate": 8,
        "crystallize": 9,
    }
    assert run.attributes["agentic.skill.outcome"] == "partial"
    assert run.attributes["agentic.skill.first_attempt_pass"] is False
    assert run.attributes["agentic.skill.revision_rounds"] == 2
    assert run.attributes["agentic.skill.drift_count"] == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SCORES, "M: 8, P: 5, C: 7, I: 8, C: 9"),
        (SCORES, "M8 P5 C7 I8 C9"),
        (SCORES, "M:8/10 | P:5/10 | Ch:7/10 | I:8/10 | Cr:9/10"),
        (SCORES, "MIRROR=8 PROBE=5 CHALLENGE=7 ILLUMINATE=8 CRYSTALLIZE=9"),
        (f"Rubber Duck scores: {SCORES}", "Mirror: 8\n- Probe: 5\n- Rubber Duck: Ch:7 I:8 C:9"),
        ("- Revision rounds: 2", "* **Revision Rounds:** 2 (tone)"),
        ("## Drift Indicators", "### DRIFT INDICATORS:"),
        ("outcome: partial", 'Outcome: "Partial"'),
        ("first_attempt_pass: no", "first_attempt_pass: false"),
        ("---\nskill", "# Observation\n\n---\nskill"),
        ("\n", "\r\n"),
        ("- Contrarian angle", "\x1b[31m- Contrarian\x1b[0m angle\x00"),
    ],
)
def test_other_ways_to_write_it(old, new):
    """A model's own spelling of the template changes nothing."""
    assert changed(old, new).spans == replayed(LOG).spans


def test_a_missing_score_does_not_shift_the_others():
    """A C after the I is the last phase, whatever came before."""
    (run,) = changed(SCORES, "M:8 P:n/a I:6 C:9").spans

    assert scores(run) == {"mirror": 8, "illuminate": 6, "crystallize": 9}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (SCORES, "M:80 P:50", "rubber duck scores"),
        ("rounds: 2", "rounds: a few", "revision rounds"),
        ("2026-03-18", "03/04/2026", "ambiguous date"),
        ("outcome: partial", "outcome: great", "outcome: is not"),
    ],
)
def test_a_value_that_cannot_be_read_is_reported(old, new, cause):
    """The rest of the log still goes through."""
    result = changed(old, new)

    assert cause in json.dumps(result.summary)
    assert result.spans[0].attributes["agentic.skill.drift_count"] == 1


def test_scores_of_earlier_drafts_are_revisions():
    """Each phase has one result, however many drafts were scored."""
    (run,) = changed(SCORES, f"M:1 P:1 C:1 I:1 C:1, then {SCORES}").spans

    kinds = [event.attributes["agentic.evaluation.kind"] for event in run.events]
    assert kinds == ["revision"] * 5 + ["criterion"] * 5
    assert scores(run) == scores(replayed(LOG).spans[0])


def test_no_drift_counts_as_none():
    """The word None under the heading is not a sign of drift."""
    (run,) = changed("- Contrarian angle chosen three runs in a row", "None detected.").spans

    assert run.attributes["agentic.skill.drift_count"] == 0


def test_the_person_never_leaves():
    """The variant's address is in no output, even with all content."""
    result = replayed(FOLDER / "variant", "--content", "full")

    assert result.spans[0].attributes["agentic.skill.retention_rate"] == 0.5
    assert "example.com" not in result.text


def test_alike_runs_stay_apart_and_copies_do_not():
    """The number in the file's name tells a second run from a copy of the first."""
    for name in ("generate-2026-03-18-1.md", "generate-2026-03-18-1 copy.md", "x-2026-03-18-2.md"):
        shutil.copyfile(LOG, name)

    assert len(replayed(".").spans) == 2


def test_flags_join_the_one_run_of_their_day():
    """An amendment stands alone, and the example in the comment is no flag."""
    assert outline(replayed(FOLDER / "_logs").spans) == [
        "invoke_agent generate",
        "  check flag",
        "invoke_agent suggest-themes ERROR",
        "  check flag",
        "invoke_agent suggest-themes",
        "  check flag",
    ]


def test_later_flags_and_runs_follow_once():
    """A second run of the day takes the flag off the first, but that does not send it again."""
    logs = Path(shutil.copytree(FOLDER / "_logs", "_logs", copy_function=shutil.copyfile))
    cli("replay", logs, "--out", "out")
    before = flags(spans_in("out"))
    with (logs / "_flags.md").open("a") as file:
        file.write("- [2026-03-19] suggest-themes: again\n")
    (logs / "generate-2026-03-18-2.md").write_text(LOG.read_text().replace("pricing", "landing"))

    cli("replay", logs, "--out", "out")

    spans = spans_in("out")
    assert flags(spans) == sorted([*before, "again"])
    assert len(with_role(spans, "task")) == 4


def test_a_flag_of_another_form_is_reported():
    """It is named by its line."""
    Path("_flags.md").write_text("# Flags\n- [soon] fix it\n- [2026-03-18] visual: wrong layout\n")

    result = replayed("_flags.md")

    assert flags(result.spans) == ["wrong layout"]
    assert "the flag is not of the form" in json.dumps(result.summary)


@pytest.mark.parametrize(
    ("old", "new"), [("I:8", "\u0131:8"), ("relevant: yes", "relevant: ye\u017f")]
)
def test_letters_that_only_resemble_the_template(old, new):
    """Fuzzing found that a dotless i and a long s match when case is ignored."""
    (run,) = changed(old, new).spans

    assert scores(run)["probe"] == 5


def test_accents_in_either_unicode_form():
    """The run keeps its id when an editor decomposes its text."""
    assert changed("pricing", "cafe\u0301").spans == changed("pricing", "caf\u00e9").spans


def test_order_does_not_depend_on_where_the_folders_are(tmp_path):
    """Two folders that give no start time are read in the order of their names."""
    copies = [shutil.copytree(FOLDER, tmp_path / f"copy-{number}") for number in range(16)]

    orders = {tuple(span.id for span in replayed(copy).spans) for copy in copies}

    assert len(orders) == 1
