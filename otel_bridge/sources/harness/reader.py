"""Tells documents from runtime logs, and keeps one copy of each."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import islice
from pathlib import Path

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, text_lines
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.jsonl import parse_records
from otel_bridge.inputs.markdown import Line, whole
from otel_bridge.inputs.prose import labelled, sections
from otel_bridge.model import Task
from otel_bridge.readers.documents import heads
from otel_bridge.readers.source import Context, Label
from otel_bridge.sources.harness import runtime, sprints
from otel_bridge.sources.harness.contracts import Contract, contract
from otel_bridge.sources.harness.documents import Document, is_form, split
from otel_bridge.sources.harness.rubrics import Rubric, rubric

_NAMES = {
    "sprint-contract.md": "Sprint Contract",
    "evaluator-rubric.md": "Evaluator Rubric",
    "quality-document.md": "Quality Document",
}
_WORDS = re.compile(r"contract|rubric|quality|done means", re.I)
_FENCE = re.compile(r"^ {0,8}(```|~~~)", re.M)


def _documents(lines: list[Line], file: str, diagnostics: Diagnostics) -> list[Document]:
    name = Path(file).name.lower().removesuffix(".gz")
    if name in ("skill.md", "readme.md"):
        return []
    parts = sections(lines)
    if found := split(parts, file, diagnostics):
        return found
    labels = {pair[0] for part in parts[:2] for _, t in part.lines if (pair := labelled(t))}
    title = "Sprint Contract" if {"sprint goal", "done means"} <= labels else _NAMES.get(name)
    own = next((part.title for part in parts if part.level == 1), "")
    if title is None or is_form(own):
        return []
    # The file's name or its labels say what it is, where its title does not.
    return split(sections([(0, f"# {title}: {own}"), *lines]), file, diagnostics)


def _is_document(head: Head) -> bool:
    if not _WORDS.search(head.text) and not _WORDS.search(Path(head.file.name).name):
        return False
    return bool(
        _documents(list(enumerate(head.text.split("\n"), 1)), head.file.name, Diagnostics())
    )


def _is_log(head: Head) -> bool:
    if not head.has_json:
        return False
    diagnostics = Diagnostics()
    console = runtime.json_lines(enumerate(BytesIO(head.data), 1), diagnostics)
    found = islice(parse_records("", console, diagnostics), 50)
    # Prose that quotes an entry is no log, but a log may have been pasted with its fence.
    fence = _FENCE.search(head.text.lstrip())
    quoted = fence.start() > 0 if fence else head.file.name.endswith(".md")
    entries = [*(Fields(record, "", line, diagnostics) for line, record in found), *head.records]
    return not quoted and any(map(runtime.is_entry, entries))


def recognise(head: Head) -> Label | None:
    folder = (str(Path(head.file.path).parent),)
    if _is_document(head):
        return Label(folder)
    # Many programs write lines with a time, a level and a message.
    return Label(folder, confidence="weak") if _is_log(head) else None


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    diagnostics = context.diagnostics
    contracts: dict[str, Contract] = {}
    rubrics: dict[str, Rubric] = {}
    runs: list[runtime.Run] = []
    seen_lines: set[str] = set()
    for head in heads(sorted(files, key=lambda file: file.name), diagnostics):
        file, is_document = head.file, _is_document(head)
        for run in () if is_document else runtime.runs(file, context):
            fresh = [node for node in run.nodes if node.key not in seen_lines]
            diagnostics.skip(COPIES, len(run.nodes) - len(fresh))
            seen_lines.update(node.key for node in fresh)
            runs += [runtime.Run(run.request, fresh)] if fresh else []
        lines = whole(text_lines(file, diagnostics), file.name, diagnostics) if is_document else []
        for document in _documents(lines, file.name, diagnostics) if lines else ():
            if document.kind == "rubric":
                if scored := rubric(document):
                    diagnostics.skip(COPIES, scored.node.key in rubrics)
                    rubrics.setdefault(scored.node.key, scored)
            elif agreed := contract(document):
                # Of two copies, the longer is the later.
                kept = contracts.setdefault(agreed.root.key, agreed)
                diagnostics.skip(COPIES, kept is not agreed)
                if len(agreed.root.children) > len(kept.root.children):
                    contracts[agreed.root.key] = agreed
    yield from sprints.tasks(list(contracts.values()), list(rubrics.values()), runs)
