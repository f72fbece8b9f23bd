"""Where one feature's result shows in another's output."""

import json
from pathlib import Path

import pytest

from tests.support.run import cli
from tests.support.transcripts import Transcript


@pytest.mark.parametrize("form", ["text", "html"])
def test_show_gives_each_failure_its_class(logs, form):
    """The exit code is there too."""
    failed = {"content": "Exit code 2", "error": True}
    Transcript().user().tool("Bash", "t1", **failed).answer().save(logs)

    shown = cli("show", "s1", logs, "--format", form).stdout

    assert "tool_error (command_exit, exit code 2)" in shown


def test_critical_path_tells_waiting_from_tools(logs):
    """It agrees with the lines of why above it."""
    Transcript().user().tool("AskUserQuestion", "t1", after=98).answer().save(logs)

    shown = cli("show", "s1", logs).stdout

    assert "98% waiting for a person, 2% models." in shown


def test_every_row_has_its_sessions_title(logs):
    """Also a task that ended before the session was named, but no other session's."""
    named = Transcript("named").turn().turn()
    named.records.append({"type": "custom-title", "customTitle": "Coupons", "sessionId": "named"})
    named.save(logs), Transcript("other").turn().save(logs)

    rows = json.loads(cli("query", logs, "--content", "full", "--json").stdout)["tasks"]

    titles = sorted((row["session"], row["title"]) for row in rows)
    assert titles == [("named", "Coupons"), ("named", "Coupons"), ("other", None)]


@pytest.mark.parametrize(("scope", "warned"), [("taem", 1), ("team", 0), ("user", 0), ("repo", 0)])
def test_check_names_limits_that_nothing_can_miss(logs, scope, warned):
    """A misspelt label would otherwise pass in silence."""
    Transcript().turn().save(logs)
    Path("otel-bridge.toml").write_text(
        f'user = "dev"\nlabels.team = "web"\n[budget.{scope}]\nweb = 5'
    )

    result = cli("report", logs, "--check")

    assert (result.exit_code, result.stderr.count(f"no work has a {scope}")) == (0, warned)


@pytest.mark.parametrize(("given", "code"), [("0c1d7e52", 1), ("session-1", 0)])
def test_forget_takes_no_doubtful_start_of_an_id(logs, given, code):
    """Not one that fits two sessions, nor one that could be a whole id."""
    for session in ("0c1d7e52-aaaa", "0c1d7e52-bbbb", "session-10"):
        Transcript(session).turn().save(logs)
    cli("history", "add", logs)

    result = cli("history", "forget", "--session", given)

    assert (result.exit_code, json.loads(cli("history", "--json").stdout)["tasks"]) == (code, 3)


def test_a_session_shows_only_ids_that_lead_somewhere(logs):
    """It is no trace itself, unless --trace-per makes it one."""
    Transcript().turn().turn().save(logs)
    own = [row["trace_id"] for row in json.loads(cli("query", logs, "--json").stdout)["tasks"]]
    whole = json.loads(cli("show", "s1", logs, "--json").stdout)["trace_id"]

    page, drawn = (cli("show", "s1", logs, "--format", form).stdout for form in ("html", "text"))

    assert [trace in page for trace in own] == [True, True]
    assert whole not in page + drawn
    Path("otel-bridge.toml").write_text('trace_per = "session"')
    assert f"Trace {whole}" in cli("show", "s1", logs).stdout


def test_a_page_gives_each_reason_whole(monkeypatch, logs):
    """However long it is."""
    reason = "It cost much, " * 40 + "and that was all."
    monkeypatch.setattr("otel_bridge.reports.formats.html.why", lambda root: [reason])
    Transcript().turn().save(logs)

    assert reason in cli("show", "s1", logs, "--format", "html").stdout
