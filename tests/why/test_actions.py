import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_bridge.model.commands import RANKS
from otel_bridge.readers.call_text import note_command
from tests.support.data import corpus
from tests.support.otlp import spans_in, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript
from tests.why.support import spans_for, values


def command_of(line):
    note_command(noted := {}, line)
    return noted["agentic.tool.command"]


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("cd /src/shop && CI=1 uv run --with rich pytest -x 2>&1 | tail -5", "pytest"),
        ("git add -A && git commit -m \"$(cat <<'EOF'\nrun pytest\nEOF\n)\"", "git commit"),
        ("git -C /src/shop --no-pager log --oneline", "git log"),
        ("git my-alias", "git"),
        ("(source .venv/bin/activate && python3.12 -m mypy .)", "mypy"),
        ("PY=.venv/bin/python; $PY -m pytest", "pytest"),
        ("/bin/zsh -lc 'sudo -u ci timeout 60 go test ./...'", "go test"),
        ("npm run test:unit", "npm run test"),
        ("npm run my-script", "npm run"),
        ("pnpm --filter web exec vitest", "vitest"),
        ("for f in *.py; do\n  # check it\n  ruff check $f\ndone", "ruff check"),
        ("cat > notes.md <<EOF\ngit push\nEOF", "cat >"),
        ("sed -i s/a/b/ a.py && cat a.py", "sed -i"),
        ("G=git; $G status; $G push", "git push"),
        ('OUT="$(pytest -q)"; echo "$OUT"', "pytest"),
        ("ls $(pwd) acme", "ls"),
        ("bash <<'EOF'\ncd web\nnpm test\nEOF", "npm test"),
        ('echo "a << b"\nmake', "make"),
        ("npx -y prettier@3 --write .", "prettier"),
        ("python -u -m pytest", "pytest"),
        ("cargo +nightly test", "cargo test"),
        ("apply_patch *** Begin Patch\n*** Add File: a.sh\n+ls; git push", "apply_patch"),
        ("echo 'a; pytest' | grep a", "grep"),
        ("rtk git status", "git status"),
        ("pnpm vitest run", "pnpm vitest"),
        ("npm --workspace web run test", "npm run test"),
        ("n=$((n + 1)); names=(a b); [[ -f a && -f b ]] && cat a", "cat"),
        ("$p='a.txt'; $lines = Get-Content $p; $lines[1..20]", "get-content"),
        ('gc a | ForEach-Object { $i++; "$i $_" }', "get-content"),
        ("$TOOL deploy | tail", "other"),
        ("./deploy-acme.sh | tail", "other"),
        ("C:\\Tools\\git.exe status", "git status"),
    ],
)
def test_command(line, command):
    """A line is named after its most telling well-known command."""
    assert command_of(line) == command


@given(
    st.lists(
        st.sampled_from(
            [
                *"\"'$(`\\\n|;<=",
                "<<X",
                "git",
                "uv run",
                "bash -c",
                "acme",
                " ",
                ")",
                '"$(',
                "A=$A;$A",
            ]
        )
    )
)
def test_any_line_gives_a_known_name(pieces):
    """However broken its quoting, no word of the user's comes through."""
    assert command_of("".join(pieces)) in (*RANKS, "other")


def calls(logs):
    session = Transcript().user().tool("Bash", "toolu_1", {"command": "acme deploy prod"})
    session.tool("Read", "toolu_2", {"file_path": "/src/a.PY"})
    session.tool("Write", "toolu_3", {"file_path": "/src/a.acme", "content": "x"})
    session.tool("Skill", "toolu_4", {"skill": "review"}).tool("mcp__docs__read", "toolu_5")
    session.call("Bash", "toolu_6", {"command": "cd web && npm test"}).save(logs)
    return logs


