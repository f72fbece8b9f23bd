"""otel-bridge log, and the same from Python."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from otel_bridge import AuditLog, InvalidRecordError
from tests.sources.reading import nodes
from tests.sources.swarm_ledgers import AUDIT_LOG, BRAIN, at, events, read_files, row
from tests.support.run import cli
from tests.support.transcripts import history

KINDS = ("subagent", "metric", "decision", "brain")
ROW = row("d1", "dispatch")


@pytest.fixture
def folder(home):
    return home / "ai-brain"


def log(kind, *options, **fields):
    return cli("log", kind, *options, stdin=json.dumps(fields))


def front_matter(path):
    return yaml.safe_load(Path(path).read_text().split("\n---\n")[0])


def test_options_json_and_python_write_the_same(folder):
    """Each appends one stamped line to the usual ledger."""
    options = [part for k, v in ROW.items() for part in (f"--{k.replace('_', '-')}", v)]
    before = datetime.now(UTC).replace(microsecond=0)

    answer = cli("log", "subagent", *options, "--token-estimate-input", "1,300")
    log("subagent", **ROW, token_estimate={"input": 1300})
    log("subagent", "-", "--token-estimate-input=1300", **ROW)
    AuditLog().subagent(**ROW, token_estimate={"input": 1300})

    assert json.loads(answer.stdout) == {"status": "success", "entry_path": str(folder / AUDIT_LOG)}
    lines = list(map(json.loads, (folder / AUDIT_LOG).read_text().splitlines()))
    assert all(datetime.fromisoformat(line.pop("created_at")) >= before for line in lines)
    assert lines == [ROW | {"token_estimate": {"input": 1300}}] * 4


@pytest.mark.parametrize("field", ROW)
def test_each_mandatory_field_is_needed(folder, field):
    """Nothing is written without it."""
    result = log("subagent", **{name: value for name, value in ROW.items() if name != field})

    assert result.exit_code == 2
    assert f"  {field} is missing" in result.stderr
    assert not folder.exists()


CHOICE = {"task_id": "t", "decision_type": "fallback", "decision": "Use senior-dev"}


@pytest.mark.parametrize(
    ("kind", "fields", "advice"),
    [
        ("subagent", ROW | {"dispatch_level": "L9"}, "'L9' is not one of L1, L2, L3, L4"),
        ("subagent", ROW | {"attempt": 0}, "attempt counts from 1"),
        ("subagent", ROW | {"duration_ms": -1}, "duration_ms is negative"),
        ("subagent", ROW | {"created_at": "01/02/2026"}, "Write it as YYYY-MM-DD"),
        ("subagent", ROW | {"error_sumary": "x"}, "did you mean error_summary?"),
        ("subagent", ROW | {"parallelism_decision": "serial"}, "serial+blocker:REASON"),
        ("subagent", ROW | {"category": "metric"}, "category is not that of a subagent"),
        ("subagent", ROW | {"x": json.loads("[" * 30 + "]" * 30)}, "nested more than 20"),
        ("subagent", ROW | {"notes": "x " * 2**17}, "is longer than"),
        ("decision", CHOICE, "rationale is needed for a decision of type fallback"),
        ("decision", CHOICE | {"alternatives_considered": []}, "alternatives_considered is needed"),
        ("metric", {"task_id": "t", "outcome": "success"}, "stage_id is missing"),
        ("metric", {"task_id": "t", "stage": "plan"}, "is not a list of objects"),
        ("metric", {"task_id": "t", "stage_id": "s", "duration_ms": 1e15}, "is over a year"),
        ("brain", {"task_id": "t"}, "ladder_depth is missing: give one of L0, L1, L2, L3"),
    ],
    ids=range(15),
)
def test_the_message_says_what_to_correct(folder, kind, fields, advice):
    """The call exits 2 and leaves no file."""
    result = log(kind, **fields)

    assert (result.exit_code, result.stdout) == (2, "")
    assert advice in result.stderr
    assert not folder.exists()


@pytest.mark.parametrize("text", ["{", "[1]", "[" * 100_000, "{} {}"], ids=range(4))
def test_standard_input_that_is_no_object(text):
    """It is wrong usage."""
    result = cli("log", "brain", stdin=text)

    assert result.exit_code == 2
    assert "one JSON object" in result.stderr


def test_python_gets_every_problem():
    """They are listed on the exception."""
    with pytest.raises(InvalidRecordError) as raised:
        AuditLog().decision(**CHOICE, instance_count="many")

    assert [problem.split()[0] for problem in raised.value.problems] == [
        "instance_count",
        "rationale",
        "alternatives_considered",
    ]


def test_a_metric_grows_and_is_promoted(folder):
    """Stages add up, decisions join the trail, and the end moves it to the project."""
    audit, task = AuditLog(), {"task_id": "t"}
    audit.decision(**task, decision_type="routing", decision="A feature", created_at=at(0))
    audit.metric(**task, pipeline="p", target_repo="/srv/shop", stage_id="plan", updated_at=at(1))
    audit.metric(**task, stage_id="plan", outcome="failed", retry_count=2, updated_at=at(3))
    audit.decision(**task, decision_type="strategy", decision="Again", created_at=at(3))
    draft = audit.metric(
        **task, stage={"stage_id": "plan", "outcome": "success", "retry_count": 1}, updated_at=at(4)
    )

    final = audit.metric(**task, final_outcome="success", updated_at=at(5))

    assert draft.path == folder / "session.current/metrics-t.md"
    assert not draft.path.exists()
    assert final.path == folder / "projects/shop/metrics/metric-t-2026-03-02.md"
    stored = front_matter(final.path)
    assert stored["decision_trail"] == ["dec-001", "dec-002"]
    assert [(s["outcome"], s.get("duration_ms")) for s in stored["stages_executed"]] == [
        ("failed", 120_000),
        ("success", None),
    ]
    assert (stored["total_retries"], stored["total_duration_ms"]) == (3, 300_000)
    assert front_matter(final.path.with_name("_index.md"))["metrics"] == [
        {"task_id": "t", "date": "2026-03-02", "outcome": "success", "pipeline": "p"}
        | {"file": final.path.name}
    ]


def test_repeated_calls_and_afterthoughts(folder):
    """They amend the task that has just ended, and make no second one."""
    audit = AuditLog()
    for _ in range(2):
        audit.metric(task_id="t", stage_id="plan", outcome="success")
    for _ in range(2):
        audit.metric(task_id="t", final_outcome="success")
        audit.decision(task_id="t", decision_type="override", decision="Ship", decision_id="last")

    (task,), notes = read_files(folder)

    assert (notes.problems, len(nodes([task], "stage"))) == ([], 1)
    assert task.root.attributes["agentic.task.decision_trail"] == ["last"]
    assert len(events(task, "agentic.decision")) == 1
    with pytest.raises(InvalidRecordError, match="last is taken"):
        audit.decision(task_id="t", decision_type="override", decision="Wait", decision_id="last")


def test_a_task_id_used_again(folder):
    """The earlier task is not overwritten."""
    audit = AuditLog()
    for minute, outcome in (0, "failed"), (60, "success"):
        audit.metric(task_id="t", pipeline="p", updated_at=at(minute))
        audit.metric(task_id="t", final_outcome=outcome, updated_at=at(minute + 1))

    assert [task.root.outcome for task in read_files(folder)[0]] == ["failed", "success"]


def test_ledgers_kept_by_hand_are_carried_on(folder):
    """Amending a metric that an agent wrote keeps its stages, prose and single index entry."""
    shutil.copytree(BRAIN, folder)

    entry = AuditLog().metric(
        task_id="task-k4m2p9-add-coupons", created_at="2026-05-20T10:00:00Z", total_retries=2
    )

    (task,), notes = read_files(folder)
    assert (notes.problems, len(nodes([task], "stage"))) == ([], 3)
    assert task.root.attributes["agentic.task.total_retries"] == 2
    assert task.root.attributes["agentic.record.notes"] == "Coupons added after one retry."
    assert len(front_matter(entry.path.with_name("_index.md"))["metrics"]) == 1


def test_one_id_running_in_two_projects():
    """Each has its metric, and a call that could mean either is refused."""
    audit = AuditLog()

    paths = {audit.metric(task_id="t", target_repo=repo).path for repo in ("shop", "blog", "shop")}

    assert len(paths) == 2
    with pytest.raises(InvalidRecordError, match="add trace_id or target_repo"):
        audit.metric(task_id="t", final_outcome="success")


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"slug": "shop"}, "projects/shop/.meta"),
        ({"workspace_root": "/srv/blog/"}, "projects/blog/.meta"),
        ({}, "org/global/orchestration"),
    ],
)
def test_brain_events_go_to_their_project(folder, fields, place):
    """With no project, they go to the shared ledger."""
    event = {"trace_id": "e", "task_id": "t", "event_type": "kb_query", "ladder_depth": "L0"}

    assert AuditLog().brain(**event, **fields).path == folder / place / "brain-audit-log.jsonl"


def test_odd_text_stays_in_its_folder_and_its_field(tmp_path):
    """Ids do not steer the path, notes do not start a record, and keys are masked."""
    folder, name = tmp_path / "ledgers", "../../x: *"
    notes, audit = "a\n---\ntask_id: other\n---\nghp_" + "k" * 36, AuditLog(folder)

    audit.decision(
        task_id=name, decision_id=name, decision_type="routing", decision="yes", notes=notes
    )
    audit.metric(task_id=name, target_repo="..", final_outcome="success")

    (task,), _ = read_files(folder)
    (made,) = events(task, "agentic.decision")
    assert list(tmp_path.iterdir()) == [folder]
    assert made.attributes["agentic.task.id"] == name
    assert made.attributes["agentic.record.notes"] == "a\n---\ntask_id: other\n---\n[REDACTED]"
    assert not any("ghp_" in path.read_text() for path in folder.rglob("*.md"))
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}


def test_a_cut_off_line_does_not_spoil_the_next(folder):
    """The new record starts on a line of its own."""
    path = AuditLog().subagent(**ROW).path
    path.write_text('{"trace_id": "fi')

    entry = AuditLog().subagent(**ROW)

    assert json.loads(path.read_text().splitlines()[1]) == entry.record


def test_a_damaged_metric_is_not_overwritten():
    """The call exits 1 and names the file and line."""
    path = AuditLog().metric(task_id="t").path
    path.write_text(text := "---\ntask_id: t\ntags: [a,\n---\n")

    result = log("metric", task_id="t", final_outcome="success")

    assert (result.exit_code, path.read_text()) == (1, text)
    assert f"{path}:3" in result.stderr


WRITER = """
import json, sys
from otel_bridge import AuditLog
audit, name = AuditLog(), sys.argv[1]
sys.stdin.read()
for n in range(10):
    audit.subagent(**json.loads(sys.argv[2]) | {"dispatch_id": f"{name}-{n}", "notes": name * 9000})
    if n % 3 == 0:
        audit.decision(task_id="task-001", decision_type="strategy", decision=f"{name}-{n}")
        audit.metric(task_id="task-001", stage_id=f"{name}-{n}", outcome="success")
