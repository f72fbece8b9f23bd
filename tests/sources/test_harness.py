import json
from pathlib import Path

import pytest

from otel_bridge.model import UNDATED
from tests.support.data import SAMPLES, assert_golden
from tests.support.otlp import outline, spans_in, with_role
from tests.support.run import cli, replayed

FOLDER = SAMPLES / "harness"
CONTRACT = (FOLDER / "sprint-contract.md").read_text()
RUBRIC = (FOLDER / "evaluator-rubric.md").read_text()
APP_LOG = (FOLDER / "app-log.jsonl").read_text()
FORM = """# Evaluator Rubric

| Category | Question | Score (0-2) | Notes |
|---|---|---|---|
| Speed | Is it quick? | {} | |

## Verdict

- {}Accept
- {}Revise
- {}Block
"""


def write(folder="sprint", **files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, f"{name}.log" if name == "app" else f"{name}.md").write_text(text)
    return folder


def events(spans, name):
    return [event.attributes for span in spans for event in span.events if event.name == name]


def scores(spans, kind="criterion"):
    parts = (
        "gen_ai.evaluation.name",
        "gen_ai.evaluation.score.value",
        "agentic.evaluation.score.max",
    )
    found = events(spans, "gen_ai.evaluation.result")
    return [tuple(map(one.get, parts)) for one in found if one["agentic.evaluation.kind"] == kind]


def terms(spans):
    (root,) = with_role(spans, "task")
    names = ("scope", "standards", "exclusions")
    return [root.attributes.get(f"agentic.contract.{name}") for name in names]


def test_golden():
    """A contract, its rubric and both shapes of log give the recorded spans."""
    assert_golden("harness", replayed(FOLDER).golden())


def test_a_sprint_is_one_trace():
    """Phases are stages, verification steps are checks, and scores and log lines are events."""
    spans = replayed(FOLDER).spans

    assert terms(spans) == [
        ["Coupon field on the cart page"],
        ["A valid code lowers the total", "An expired code shows a message"],
        ["Stacked coupons"],
    ]
    assert [line for line in outline(spans)[1:] if line[2] != " " and "runtime" not in line] == [
        "  stage Planning",
        "  stage Implementation",
        "  stage Review 1",
        "  stage Revision 1",
        "  stage Final Review",
        "  check step-1",
        "  check rubric",
    ]
    assert scores(spans) == [("Correctness", 5, 5), ("Edge cases", 4, 5), ("Accessibility", 4, 5)]
    assert scores(spans, "overall") == [("overall", 4.3, 5)]
    assert len(events(spans, "agentic.log")) == 5


@pytest.mark.parametrize(
    "text",
    [
        "# Sprint Contract: [S-1] X\n## Scope\n- a\n## Verification Standards\n- b c\n"
        "## Exceptions\n- d",
        "# SPRINT CONTRACT\n## 1. In scope\n* a\n## 2. Definition of Done\n"
        "1) b\n   c\n## 3. Non-goals\nd",
        "Sprint Contract\n===\n\n**Scope:** a\n\nDone means:\n\n- [ ] b c\n\nOut of scope:\n- d\n",
        "Sprint goal:\n- g\n\nScope:\n- a\n\nDone means:\n- b c\n\nExclusions:\n- d\n\nNotes:\n- e",
    ],
    ids=["lecture", "numbered", "labels", "untitled"],
)
def test_forms_of_contract(text):
    """Each gives its terms, a check of unknown outcome, and no invented date."""
    spans = replayed(write(contract=text)).spans

    assert terms(spans) == [["a"], ["b c"], ["d"]]
    (check,) = with_role(spans, "check")
    assert (check.attributes["agentic.outcome"], check.start) == ("unknown", UNDATED)


@pytest.mark.parametrize(
    ("note", "outcome"),
    [("accepted", "success"), ("rejected", "failed"), ("not accepted", "unknown")],
)
def test_the_last_phase_decides(note, outcome):
    """Only a verdict that stands as a clause of its own is taken for one."""
    (root,) = with_role(replayed(write(c=CONTRACT.replace("accepted", note))).spans, "task")

    assert root.attributes["agentic.outcome"] == outcome


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("**Date:** 2026-04-02", "- **Date**: April 2, 2026"),
        ("| 5 |", "| **5/5** |"),
        ("### Overall: 4.3 / 5", "**Overall score:** 4,3 out of 5 (13 / 3)"),
        ("| Criterion | Score | Notes |", "| CRITERION | SCORE (1-5) | Evidence |"),
        ("### Revision", "| File | Lines |\n|---|---|\n| a.ts | 3 |\n\n### Revision"),
    ],
)
def test_other_ways_to_write_a_rubric(old, new):
    """The spans are the same."""
    assert old in RUBRIC

    assert replayed(write(r=RUBRIC.replace(old, new))).spans == replayed(write(r=RUBRIC)).spans


