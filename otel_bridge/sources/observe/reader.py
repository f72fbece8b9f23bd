"""Tells skill logs from flags, and joins each flag to its run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_bridge.diagnostics import COPIES
from otel_bridge.inputs.files import LogFile, text_lines
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.markdown import Line, documents, whole
from otel_bridge.inputs.prose import labelled, sections
from otel_bridge.inputs.times import day
from otel_bridge.model import Node, Task
from otel_bridge.readers.judgements import Repeats
from otel_bridge.readers.source import Context, Label
from otel_bridge.sources.observe.flags import AMENDMENT, ISSUE, entries, flags
from otel_bridge.sources.observe.runs import skill_run

NAME = "observe"
_OPENING_LINES = 60
_TITLE_LINES = 3
# A file's name up to its sequence number, so without " copy" or ".gz".
_NUMBERED = re.compile(r".*\d{4}-\d\d-\d\d-\d+")


def _is_log(lines: list[Line]) -> bool:
    """Front matter at the top. The skill's own instructions show the same further down."""
    texts = [text.strip().lstrip("\ufeff") for _, text in lines if text.strip()][:_OPENING_LINES]
    if "---" not in texts[: _TITLE_LINES + 1]:
        return False
    opening = texts.index("---")
    if any(text.startswith(("```", "~~~")) for text in texts[:opening]):
        return False
    block = [*texts[opening + 1 :], "---"]
    fields = dict(filter(None, map(labelled, block[: block.index("---")])))
    name = fields.get("skill") or fields.get("workflow")
    dated = "timestamp" in fields or "date" in fields
    headed = any("quality signals" in text.lower() for text in block)
    return bool(name) and "{" not in str(name) and "outcome" in fields and (dated or headed)


def _is_flags(lines: list[Line], name: str) -> bool:
    """A change log has such lines too, so the file must call them flags."""
    found = [entry for _, entry in entries(lines)]
    if Path(name).name.lower().startswith("_flags.md"):
        return True
    if any(AMENDMENT.fullmatch(entry) for entry in found):
        return True
    if not any(ISSUE.fullmatch(entry) for entry in found):
        return False
    return any(re.search(r"\bflags\b", part.title, re.I) for part in sections(lines)[:3])


def recognise(head: Head) -> Label | None:
    if head.data.lstrip().startswith(b"{"):
        return None
    lines = list(enumerate(head.text.split("\n"), 1))
    if _is_log(lines) or _is_flags(lines, head.file.name):
        return Label((str(Path(head.file.path).parent),))
    return None


def _task(root: Node) -> Task:
    # A log is written once, after its run; a flag is one line.
    return Task(root, NAME, NAME, root.end, finished=True)


def _flag_root(flag: Node, skill: str) -> Node:
    root = Node("task", f"{flag.key}:task", skill, flag.start, flag.end, "unknown", estimated=True)
    root.attributes = {
        "agentic.task.id": f"{skill}-{day(flag.start)}-flag",
        "agentic.task.type": "skill_flag",
        "agentic.skill.name": skill,
    }
    root.children = [flag]
    return root


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    diagnostics, repeats = context.diagnostics, Repeats()
    roots: dict[tuple[str, str], Node] = {}
    raised: dict[str, Node] = {}
    for file in sorted(files, key=lambda file: file.name):
        lines = whole(text_lines(file, diagnostics), file.name, diagnostics)
        if not _is_log(lines):
            found = {flag.key: flag for flag in flags(lines, file.name, diagnostics)}
            diagnostics.skip(COPIES, len(found.keys() & raised.keys()))
            raised |= found
            continue
        numbered = _NUMBERED.match(Path(file.name).name)
        for document in documents(lines, file.name, diagnostics):
            if root := skill_run(document, file.name, diagnostics):
                # Two runs can be logged in the same words, but not under the same number.
                identity = root.key, numbered[0] if numbered else ""
                if identity in roots:
                    diagnostics.skip(COPIES)
                else:
                    root.key, roots[identity] = repeats.key(root.key), root
    runs: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for root in roots.values():
        runs[root.name.lower(), day(root.start)].append(root)
    tasks = list(map(_task, roots.values()))
    for flag in raised.values():
        attributes = flag.events[0].attributes
        skill = str(attributes["agentic.skill.name"])
        # Only the skill and the day connect the two, so among several runs a flag stands alone.
        same_day = runs[skill.lower(), day(flag.start)]
        if len(same_day) == 1 and attributes["agentic.flag.kind"] == "issue":
            flag.start = flag.end = flag.events[0].time = same_day[0].start
            same_day[0].children.append(flag)
        else:
            tasks.append(_task(_flag_root(flag, skill)))
    yield from sorted(tasks, key=lambda task: (task.root.start, task.root.key))