@pytest.mark.parametrize("level", ["none", "full"])
def test_actions_and_names(logs, level):
    """They are the same at every content level, and a call that is still open has them too."""
    spans = replayed(calls(logs), "--content", level).spans

    ordered = sorted(with_role(spans, "tool_call"), key=lambda span: span.start)
    assert [(s.name[13:], s.attributes["agentic.tool.action"]) for s in ordered] == [
        *(("Bash", "command"), ("Read", "read"), ("Write", "edit"), ("Skill review", "skill")),
        *(("mcp__docs__read", "mcp"), ("Bash npm test", "command")),
    ]
    assert values(spans, "tool_call", "agentic.tool.file_type")[1:3] == ["py", "other"]
    assert with_role(spans, "task")[0].name == "invoke_agent claude-code shop"


def test_the_config_adds_commands(home):
    """Logs that were read before are read again, and an entry that could be any text is refused."""
    calls(home / ".claude/projects/shop")
    cli("replay", "--out", "before")

    Path("mine.toml").write_text('commands = ["acme deploy"]')
    cli("replay", "--out", "after", "--config", "mine.toml")
    Path("mine.toml").write_text('commands = ["./acme --key x"]')
    refused = cli("replay", "--out", "after", "--config", "mine.toml")

    named = [
        values(spans_in(d), "tool_call", "agentic.tool.command")[0] for d in ("before", "after")
    ]
    assert named == ["other", "acme deploy"]
    assert (refused.exit_code, "commands" in refused.stderr) == (2, True)


def test_a_call_that_an_earlier_release_stored_with_its_text(home, monkeypatch):
    """Its log is gone, and the command is worked out from what the history has."""
    folder = calls(home / ".claude/projects/shop")
    with monkeypatch.context() as earlier:
        earlier.setattr("otel_bridge.readers.tool_call.Call.note_text", lambda *_: None)
        cli("replay", "--content", "full", "--out", "before")
    (folder / "s1.jsonl").unlink()

    cli("replay", "--out", "after")

    before, after = (
        values(spans_in(d), "tool_call", "agentic.tool.command") for d in ("before", "after")
    )
    assert (before[-1], after[0], after[-1]) == ("npm test", "other", "npm test")


def test_real_calls_are_known():
    """At most a tenth of the commands are other, and few of the tools."""
    tools = with_role(replayed(corpus("")).spans, "tool_call")

    commands = Counter(span.attributes.get("agentic.tool.command") for span in tools)
    actions = Counter(span.attributes["agentic.tool.action"] for span in tools)
    named = commands.total() - commands[None]
    assert named > 1000 and commands["other"] + actions["command"] - named < named / 10
    assert actions["other"] < len(tools) / 100


def hooked(*firings, session=None):
    session = (session or Transcript()).user().call("Read", "toolu_hooked")
    for kind, took in firings:
        hook = {"type": f"hook_{kind}", "hookEvent": "PreToolUse", "hookName": "PreToolUse:Read"}
        session.add("attachment", attachment=hook | {"durationMs": took}, toolUseID="toolu_hooked")
    return session.result("toolu_hooked").answer()


def test_routine_hooks_are_counts(logs):
    """One that blocks, fails or is slow stays an event."""
    firings = ("success", 10), ("success", 30), ("success", 3000), ("blocking_error", 5)

    (call,) = with_role(spans_for(logs, hooked(*firings)), "tool_call")

    assert [event.attributes["agentic.hook.duration_ms"] for event in call.events] == [3000, 5]
    assert [call.attributes[f"agentic.hooks.{k}"] for k in ("count", "duration_ms")] == [2, 40]


def test_reports_count_the_hooks_in_otlp_files(logs):
    """They count the same from the log, from its spans, and from both."""
    hooked(("success", 10), ("success", 30), ("blocking_error", 5)).save(logs)
    cli("replay", logs, "--out", "otlp")

    reports = [
        json.loads(cli("report", *paths, "--kind", "usage", "--json").stdout)["hooks"]
        for paths in ([logs], ["otlp"], [logs, "otlp"])
    ]

    assert reports[0] == reports[1] == reports[2]
    assert 3 in reports[0][0].values()
