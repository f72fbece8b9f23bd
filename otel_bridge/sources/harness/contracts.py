"""A sprint contract, as a task with a stage for each phase and a check for each verification."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from otel_bridge.inputs.markdown import Line, tables
from otel_bridge.inputs.prose import bullet, items, labelled, topic
from otel_bridge.model import Node
from otel_bridge.readers.judgements import Repeats, given, judge, label, score
from otel_bridge.sources.harness.documents import Document, cell, column, is_blank, mark_in

_TOPICS = {
    "goal": ("goal", "goals", "sprint goal", "objective"),
    "scope": ("scope", "in scope", "scope in"),
    "exclusions": ("exclusions", "exceptions", "out of scope", "scope out", "non goals"),
    "standards": (
        "verification standards",
        "acceptance criteria",
        "success criteria",
        "done criteria",
        "done means",
        "definition of done",
    ),
    "steps": ("verification", "verification plan", "verification steps"),
    "roles": ("roles",),
}
_PARTS = {heading: part for part, headings in _TOPICS.items() for heading in headings}
_BOX = re.compile(r"\[([ xX\u2713\u2714])\] ?")
# A whole clause, so that "not accepted" and "fixed the failed test" give no verdict.
_VERDICT = re.compile(
    r"(?:^|[,;:.\u2013\u2014]| -) ?(accept(?:ed)?|approved|pass(?:ed)?|fail(?:ed)?|rejected|revise"
    r"|block(?:ed)?|skipped)(?=$|[,;:.]| [(\u2013\u2014-])",
    re.I,
)


@dataclass(slots=True)
class Contract:
    """`root` and its children are not yet dated."""

    root: Node
    name: str
    date: int | None


def _parts(document: Document) -> dict[str, list[str]]:
    """The items under each known heading, or under a line such as "Done means:"."""
    found: dict[str, list[str]] = defaultdict(list)
    above: list[tuple[int, str | None]] = []
    for section in document.sections:
        above = [(level, part) for level, part in above if level < section.level]
        part = _PARTS.get(topic(section.title)) or (above[-1][1] if above else None)
        above.append((section.level, part))
        blocks: list[tuple[str | None, list[Line]]] = [(part, [])]
        for number, text in section.lines:
            name, value = labelled(text) or ("", "")
            listed = bullet(text) is not None
            if name in _PARTS and not text.startswith(" ") and not (listed and part and value):
                blocks.append((_PARTS[name], [(number, value)]))
                if value:
                    blocks.append((part, []))
            elif name and not value and not listed and not part:
                blocks.append((None, []))
            else:
                blocks[-1][1].append((number, text))
        for owner, lines in blocks:
            if owner:
                found[owner] += [text for _, text in items(lines)]
                rows = (row for table in tables(lines) for _, row in table.rows)
                found[owner] += [": ".join(filter(None, row)) for row in rows]
    return {part: [t for t in texts if not is_blank(_unboxed(t))] for part, texts in found.items()}


def _unboxed(text: str) -> str:
    box = _BOX.match(text)
    return text[box.end() :] if box else text


def _checks(steps: list[str], key: str) -> Iterator[Node]:
    repeats = Repeats()
    for number, step in enumerate(steps, 1):
        box = _BOX.match(step)
        # A contract says what will be verified. Only a tick says that it was, and as that comes
        # later, it has a key of its own.
        ticked, text = bool(box and box[1] != " "), _unboxed(step)
        step_key = repeats.key(key, "step", ticked, text)
        node = Node("check", step_key, f"step-{number}", 0, 0, "success" if ticked else "unknown")
        node.attributes["agentic.check.description"] = text
        yield node


def _stages(document: Document, key: str) -> Iterator[Node]:
    repeats = Repeats()
    for table in (table for section in document.sections for table in tables(section.lines)):
        phases, results = column(table, "phase", "stage"), column(table, "outcome", "result")
        if phases is None or results is None:
            continue
        agents = column(table, "agent", "role")
        for number, (_, row) in enumerate(table.rows, 1):
            phase, note = cell(row, phases), cell(row, results)
            if row == table.header or not any(row):
                continue
            if is_blank(note):
                document.diagnostics.skip("sprint phases with no outcome yet")
                continue
            unnamed = f"phase-{number}"
            name = label(phase or unnamed, unnamed)
            node = Node("stage", repeats.key(key, "phase", name.lower()), name, 0, 0, "unknown")
            node.attributes = given(
                {"agentic.stage.agent": label(cell(row, agents), ""), "agentic.sprint.note": note}
            )
            if found := mark_in(note):
                node.events.append(score("overall", 0, "revision", *found, note))
            if verdicts := _VERDICT.findall(note):
                judge(node, verdicts[-1].lower())
            yield node


def contract(document: Document) -> Contract | None:
    """None for a document that has the title of a contract and nothing of its content."""
    parts = _parts(document)
    texts = {part: list(map(_unboxed, found)) for part, found in parts.items()}
    goal = " ".join(texts.get("goal", ())) or document.text("feature")
    sprint, date = document.text("sprint", "sprint id"), document.date()
    # Contracts have no id. Their opening terms part two that only share a title, and stay the
    # same while the lists and the log below them grow.
    terms = goal or next(iter(texts.get("scope") or texts.get("standards") or ()), None)
    key = f"harness:sprint:{document.name}:{sprint}:{date}:{terms}"
    root = Node("task", key, "sprint", 0, 0, "unknown")
    steps = parts.get("steps") or parts.get("standards") or []
    root.children = [*_stages(document, key), *_checks(steps, key)]
    if not root.children and not any(texts.values()):
        document.diagnostics.skip(
            "contracts with no scope, standards or phases under known headings"
        )
        return None
    root.attributes = given(
        {
            "agentic.task.id": label(sprint or "", ""),
            "agentic.task.type": "sprint",
            "agentic.contract.title": document.name,
            "agentic.contract.goal": goal,
            "agentic.contract.scope": texts.get("scope"),
            "agentic.contract.standards": texts.get("standards") or texts.get("steps"),
            "agentic.contract.exclusions": texts.get("exclusions"),
            "agentic.contract.roles": texts.get("roles"),
        }
    )
    return Contract(root, document.name, date)
