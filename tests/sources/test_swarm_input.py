"""Swarm ledgers as people and models keep them, and damaged."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from otel_bridge.audit.schema import KINDS
from otel_bridge.sources import swarm
from tests.sources.reading import jsonl, label, nodes
from tests.sources.swarm_ledgers import (
    AUDIT_LOG,
    BRAIN,
    VARIANTS,
    at,
    decision,
    document,
    events,
    metric,
    minutes,
    read_files,
    read_text,
    row,
    run,
    tasks_of,
)
from tests.support.otlp import assert_declared
from tests.support.run import replayed

FILES = sorted(
    path
    for folder in (BRAIN, VARIANTS)
    for path in folder.rglob("*")
    if path.is_file() and path.name != "_index.md"
)
ROWS = run("d1", 0, 5, duration_ms=300_000, token_estimate={"input": 1200, "output": 30})
ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def same(result, tasks):
    found, diagnostics = result
    assert diagnostics.problems == []
    assert tasks
    assert msgspec.to_builtins(found) == msgspec.to_builtins(tasks)


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_encodings_and_line_endings(path, encode):
    """Each sample file reads the same however it was saved, and whatever its name."""
    same(read_text("saved", encode(path.read_text())), read_files(path)[0])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        b"# Audit\n```jsonl\n" + jsonl(ROWS) + b"```\n",
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(line, indent=2) for line in ROWS),
        jsonl({key.upper(): value for key, value in line.items()} for line in ROWS),
        jsonl(
            line | {"event_type": line["event_type"].title(), "dispatch_level": 2} for line in ROWS
        ),
        jsonl(line | {"attempt": "1", "duration_ms": "300,000"} for line in ROWS),
        jsonl([ROWS[0] | {"created_at": None, "ts": 1772442000}, ROWS[1]]),
        jsonl([ROWS[0] | {"created_at": "2026-03-02T11:00:00+02:00"}, ROWS[1]]),
        "".join(
            f"---\n{json.dumps(line, indent=0)[2:-2]}\n---\n".replace(",\n", "\n")
            for line in run(
                "d1",
                0,
                5,
                duration_ms=300_000,
                **{"token_estimate.input": 1200, "token_estimate.output": 30},
            )
        ),
    ],
    ids=range(10),
)
def test_spellings_of_audit_rows(text):
    """Arrays, pretty printing, letter case, numbers as text, other times and front matter."""
    same(read_text("rows", text), tasks_of(*ROWS))


def test_standard_input():
    """A piped log gives the spans of the file."""
    piped = replayed("-", stdin=(BRAIN / AUDIT_LOG).read_bytes())

    assert len(piped.spans) == 9
    assert piped.golden() == replayed(BRAIN / AUDIT_LOG).golden()


TURN = {"task_id": "t-1", "ts_utc": at(0), "coordinator_agent": "lead", "parallelism": "serial"}
TURN |= {"swarm_override_reason": "one file, no more"}
_ID, _TIME, _WHO, _HOW, _WHY = TURN.values()


@pytest.mark.parametrize(
    "text",
    [
        "Dispatch audit\n\n| **Task ID** | Time | Coordinator | Parallelism "
        "| Swarm override reason |\n"
        f"|:--|--|--|--|--:|\n| `{_ID}` | {_TIME} | {_WHO} | Serial | {_WHY} |\n",
        f'{",".join(TURN)}\n{_ID},{_TIME},{_WHO},{_HOW},"{_WHY}"\n,,,,\n',
        f"{';'.join(TURN)}\n{';'.join(TURN.values())}\n",
        "task_id\tfloor_met\n" + "\t".join(TURN) + "\n" + "\t".join(TURN.values()),
        "| " + " | ".join(TURN.values()) + " |\n",
        "- " + ", ".join(f"{key}: {value}" for key, value in TURN.items()),
        "## Monday\n" + "".join(f"- **{key}**: {value}\n" for key, value in TURN.items()),
        f"[{_TIME}] task_id={_ID} coordinator={_WHO} parallelism={_HOW} "
        f'swarm_override_reason="{_WHY}"',
        f"{';'.join(TURN)}\n{';'.join(TURN.values())}\nTotal;;;;\n",
        " ".join(f"\x1b[32m{key}\x1b[0m={value}" for key, value in TURN.items()),
        f"# Dispatch audit\n- {json.dumps(TURN)}\n",
    ],
    ids=range(11),
)
def test_layouts_of_the_dispatch_audit(text):
    """The rules give no layout, so tables, lists and pairs all count."""
    same(read_text("dispatch-audit.md", text), tasks_of(TURN))


def test_a_line_break_inside_a_cell():
    """A spreadsheet quotes it, and the row is still one record."""
    text = 'task_id,swarm_override_reason,floor_met\nt,"one\ntwo",no\n'

    same(
        read_text("t.csv", text),
        tasks_of({"task_id": "t", "swarm_override_reason": "one\ntwo", "floor_met": False}),
    )


def test_the_most_exact_time_wins():
    """A date beside it is kept as an extra."""
    (task,) = tasks_of({"date": "2026-03-01"} | row("d", "completed") | {"timestamp": at(0)})

    (dispatch,) = nodes([task], "dispatch")
    assert minutes(dispatch) == (0, 0)
    assert dispatch.attributes["agentic.extra.date"] == "2026-03-01"


def test_a_justification_inside_a_cell():
    """Its parts become typed attributes."""
    text = "|task_id|floor_met|below_floor_justification|\n|t|no|{reason: atomic_task, floor: 6}|"

    (task,), _ = read_text("table.md", text)

    assert events(task, "agentic.delegation")[0].attributes == {
        "agentic.task.id": "t",
        "agentic.delegation.floor_met": False,
        "agentic.delegation.floor": 6,
        "agentic.delegation.below_floor.reason": "atomic_task",
        "agentic.delegation.below_floor.justified": True,
        "otel_bridge.time.estimated": True,
    }


def test_prose_after_the_pairs_of_a_violation():
    """It is a note, and no part of the last value."""
    text = "# Violations\n- task_id=t coordinator_agent=lead - did the work inline\n"

    (task,), _ = read_text("incidents.md", text)

    (found,) = events(task, "agentic.violation")
    assert found.attributes["agentic.delegation.coordinator"] == "lead"
    assert found.attributes["agentic.record.notes"] == "did the work inline"


def test_yaml_that_a_model_forgot_to_quote():
    """Colons and quotes in a sentence, and an id with leading zeros, come through as written."""
    text = "---\ntask_id: 007\ndecision_type: routing\ndecision: Plan: then build\n"
    text += 'rationale: "It said "big" twice"\nalternatives_considered:\n  - split: by file\n---\n'

    (task,), diagnostics = read_text("d.md", text)

    assert diagnostics.problems == []
    assert events(task, "agentic.decision")[0].attributes == {
        "agentic.task.id": "007",
        "agentic.decision.type": "routing",
        "agentic.decision.text": "Plan: then build",
        "agentic.decision.rationale": 'It said "big" twice',
        "agentic.decision.alternatives": ["split: by file"],
        "otel_bridge.time.estimated": True,
    }


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x: " + "[" * 100_000 + "\n", "nest"),
        ("x: " + "[" * 60 + "]" * 60 + "\n", "nested more than 50"),
        (BOMB, "aliases expand too far"),
        (CHAIN, "nested more than 50"),
    ],
    ids=["unclosed", "deep", "bomb", "chain"],
)
def test_yaml_past_the_limits(text, cause):
    """It is refused, and the next record in the file is still read."""
    opening = "---\ncategory: metric\ntask_id: task-001\n"

    tasks, diagnostics = read_text("m.md", f"{opening}{text}---\n{opening}---\n")

    assert [cause in problem.cause for problem in diagnostics.problems] == [True]
    assert len(tasks) == 1


def test_a_faulty_row_is_used_and_reported():
    """Each fault is named with its line, a wrong value is kept, and only a taskless row is lost."""
    rows = [
        row("d1", "dispatch", 0),
        row("d1", "completed", 5, attempt=None, pipeline=None, duration_ms="a while"),
        row("d1", "paused", 3),
        row("d2", "completed", task_id=None),
        row("d3", "completed", created_at="02/03/2026"),
        {"note": "hello"},
    ]

    tasks, diagnostics = read_text("log.jsonl", jsonl(rows))

    first = nodes(tasks, "dispatch")[0]
    assert (first.outcome, first.duration) == ("success", 300e9)
    assert first.attributes["agentic.extra.duration_ms"] == "a while"
    assert first.events[0].attributes["agentic.extra.event_type"] == "paused"
    assert [problem.line for problem in diagnostics.problems] == [2, 3, 4, 5]
    assert "no pipeline, attempt" in diagnostics.problems[0].cause
    assert "no task_id (the record is left out)" in diagnostics.problems[2].cause
    assert "ambiguous date" in diagnostics.problems[3].cause
    assert diagnostics.skipped == {"audit records of no known kind": 1}


def test_a_row_with_a_stray_bar_is_refused():
    """Its cells would land in the wrong columns."""
    tasks, diagnostics = read_text(
        "t.md", "|task_id|plan_path|floor_met|\n|t|a|b|true|\n|u|a|true|\n"
    )

    assert [str(problem) for problem in diagnostics.problems] == [
        "t.md:2: 4 cells under a header of 3"
    ]
    assert len(tasks) == 1


@pytest.mark.parametrize(
    "text",
    [
        "---\ncategory: decision\ntitle: Use Postgres\n---\n",
        "---\ncategory: metric\ntask_id: string\n---\n",
        "task_id=<id> parent_agent=<agent> target_agent=<agent>\n",
        "log(task_id=task_id, target_agent=agent)\n",
        '{"task_id": "t", "type": "system"}\n',
        "| task_id | owner |\n|--|--|\n| t | dev |\n",
        (BRAIN / "projects/shop/metrics/_index.md").read_text(),
    ],
)
def test_files_that_only_look_like_ledgers(text):
    """Notes, templates, code and the index are not claimed."""
    Path("other.md").write_text(text)

    assert label(swarm, "other.md") is None


def test_a_file_that_the_writer_has_not_finished():
    """It is not claimed until it has its real name."""
    assert label(swarm, document(".writing", metric())) is None
    assert label(swarm, document(".metric.md.0a1b2c3d.part", metric())) is None
    assert label(swarm, document("written", metric()))


def test_many_unknown_fields():
    """Those past the limit are kept together."""
    document("m.md", metric(**{f"f{n:03}": n for n in range(200)}))

    (task,), _ = read_files("m.md")

    assert task.root.attributes["agentic.extra.f047"] == 47
    assert len(json.loads(task.root.attributes["agentic.extra_content.other_fields"])) == 152


def assert_whole(tasks):
    found = [node for task in tasks for node in task.root.walk()]
    assert len({node.key for node in found}) == len(found)
    for node in found:
        assert 0 < node.start <= node.end
        assert all(node.start <= child.start and child.end <= node.end for child in node.children)
        for holder in (node, *node.events):
            assert_declared(holder.attributes)
    msgspec.json.encode(tasks)


PIECES = [b"\n", b"---\n", b"|", b"\t", b": ", b"=", b'"', b"[", b"{", b"}", b"- ", b"&a ", b"*a"]
PIECES += [b"\x00", b"\xff", b"\\ud800", b"9" * 30, b"-1", b"1e999", b"null", b"task_id", b"? "]
DAMAGE = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(PIECES) | st.binary(max_size=4)),
    min_size=1,
    max_size=6,
)


def damaged(data, damage):
    for where, cut, piece in damage:
        position = int(where * len(data))
        data = data[:position] + piece + data[position + cut :]
    return data


@settings(max_examples=30)
@given(DAMAGE, st.sampled_from(FILES))
def test_damaged_bytes(damage, victim):
    """Damage to one file breaks no invariant, and costs the tasks beside it nothing."""
    Path("other.jsonl").write_bytes(jsonl([*run("d1", 0, 5), metric(), decision(2)]))
    undamaged = replayed("other.jsonl", "--content", "full").spans
    for path in FILES:
        Path(path.name).write_bytes(damaged(path.read_bytes(), damage * (path == victim)))

    result = replayed("other.jsonl", *(path.name for path in FILES), "--content", "full")

    assert result.exit_code in (0, 1)
    assert len(undamaged) == 3
    assert [span for span in undamaged if span not in result.spans] == []
    assert len(result.spans) > len(undamaged)


def as_json(number):
    return jsonl([row("d1", "completed", number, task_id=f"t{number}")])


def as_pairs(number):
    return f"task_id=t{number} parent_agent=lead target_agent=dev\n".encode()


def as_table_row(number):
    return f"| t{number} | lead | 3 |\n".encode()


@pytest.mark.parametrize(
    ("name", "header", "record"),
    [
        ("subagent-audit-log.jsonl", b"", as_json),
        ("dispatch-audit.md", b"", as_pairs),
        ("dispatch-audit.md", b"| task_id | coordinator | delegation_count |\n", as_table_row),
    ],
)
@settings(max_examples=40)
@given(damage=DAMAGE, victim=st.integers(1, 4))
def test_damage_to_one_line(name, header, record, damage, victim):
    """The records on all other lines come out as they would have."""
    lines = [record(number) for number in range(6)]
    others, _ = read_text(name, header + b"".join(lines[:victim] + lines[victim + 1 :]))
    lines[victim] = damaged(lines[victim][:-1], damage) + b"\n"
    # In a table, a row that names this column is a new header.
    assume(not header or b"task_id" not in lines[victim])

    tasks, _ = read_text(name, header + b"".join(lines))

    assert len(others) == 5
    found = msgspec.to_builtins(tasks)
    assert [task for task in msgspec.to_builtins(others) if task not in found] == []


NAMES = st.sampled_from(sorted({field.name for fields in KINDS.values() for field in fields}))
WORDS = st.sampled_from(["dev", "lead", "d1", "d2", "L1", "L3", "failed", "retry", "timeout"])
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=5), WORDS)
    | st.integers(-3000, 3000).map(at),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=4,
)
STORY = [*ROWS, row("d2", "failed", 3, parent_agent="dev"), metric(), decision(2), TURN]
RECORDS = st.lists(
    st.builds(dict.__or__, st.sampled_from(STORY), st.dictionaries(NAMES, VALUES, max_size=4)),
    min_size=1,
    max_size=8,
)


@settings(max_examples=100)
@given(RECORDS)
def test_any_value_in_any_field(records):
    """The trees are sound and the same in reverse order, and another task is unharmed."""
    name, other = "subagent-audit-log.jsonl", run("d1", 0, 5, task_id="bystander")
    records = [other[0], *records, other[1]]

    forward, backward = (read_text(name, jsonl(rows))[0] for rows in (records, records[::-1]))

    assert_whole(forward)
    assert msgspec.json.encode(forward) == msgspec.json.encode(backward)
    assert msgspec.to_builtins(tasks_of(*other)[0]) in msgspec.to_builtins(forward)


ODD = st.sampled_from([" dev", "None", "-", "", 1.0, "2026-03-02T09:00", {"input": 3}, 10**16])
ROW_FIELDS = st.sampled_from([field.name.partition(".")[0] for field in KINDS["subagent"]])


@settings(max_examples=200)
@given(st.dictionaries(ROW_FIELDS, ODD | VALUES, max_size=2))
def test_exact_rows_are_read_as_any_other(fields):
    """A compressed log gets no shortcut, and gives the same tasks and messages."""
    name, data = "subagent-audit-log.jsonl", jsonl([ROWS[0], ROWS[1] | fields])

    quick, slow = read_text(name, data), read_text(name, gzip.compress(data))

    assert quick[0]
    assert (msgspec.to_builtins(quick[0]), quick[1]) == (msgspec.to_builtins(slow[0]), slow[1])


def test_a_message_quotes_no_part_of_a_secret():
    """The value is masked before it is cut short."""
    text = "x" * 25 + " ghp_" + "a1" * 18
    rows = [row("d1", text, created_at=text, duration_ms=text)]

    _, diagnostics = read_text("subagent-audit-log.jsonl", jsonl(rows))

    assert diagnostics.problems[0].cause.count("[REDACTED]") == 3
