"""One observation log: what came of one run of a skill."""

import re

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields, to_boolean, to_number
from otel_bridge.inputs.limits import quoted
from otel_bridge.inputs.markdown import Document, Line
from otel_bridge.inputs.prose import items, labelled, sections, topic, unmarked
from otel_bridge.inputs.times import day, parse_time
from otel_bridge.model import UNDATED, Node, Outcome
from otel_bridge.readers.judgements import given, label, score

# A partial result is neither of the two, and `agentic.skill.outcome` keeps the word.
OUTCOMES: dict[str, Outcome] = {
    "success": "success",
    "partial": "unknown",
    "failure": "failed",
    "failed": "failed",
}
_PHASES = ("mirror", "probe", "challenge", "illuminate", "crystallize")
_TOP_SCORE = 10.0
_SCORE = re.compile(
    r"\b(mirror|probe|challenge|illuminate|crystalli[sz]e|ch|cr|[mpci]) ?[:=]? ?"
    r"(\d{1,3}(?:\.\d{1,3})?(?!\d)|n/?a\b|[-\u2013\u2014?])",
    re.I | re.A,
)
_EXPERT = re.compile(
    r"[\s(,;\u2013\u2014-]{0,5}relevant[:?]{0,2} ?(yes|no|true|false)\b", re.I | re.A
)
_NOTHING = re.compile(r"(none|n/?a|no drift|nothing|-)( (detected|observed|noted|found))?\.?", re.I)
_COUNT = re.compile(r"\d{1,4}(?![\d.,-]\d)(?!\d)")
_HEADINGS = {
    "task": "task",
    "result": "result",
    "results": "result",
    "quality signals": "signals",
    "drift indicators": "drift",
    "system drift indicators": "drift",
}


def logged_time(value: object, file: str, line: int, diagnostics: Diagnostics) -> int:
    """The logs give a bare date, which needs no remark about its zone."""
    try:
        return parse_time(value, diagnostics if ":" in str(value) else Diagnostics())
    except ValueError as error:
        diagnostics.bad(file, line, f"timestamp: {error}")
        return UNDATED


def _add_scores(node: Node, text: str) -> bool:
    """The initial C stands for two phases, so the scores are told apart by their order."""
    found = _SCORE.findall(text)
    position, events = 0, []
    for initial, value in found:
        stem = initial.lower()[:3]
        order = (*range(position, len(_PHASES)), *range(position))
        position = next(index for index in order if _PHASES[index].startswith(stem))
        if value[0].isdigit():
            if float(value) > _TOP_SCORE:
                return False
            name = _PHASES[position]
            events.append(score(name, node.start, "criterion", float(value), _TOP_SCORE))
        position += 1
    node.events += events
    # Where each draft was scored, only the last score of a phase is its result.
    final = {event.attributes["gen_ai.evaluation.name"]: event for event in events}
    for event in events:
        if event is not final[event.attributes["gen_ai.evaluation.name"]]:
            event.attributes["agentic.evaluation.kind"] = "revision"
    return bool(found)


def _add_signal(node: Node, name: str, value: str) -> bool:
    """Take in a signal that has an attribute of its own; False if its value makes no sense."""
    attributes = node.attributes
    if name == "revision rounds":
        count = _COUNT.match(value)
        if count:
            attributes["agentic.skill.revision_rounds"] = int(count[0])
        return count is not None
    if name == "decontamination triggers":
        triggers = [part.strip() for part in re.split("[,;]", value) if part.strip()]
        attributes |= given({"agentic.skill.decontamination_triggers": triggers})
    elif name == "expert loaded":
        relevant = _EXPERT.search(value)
        attributes["agentic.skill.expert"] = value[: relevant.start()] if relevant else value
        if relevant:
            attributes["agentic.skill.expert_relevant"] = to_boolean(relevant[1])
    elif name == "first attempt pass":
        try:
            passed = to_boolean(value.partition(" ")[0].strip(".,;"))
        except ValueError:
            return False
        attributes.setdefault("agentic.skill.first_attempt_pass", passed)
    else:
        return _add_scores(node, value)
    return True


