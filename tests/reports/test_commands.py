import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from otel_bridge.reports.kinds import KINDS
from tests.reports.work import columns
from tests.support.data import SAMPLES
from tests.support.run import cli, replayed

BRAIN = SAMPLES / "ai-brain"
TASK = "task-k4m2p9-add-coupons"


@pytest.fixture
def ledger():
    """Three tasks on three days. Each has one dispatch, of a minute."""
    folder = Path("ledger")
    folder.mkdir()
    rows = []
    for day, kind, agent, outcome in (
        (18, "feature", "dev", "success"),
        (19, "bug-fix", "dev", "dead_letter"),
        (20, "bug-fix", "qa", "failed"),
    ):
        when = f"2026-05-{day}T10:01:00Z"
        row = {"task_id": f"t{day}", "trace_id": "episode", "dispatch_id": "d", "created_at": when}
        row |= {"target_agent": agent, "duration_ms": 60_000, "event_type": "completed"}
        rows.append(row if day == 18 else row | {"event_type": "failed", "error_code": "lint"})
        (folder / f"metric-t{day}.md").write_text(
            f"---\ncategory: metric\ntask_id: t{day}\ntask_type: {kind}\npipeline: p\n"
            f"created_at: {when}\nfinal_outcome: {outcome}\n---\n"
        )
    (folder / "subagent-audit-log.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    return folder


def _json(*args):
    result = cli(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["text", "markdown", "html", "json"])
def test_every_report(kind, form, monkeypatch):
    """Each kind comes in each format, the same twice over, with no socket and no file."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "not an address")
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("a socket was opened"))
    command = "report", SAMPLES, "--kind", kind, "--format", form

    first, second, empty = cli(*command), cli(*command), cli(*command, "--since", "2100-01-01")

    assert (first.exit_code, first.stderr, empty.exit_code) == (0, "", 0)
    assert kind in first.stdout.lower()
    assert first.stdout == second.stdout != empty.stdout
    assert not [*Path().iterdir()]
    # The first run that prices a call caches the price list.
    assert {path.name for path in Path.home().iterdir()} <= {".cache"}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ((), ["t20", "t19", "t18"]),
        (("--since", "2026-05-19", "--until", "2026-05-19"), ["t19"]),
        (("--type", "Bug-Fix"), ["t20", "t19"]),
        (("--agent", "dev"), ["t19", "t18"]),
        (("--outcome", "failed"), ["t20", "t19"]),
        (("--outcome", "dead_letter,success"), ["t19", "t18"]),
        (("--agent", "dev", "--agent", "qa", "--type", "feature"), ["t18"]),
        (("--agent", "nobody"), []),
    ],
)
def test_query_filters(ledger, filters, expected):
    """A task must pass every filter, by any of its values."""
    assert [row["task_id"] for row in _json("query", ledger, *filters)["tasks"]] == expected


def test_query_totals(ledger):
    """Totals cover the tasks that pass, and with --agent only that agent's part in them."""
    agents = _json("query", ledger, "--by", "agent")["agents"]
    patterns = _json("query", ledger, "--by", "pattern", "--agent", "qa")["failures"]

    assert columns(agents, "agent", "runs", "total_duration_ms", "failure_rate") == [
        ("dev", 2, 120_000, 0.5),
        ("qa", 1, 60_000, 1),
    ]
    assert columns(patterns, "pattern", "count") == [("qa: lint", 1)]
    assert "qa: lint" in cli("query", ledger, "--by", "pattern").stdout


def test_show_finds_the_trace_that_is_sent():
    """A trace id, its start in either case, and the task id all give a replay's spans."""
    spans = replayed(BRAIN).spans
    trace = spans[0].trace

    for wanted in (trace, trace[:6].upper(), TASK):
        shown = _json("show", wanted, SAMPLES / "observe", BRAIN)["spans"]

        assert set(columns(shown, "span_id", "name")) == {(s.id, s.name) for s in spans}


def test_show_says_why_it_draws_nothing(ledger):
    """An unknown id and one that fits several traces both exit 1."""
    unknown, several = cli("show", "nope", ledger), cli("show", "episode", ledger)

    assert (unknown.exit_code, several.exit_code, unknown.stdout + several.stdout) == (1, 1, "")
    assert "no trace or task has the id nope" in unknown.stderr
    assert "episode fits 3 traces" in several.stderr


def test_traces_per_session():
    """With one trace a session, tasks are still counted singly and cite the session's trace."""
    logs = SAMPLES / "project-init/transcripts"
    before = _json("report", logs)
    Path("otel-bridge.toml").write_text('trace_per = "session"\n')

    after = _json("report", logs)

    assert after["summary"] == before["summary"]
    trace = replayed(logs).spans[0].trace
    assert after["tasks"][0]["trace_id"] == trace
    assert _json("show", trace, logs)["spans"][0]["role"] == "session"


@pytest.mark.parametrize("command", [("report",), ("report", "--format", "html"), ("show", TASK)])
def test_audit_text_follows_content(command):
    """A rationale is shown by default and withheld by --content none."""
    assert "attempt timed out" in cli(*command, BRAIN).stdout
    assert "timed out" not in cli(*command, BRAIN, "--content", "none").stdout


def test_prompts_need_content_full():
    """A prompt is in no format until it is asked for."""
    logs = SAMPLES / "project-init/transcripts"

    prompt = _json("report", logs, "--content", "full")["tasks"][0]["prompt"]

    assert prompt in cli("report", logs, "--content", "full", "--format", "html").stdout
    for form in ("text", "markdown", "html", "json"):
        assert prompt not in cli("report", logs, "--format", form).stdout


@pytest.mark.parametrize(
    ("flag", "name", "start"),
    [("-o", "r.html", "<!doctype"), ("--out", "r.md", "# "), ("--output", "r.txt", "Session")],
)
def test_output_file(flag, name, start):
    """The ending picks the format, and a file that was there becomes private too."""
    path = Path(name)
    path.write_text("old" * 99_999)
    path.chmod(0o644)

    result = cli("report", BRAIN, flag, name)

    assert (result.exit_code, result.stdout) == (0, "")
    assert path.read_text().startswith(start)
    assert "oldold" not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600


def test_new_folders_of_an_output_file_are_private():
    cli("report", BRAIN, "-o", "reports/june/r.md")

    assert Path("reports").stat().st_mode & 0o777 == 0o700
    assert Path("reports/june").stat().st_mode & 0o777 == 0o700


def test_targets_come_from_the_config():
    """Two of the sample's three finished L2 dispatches, and its one L3, succeeded."""
    Path("team.toml").write_text("[slo]\ndispatch_success_rate = 0.98\n")

    rows = _json("report", BRAIN, "--kind", "weekly", "--config", "team.toml")["slos"]

    assert columns(rows[:1], "target", "actual", "status") == [(0.98, 0.75, "missed")]


@pytest.mark.parametrize("target", ["speed = 1", "fallback_rate = 30", "weekly_cost_usd = nan"])
def test_bad_targets(target):
    """A target that could never be judged is wrong usage."""
    Path("otel-bridge.toml").write_text(f"[slo]\n{target}\n")

    result = cli("report", BRAIN, "--kind", "weekly")

    assert result.exit_code == 2
    assert f"[slo] {target.split()[0]}" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        ("report", "--kind", "daily"),
        ("report", "--format", "pdf"),
        ("report", "--json", "--format", "html"),
        ("report", "-o", "."),
        ("report", "--skills", "absent"),
        ("report", "--since", "whenever"),
        ("query", "--by", "colour"),
        ("query", "--outcome", "great"),
        ("show", ""),
    ],
)
def test_wrong_usage(command):
    """It exits 2 with one line."""
    result = cli(*command, BRAIN)

    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("command", [("report",), ("query",), ("show", "t18")])
