"""A filled-in rubric or quality document, as a check with an event for each score."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from otel_bridge.inputs.markdown import Table, tables
from otel_bridge.inputs.prose import Section, items, labelled, topic
from otel_bridge.model import Event, Node
from otel_bridge.readers.judgements import given, judge, label, score
from otel_bridge.sources.harness.documents import Document, cell, column, is_blank, mark, mark_in

_OVERALL = ("overall", "overall score", "overall grade", "total", "total score", "final score")
_SCALE = re.compile(
    r"(?<![\d-])[01] ?(?:-|\u2013|to) ?(\d{1,3})(?![\d-])|(?:out of |/ ?)(\d{1,3})\b"
)
_VERDICT = re.compile(r"\W{0,4}(accept|revise|block|pass|fail|reject|approve)(?:e?d)?\b", re.I)
_TICKED = re.compile(r"\[[xX\u2713\u2714]\] ?")


@dataclass(slots=True)
class Rubric:
    """`node` and its events are not yet dated."""

    node: Node
    name: str
    date: int | None


def _top(*texts: str) -> float | None:
    match = next(filter(None, map(_SCALE.search, texts)), None)
    return float(match[1] or match[2]) if match else None


def _table_scores(table: Table, section: Section, document: Document) -> Iterator[Event]:
    scores = column(table, "score", "grade", "rating")
    names = column(table, "criterion", "criteria", "category", "dimension")
    if scores is None or names is None or scores == names:
        document.diagnostics.skip("tables in rubrics that hold no scores")
        return
    remarks = column(table, "notes", "note", "evidence", "rationale", "comments", "justification")
    top = _top(table.header[scores], section.title)
    for number, (line, row) in enumerate(table.rows, 1):
        name, text = cell(row, names), cell(row, scores)
        if row == table.header or not any(row):
            continue
        if is_blank(text):
            document.diagnostics.skip("rubric rows with no score")
            continue
        found = mark(text)
        word = _VERDICT.match(text)
        if found is None and word is None:
            document.diagnostics.bad(
                document.file, line, "the score is neither a number nor a grade"
            )
            continue
        value, own_top, grade = found or (None, None, word and word[1].lower())
        if topic(name) in _OVERALL:
            yield score("overall", 0, "overall", value, own_top, grade, cell(row, remarks))
        else:
            unnamed = f"criterion-{number}"
            name = label(name or unnamed, unnamed)
            yield score(name, 0, "criterion", value, own_top or top, grade, cell(row, remarks))


def _revisions(section: Section) -> Iterator[Event]:
    for _, text in items(section.lines):
        name, value = labelled(text) or ("", "")
        found = mark(value)
        if not (found and (found.top or "score" in name)):
            found = mark_in(text)
        if found:
            yield score("overall", 0, "revision", *found, text)


def _verdict(document: Document) -> str | None:
    """A template lists every verdict, so one counts only when it is ticked or stands alone."""
    choices = [document.text("verdict", "final verdict") or ""]
    for section in document.sections:
        if topic(section.title) in ("verdict", "final verdict"):
            choices += [text for _, text in items(section.lines)]
    ticked = [choice[tick.end() :] for choice in choices if (tick := _TICKED.match(choice))]
    words = set()
    for choice in ticked or (choice for choice in choices if not choice.startswith("[")):
        for part in re.split(r"[/|]| or ", choice[:40]):
            if match := _VERDICT.match(part):
                words.add(match[1].lower().replace("approve", "approved"))
    return words.pop() if len(words) == 1 else None


def rubric(document: Document) -> Rubric | None:
    """None for a rubric that only defines its grades, or that nobody has filled in."""
    events: list[Event] = []
    for section in document.sections:
        for table in tables(section.lines):
            events += _table_scores(table, section, document)
        if topic(section.title).startswith("revision"):
            events += _revisions(section)
    overall = document.field(*_OVERALL)
    if overall and not any(e.attributes["agentic.evaluation.kind"] == "overall" for e in events):
        if found := mark(overall[1]):
            events.append(score("overall", 0, "overall", *found))
        else:
            document.diagnostics.skip("overall lines in rubrics that hold no score")
    verdict = _verdict(document)
    if not events and not verdict:
        document.diagnostics.skip("rubrics that are not filled in")
        return None
    date, evaluator = document.date(), document.text("evaluator", "reviewer")
    subject = document.text("component", "project")
    # A rubric that is scored again is a new evaluation; one whose notes are reworded is not.
    results = [
        [event.attributes.get(f"gen_ai.evaluation.{part}") for event in events]
        for part in ("name", "score.value", "score.label")
    ]
    key = f"harness:rubric:{document.name}:{subject}:{date}:{evaluator}:{verdict}:{results}"
    node = Node("check", key, "rubric", 0, 0, "unknown", events=events, estimated=True)
    name = document.name or subject or ""
    node.attributes = given(
        {
            "agentic.contract.title": name,
            "agentic.check.description": subject,
            "agentic.evaluation.evaluator": evaluator,
        }
    )
    if verdict:
        judge(node, verdict)
    return Rubric(node, name, date)