audit.metric(task_id=name, target_repo="shop", final_outcome="success")
"""


def test_eight_processes_at_once(folder):
    """Every row, stage, decision and index entry is there, and whole."""
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, name, json.dumps(ROW)], stdin=subprocess.PIPE
        )
        for name in "stuvwxyz"
    ]
    for writer in writers:
        writer.stdin.close()

    assert [writer.wait() for writer in writers] == [0] * 8
    lines = list(map(json.loads, (folder / AUDIT_LOG).read_text().splitlines()))
    assert len({line["dispatch_id"] for line in lines}) == len(lines) == 80
    assert all(line["notes"] == line["dispatch_id"][0] * 9000 for line in lines)
    draft = front_matter(folder / "session.current/metrics-task-001.md")
    assert len(draft["stages_executed"]) == len(set(draft["decision_trail"])) == 32
    assert len(front_matter(folder / "projects/shop/metrics/_index.md")["metrics"]) == 8
    tasks, notes = read_files(folder)
    assert notes.problems == []
    assert sum(len(events(task, "agentic.decision")) for task in tasks) == 32


@pytest.mark.parametrize("command", [*KINDS, "schema", "tokens", ""])
def test_the_example_in_each_help_runs(command):
    """It can be pasted as it is."""
    text = cli("log", *command.split(), "--help").stdout.replace("\\\n", "")

    example = re.search(r"Example:\s+otel-bridge (.*)", text)[1]

    assert cli(*shlex.split(example)).exit_code == 0


def test_schema():
    """It names the mandatory fields, the vocabularies and the rule for decisions."""
    subagent, decision = (json.loads(cli("log", "schema", k).stdout) for k in KINDS[::2])

    assert subagent["required"] == list(ROW)
    assert subagent["properties"]["token_estimate"]["properties"]["input"]["type"] == "integer"
    assert "fallback" in decision["if"]["properties"]["decision_type"]["enum"]
    assert decision == AuditLog.schema("decision")
    assert cli("log", "schema", "other").exit_code == 2


def test_token_estimate():
    """It is 1.3 a word, from a count or from text."""
    assert cli("log", "tokens", 2500).stdout == "3250\n"
    assert cli("log", "tokens", stdin="ten words " * 5).stdout == "13\n"


def test_pydantic_is_loaded_only_for_audit_records(logs):
    """Once the prices are cached, a replay of transcripts and other files does without it."""
    history(logs)
    (logs / "notes.md").write_text("# Notes")
    code = (
        "import sys, otel_bridge; summary = otel_bridge.replay([sys.argv[1]], out=sys.argv[2]);"
        "print(summary.spans > 0, 'pydantic' in sys.modules)"
    )

    printed = [subprocess.check_output([sys.executable, "-c", code, logs, out]) for out in "ab"]

    assert printed[1].split() == [b"True", b"False"]


def test_a_call_loads_nothing_slow(folder):
    """The entry point writes a record without typer or the SDK."""
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from otel_bridge.cli.launch import main; main()"
    )

    result = subprocess.run(
        [sys.executable, "-c", code, "log", "metric", "--task-id", "t"],
        capture_output=True,
        text=True,
        check=True,
    )

    assert (folder / "session.current/metrics-t.md").exists()
    assert not {"typer", "rich", "opentelemetry"} & set(result.stderr.split())


SECRET = "ghp_" + "a1" * 18


@pytest.mark.parametrize(
    "arguments",
    [
        ["metric", "--task-id", "t", "--final-outcome", f"{'x' * 25} {SECRET}"],
        ["metric", "--task-id", "t", f"{'x' * 25} {SECRET}"],
        ["metric", "--task-id", "t", f"--unknown={SECRET}\x1b[2J"],
        ["metric", "--task-id", "t", "--ledger-dir", SECRET],
        ["metric", "--task-id", "t", "--ledger-dir", f"file/{SECRET}"],
        ["schema", f"{'x' * 25} {SECRET}"],
        ["tokens", SECRET],
        [SECRET],
    ],
)
def test_all_that_it_prints_is_masked(arguments):
    """Not even the start of a secret shows, in an answer or in any kind of error."""
    Path("file").touch()

    result = cli("log", *arguments)

    printed = result.stdout + result.stderr
    assert "ghp_" not in printed
    assert "\x1b" not in printed
    assert "[REDACTED]" in printed or "File exists" in printed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_standard_input_as_shells_encode_it(encoding):
    """The text arrives as it was meant."""
    text = json.dumps(ROW | {"notes": "café"}, ensure_ascii=False)

    answer = cli("log", "subagent", stdin=text.encode(encoding))

    assert "café" in Path(json.loads(answer.stdout)["entry_path"]).read_text("utf-8")
