import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer

import otel_bridge
from otel_bridge.cli.main import app
from otel_bridge.inputs import files
from tests.support.otlp import assert_sound, spans_in
from tests.support.receiver import Answer
from tests.support.run import cli, command, replayed
from tests.support.transcripts import Transcript, history

COMMANDS = list(typer.main.get_command(app).commands)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    """Each shows the command in use."""
    assert f"  otel-bridge {name}" in cli(name, "--help").stdout.partition("Example")[2]


def test_help_loads_nothing_heavy():
    """Start-up time depends on it."""
    line = [sys.executable, "-X", "importtime", *command("--help")[1:]]

    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr

    heavy = ("pydantic", "grpc", "genai_prices", "rich", "yaml", "jinja2", "google.protobuf")
    assert not [name for name in heavy if f" {name}\n" in imported]


def test_demo(receiver, home, monkeypatch):
    """It gives the same each time, sends nothing unasked, and leaves no state."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)

    first, second = cli("demo"), cli("demo")

    spans = spans_in("otel-bridge-demo")
    assert_sound(spans)
    assert {span.role for span in spans} == {"task", "stage", "dispatch", "model_call", "tool_call"}
    assert (first.exit_code, first.stdout, first.stderr) == (0, second.stdout, "")
    assert str(Path("otel-bridge-demo/report.html").resolve()) in first.stdout
    assert (receiver.requests, list(home.iterdir())) == ([], [])
    cli("demo", "--endpoint", receiver.url)
    assert receiver.spans == spans


def test_summary(logs, receiver):
    """It gives the figures, links, and how to find old traces."""
    Transcript().user().tool("Bash", "t1", error=True).answer().save(logs)
    (logs / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0" + bytes(range(256)))

    shown = cli("replay", logs, "--endpoint", receiver.url, "--ui-url", "http://ui.test/").stdout

    for part in ("1 with 4 spans", "206 in", "20 out", "2026-05-20", "files that are not logs: 1"):
        assert part in shown
    assert f"Errors     http://ui.test/trace/{receiver.spans[0].trace}" in shown
    assert "Custom Time Range from 2026-05-20" in shown


def test_log_text_cannot_drive_the_terminal(logs):
    """Escapes in names and file names are shown, or gone."""
    session = Transcript().user().add("x\x1b[2J").answer(model="m\x1b]0;t\x07\x9b[red]")
    path = session.save(logs, "s\x1b[31m.jsonl")
    path.write_bytes(path.read_bytes() + b"junk\n")

    result = cli("replay", logs)

    assert all(line.isprintable() for line in result.output.split("\n"))
    assert "no price for m[red]" in result.stdout


def test_progress_bar_on_a_terminal(logs):
    """And only there."""
    history(logs)
    reader, terminal = pty.openpty()
    subprocess.run(command("replay", logs), stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    drawn = b""
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            drawn += chunk

    assert b"Reading" in drawn
    assert subprocess.run(command("replay", logs, "--resend"), capture_output=True).stderr == b""


def test_bad_record(logs):
    """It is named by file and line, the rest goes through, and --strict fails every time."""
    path = Transcript().turn().turn().save(logs)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\n{oops}\n", 1))

    result = cli("replay", logs, "--quiet")

    assert (result.exit_code, result.stdout, len(spans_in("otel-out"))) == (0, "", 8)
    assert result.stderr.startswith(f"{path}:2: not valid JSON")
    assert [cli("replay", logs, "--strict").exit_code for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (lambda: b'{"type":"a","b":"' + b"x" * files.MAX_LINE_BYTES + b'"}', "line is longer"),
        (lambda: b'{"a":' + b"[" * 100_000, "nested more than"),
    ],
)
def test_limits(logs, line, cause):
    """A line past one is refused, and the rest of the file is read."""
    path = Transcript().turn().save(logs)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\n" + line() + b"\n", 1))

    run = replayed(logs)

    assert [(p["line"], cause in p["cause"]) for p in run.summary["problems"]] == [(2, True)]
    assert len(run.spans) == 4


def test_cut_off_archive(logs):
    """What is there is read, and the loss is named."""
    history(logs, sessions=1, turns=200)
    path = logs / "s0.jsonl"
    path.write_bytes(gzip.compress(path.read_bytes())[:-2000])

    run = replayed(logs)

    assert run.summary["traces"] > 50
    assert "cannot be read" in run.summary["problems"][0]["cause"]


@pytest.mark.parametrize("name", ["absent", "notes.txt", "logs"])
def test_nothing_readable(logs, name):
    """A missing path, a file that is no log and an empty folder all exit 1."""
    (logs.parent / "notes.txt").write_text("hello")

    result = cli("replay", logs.parent / name)

    assert (result.exit_code, "No readable logs" in result.stdout) == (1, True)


def test_usual_folders(home, tmp_path):
    """With no path they are read, where CLAUDE_CONFIG_DIR says."""
    history(home / ".claude/projects/-shop", sessions=1)
    history(tmp_path / "moved/projects/-shop", sessions=2)
    dry = ("replay", "--dry-run", "--json")

    runs = cli(*dry), cli(*dry, env={"CLAUDE_CONFIG_DIR": str(tmp_path / "moved")})

    assert [json.loads(run.stdout)["files"] for run in runs] == [1, 2]


def test_folder_that_starts_with_a_dash():
    """It is not taken for an option, and a link loop in it does no harm."""
    expected = history("-home-dev-shop")
    Path("-home-dev-shop/loop").symlink_to(".")

    subprocess.run(command("replay", "-home-dev-shop", "--quiet"), check=True)

    assert len(spans_in("otel-out")) == expected


def test_doctor_shows_logs_and_backlog(logs, receiver):
    """And names a header without its value."""
    history(logs)
    receiver.script = [Answer(503)]
    cli("replay", logs, "--endpoint", receiver.url, "--retry-for", 0)

    shown = cli("doctor", logs, "--endpoint", receiver.url, "--header", "key=hunter2").stdout

    assert all(
        part in shown for part in ("claude-code   3 files", "1 file, 0.0 MB in", "header key")
    )
    assert "hunter2" not in shown


def test_python_replay(logs, capsys):
    """It returns what the command prints as JSON, and prints nothing."""
    history(logs)
    printed = json.loads(cli("replay", logs, "--dry-run", "--json").stdout)

    summary = otel_bridge.replay(logs, dry_run=True)

    assert (summary.to_dict(), capsys.readouterr().out) == (printed, "")
    with pytest.raises(otel_bridge.SettingsError):
        otel_bridge.replay(logs, content="everything")
