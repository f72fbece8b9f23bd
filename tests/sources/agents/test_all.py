"""What holds for each of these agents."""

import json
import shutil
from pathlib import Path

import pytest

from otel_bridge.conformance import CHECKS, check
from tests.sources.agents.logs import AGENTS
from tests.support.data import DATA, corpus
from tests.support.otlp import spans_in, totals
from tests.support.run import cli, replayed

NAMES = ("gemini", "qwen", "copilot", "pi", "opencode")


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("gemini", (54, 29, 468_674, 0, 170_187, 14_626)),
        ("copilot", (44, 44, 133_338, 25_105, 209_991, 18_633)),
        ("pi", (770, 661, 1_012_966, 4_296_232, 72_230_429, 167_075)),
        ("opencode", (110, 138, 1_486_622, 0, 4_570_712, 24_471)),
        ("opencode/exports", (110, 138, 1_486_622, 0, 4_570_712, 24_471)),
        ("opencode/opencode.db", (110, 138, 1_486_622, 0, 4_570_712, 24_471)),
    ],
)
def test_real_logs(folder, expected):
    """Calls and tokens are those that were counted independently."""
    result = replayed(corpus(folder), "--settle", "0", "--strict")

    assert (result.exit_code, totals(result.spans)) == (0, expected)


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("source", NAMES)
def test_conformance(source, name):
    """The check raises, saying what differs, if the source fails it."""
    check(name, source, AGENTS / source)


@pytest.mark.parametrize(
    ("name", "variable", "place"),
    [
        ("gemini", None, ".gemini/tmp"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/tmp"),
        ("qwen", None, ".qwen/projects"),
        ("qwen", "QWEN_HOME", "projects"),
        ("qwen", "QWEN_RUNTIME_DIR", "projects"),
        ("copilot", None, ".copilot/session-state"),
        ("copilot", "COPILOT_HOME", "session-state"),
        ("pi", None, ".pi/agent/sessions"),
        ("pi", "PI_CODING_AGENT_DIR", "sessions"),
        ("pi", "PI_CODING_AGENT_SESSION_DIR", "."),
        ("opencode", None, ".local/share/opencode"),
        ("opencode", "XDG_DATA_HOME", "opencode"),
    ],
)
def test_usual_places(name, variable, place):
    """With no path, each agent's logs are found where it keeps them."""
    base = Path("moved").resolve() if variable else Path.home()
    logs = corpus(name) if name == "opencode" else AGENTS / name
    shutil.copytree(logs, base / place, copy_function=shutil.copyfile)

    cli("replay", "--out", "out", env={variable: str(base)} if variable else None)

    assert {span.attributes.get("otel_bridge.source") for span in spans_in("out")} == {name, None}


@pytest.mark.parametrize("name", ["gemini", "qwen", "copilot", "pi", "codex"])
def test_skipped_record_with_usage(name):
    """A record of a new type is reported if it holds tokens, and only counted if it does not."""
    logs = DATA / "cases/codex-fast-tier/input" if name == "codex" else AGENTS / name
    shutil.copytree(logs, "logs")
    path = max(Path("logs").rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    news = {"type": "novel", "id": "n", "uuid": "n", "timestamp": "2026-06-01T08:00:00Z"}
    found = []
    for data in ({"context_tokens": 5}, {"usage": {"inputTokens": 5}}):
        with path.open("a") as log:
            log.write(json.dumps(news | {"data": data, "payload": data}) + "\n")
        found.append(replayed("logs").summary["problems"])

    assert found[0] == []
    assert "novel has uncounted token usage" in str(found[1])


def test_qwen_folder_from_the_settings(home):
    """Chats are found where its settings put them."""
    shutil.copytree(AGENTS / "qwen", home / "kept/projects")
    (home / ".qwen").mkdir()
    (home / ".qwen/settings.json").write_text('{"advanced": {"runtimeOutputDir": "~/kept"}}')

    assert totals(replayed().spans)[0] == 5