def _add_signals(node: Node, lines: list[Line], file: str, diagnostics: Diagnostics) -> None:
    others = []
    for line, text in items(lines):
        name, value = labelled(text) or ("", "")
        known = name.startswith("rubber duck") or name in (
            "revision rounds",
            "decontamination triggers",
            "expert loaded",
            "first attempt pass",
        )
        if name in _PHASES:
            known, value = True, text
        if not known or not value or _NOTHING.fullmatch(value):
            others.append(text)
        elif not _add_signal(node, name, value):
            diagnostics.bad(file, line, f"the value of {quoted(name)} cannot be read")
            others.append(text)
    node.attributes |= given({"agentic.skill.signals": others})


def _share(row: Fields, key: str) -> float | None:
    """A share from 50%, 0.5 or 50."""
    text = row.text(key)
    if text is None or _NOTHING.fullmatch(text):
        return None
    try:
        number = to_number(text.removesuffix("%"))
    except ValueError as error:
        row.bad(f"{key}: {error}")
        return None
    return number / 100 if text.endswith("%") or number > 1 else float(number)


def _add_body(node: Node, body: list[Line], file: str, diagnostics: Diagnostics) -> None:
    parts: dict[str, list[Line]] = {}
    current, level = "", 0
    for section in sections(body):
        if heading := _HEADINGS.get(topic(section.title)):
            current, level = heading, section.level
        elif section.level <= level or not current:
            current = ""
            if any(text.strip() for _, text in section.lines):
                diagnostics.skip("sections of skill logs under other headings")
        parts.setdefault(current, []).extend(section.lines)
    for name in ("task", "result"):
        text = unmarked(" ".join(text for _, text in parts.get(name, ())))
        node.attributes |= given({f"agentic.skill.{name}": text})
    _add_signals(node, parts.get("signals", []), file, diagnostics)
    if "drift" in parts:
        drift = [text for _, text in items(parts["drift"]) if not _NOTHING.fullmatch(text)]
        node.attributes |= given({"agentic.skill.drift": drift})
        node.attributes["agentic.skill.drift_count"] = len(drift)


def skill_run(document: Document, file: str, diagnostics: Diagnostics) -> Node | None:
    """The root of the run's task. Its key does not yet tell alike runs apart."""
    row = Fields(document.fields, file, document.line, diagnostics)
    skill = row.text("skill") or row.text("workflow")
    if skill is None:
        if document.fields:
            row.bad("the log names no skill")
        return None
    logged = row.text("timestamp") or row.text("date")
    time = logged_time(logged, file, document.line, diagnostics) if logged else UNDATED
    outcome = row.word("outcome") or ""
    if outcome not in OUTCOMES:
        row.bad("outcome: is not success, partial or failure")
    skill = label(skill, "skill")
    node = Node("task", "", skill, time, time, OUTCOMES.get(outcome, "unknown"), estimated=True)
    node.error_type = "skill_failure" if node.outcome == "failed" else None
    has_pass = not _NOTHING.fullmatch(str(row.raw("first_attempt_pass")))
    node.attributes = given(
        {
            "agentic.task.id": f"{skill}-{day(time)}",
            "agentic.task.type": "skill_run",
            "agentic.skill.name": skill,
            "agentic.skill.outcome": outcome if outcome in OUTCOMES else None,
            "agentic.skill.format": label(row.word("format") or "", "other"),
            "agentic.skill.first_attempt_pass": row.boolean("first_attempt_pass")
            if has_pass
            else None,
            "agentic.skill.retention_rate": _share(row, "retention_rate"),
        }
    )
    if row.text("pmm"):
        diagnostics.remark("The person that a skill log names (pmm) is never exported.")
    _add_body(node, document.body, file, diagnostics)
    told = (node.attributes.get(f"agentic.skill.{name}") for name in ("format", "task", "result"))
    node.key = ":".join(map(str, ("observe:run", skill, time, outcome, *told)))
    return node