@pytest.mark.parametrize(
    "text",
    [
        FORM.format("", "", "", ""),
        FORM.format("_", "[ ] ", "[ ] ", "[ ] "),
        "# Scoring Rubric\n\n| Dimension | A | B |\n|---|---|---|\n| Speed | Quick | Slow |\n",
    ],
)
def test_a_blank_rubric_holds_no_result(text):
    """It is counted and gives no span."""
    result = replayed(write(r=text))

    assert not result.spans
    assert "rubrics that are not filled in" in json.dumps(result.summary)


def test_a_filled_in_form():
    """A score of 0 is a score, and the ticked verdict is the outcome."""
    spans = replayed(write(r=FORM.format("0", "[ ] ", "[ ] ", "[x] "))).spans

    assert scores(spans) == [("Speed", 0, 2)]
    assert outline(spans) == ["invoke_workflow evaluation ERROR", "  check rubric ERROR"]


def test_grades_are_labels():
    """A quality document's letters are not turned into numbers."""
    text = "# Quality Document\n| Dimension | Grade |\n|--|--|\n| Tests | B+ |\n## Overall Grade: A"

    found = events(replayed(write(q=text)).spans, "gen_ai.evaluation.result")

    assert [one["gen_ai.evaluation.score.label"] for one in found] == ["B+", "A"]
    assert not any("gen_ai.evaluation.score.value" in one for one in found)


def test_a_bad_score_is_reported():
    """The other rows still go through."""
    result = replayed(write(r=RUBRIC.replace("| 5 |", "| 4-5 |")))

    assert len(scores(result.spans)) == 2
    assert "neither a number nor a grade" in json.dumps(result.summary)


def test_two_sprints_of_one_name_stay_apart():
    """Their terms differ, and each keeps the rubric of its own folder."""
    write("all/a", c=CONTRACT, r=RUBRIC)
    write("all/b", c=CONTRACT.replace("at checkout", "by mail"), r=RUBRIC.replace("| 5 |", "| 2 |"))

    rubrics = [span for span in replayed("all").spans if span.name == "check rubric"]

    assert len({span.trace for span in rubrics}) == 2


def test_rubrics_find_their_contract_by_title():
    """With several contracts in a folder, the title decides."""
    spans = replayed(write(a=CONTRACT.replace("Coupon", "Gift"), b=CONTRACT, r=RUBRIC)).spans

    (rubric,) = (span for span in spans if span.name == "check rubric")
    (root,) = (span for span in spans if span.id == rubric.parent)
    assert root.attributes["agentic.contract.title"] == "Coupon Codes"


def test_what_is_written_later_follows():
    """Phases, a rubric and log lines that come after the contract was sent all get out, once."""
    first_lines = "".join(APP_LOG.splitlines(keepends=True)[:2])
    cli("replay", write(c=CONTRACT.partition("| Review 1")[0], app=first_lines), "--out", "out")

    cli("replay", write(c=CONTRACT, r=RUBRIC, app=APP_LOG), "--out", "out")

    sent = sorted((span.trace, span.id) for span in spans_in("out"))
    assert sent == sorted((span.trace, span.id) for span in replayed("sprint").spans)


def test_a_log_from_another_day_is_not_the_sprints():
    """It gets a trace of its own."""
    spans = replayed(write(c=CONTRACT, r=RUBRIC, app=APP_LOG.replace("04-02", "06-02"))).spans

    kinds = [root.attributes["agentic.task.type"] for root in with_role(spans, "task")]
    assert kinds == ["sprint", "runtime_log"]


def test_console_noise_is_no_damage():
    """Banners, colours, printed objects and a process manager's labels pass --strict."""
    labelled = APP_LOG.replace('{"timestamp', '[main] {"timestamp')
    labelled = labelled.replace("}\n", "}\x1b[0m\n")
    text = "[vite] ready\n" * 80 + labelled + "{\n  port: 80\n}\n"

    result = replayed(write(app=text), "--strict")

    assert result.exit_code == 0
    assert result.spans == replayed(FOLDER / "app-log.jsonl").spans


def test_a_log_pasted_with_its_fence():
    """It is still a log."""
    spans = replayed(write(app=f"```json\n{APP_LOG}```\n")).spans

    assert spans == replayed(FOLDER / "app-log.jsonl").spans