def test_unreadable_input(ledger, command):
    """Bad records are named and the rest used; --strict, or nothing readable, exits 1."""
    with (ledger / "subagent-audit-log.jsonl").open("a") as log:
        log.write("{broken\n")

    lenient, strict = cli(*command, ledger), cli(*command, ledger, "--strict")

    assert (lenient.exit_code, strict.exit_code, strict.stdout) == (0, 1, lenient.stdout)
    assert "subagent-audit-log.jsonl:4:" in lenient.stderr
    for nothing in (cli(*command), cli(*command, "absent")):
        assert (nothing.exit_code, nothing.stdout) == (1, "")
        assert "no readable logs" in nothing.stderr


def test_standard_input_and_an_ascii_terminal(ledger):
    """A log can be piped in, and the bars need no Unicode."""
    result = subprocess.run(
        [sys.executable, "-m", "otel_bridge", "show", "t18", "-"],
        input=(ledger / "subagent-audit-log.jsonl").read_bytes(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )

    assert "`- invoke_agent dev" in result.stdout.decode("ascii")


def test_an_empty_period_is_not_blamed_on_the_logs(ledger):
    """A report with no task says that nothing matched, and not that the logs record nothing."""
    shown = cli("report", ledger, "--since", "2100-01-01").stdout

    assert "No task is in this period" in shown
    assert "Not recorded in these logs" not in shown
