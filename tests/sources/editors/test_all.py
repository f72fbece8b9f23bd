"""What holds for each of the editors' agents, on their real logs."""

import shutil
from pathlib import Path
from zlib import crc32

import pytest

from otel_bridge.conformance import CHECKS, check
from tests.sources.agents.logs import ids
from tests.sources.agents.test_pi import FIRST, header
from tests.sources.reading import write
from tests.support.data import corpus
from tests.support.otlp import totals, with_role
from tests.support.run import cli, replayed

ROO = "cline/globalStorage/rooveterinaryinc.roo-cline/tasks"


def real(part):
    return corpus(part, "editors")


def sources_of(spans):
    return {span.attributes["otel_bridge.source"] for span in with_role(spans, "task")}


@pytest.mark.parametrize(
    ("source", "folders", "tasks", "expected"),
    [
        ("vscode", "vscode/workspaceStorage/*/chatSessions", 12, (13, 2, 0, 0, 0, 1_005)),
        ("vscode", "vscode/workspaceStorage/*/GitHub*", 1, (2, 2, 0, 0, 0, 0)),
        ("vscode", "vscode/globalStorage", 2, (9, 2, 31_208, 0, 40_463, 1_696)),
        ("vscode", "vscode/exports", 12, (25, 14, 0, 0, 0, 0)),
        ("roo", ROO, 14, (57, 56, 291_831, 689_253, 1_708_027, 37_759)),
        ("cline", "cline/data/tasks", 2, (21, 38, 399, 0, 1_421_489, 6_469)),
        ("cline", "cline/data/sessions", 5, (16, 11, 95_819, 0, 534_435, 4_395)),
        ("antigravity", "antigravity", 32, (47, 12, 14_438, 0, 40_697, 851)),
        ("kilo", "kilo", 6, (12, 6, 206_769, 0, 294_784, 1_578)),
    ],
)
def test_real_logs(source, folders, tasks, expected):
    """Prompts, calls and tokens are those that were counted independently."""
    run = replayed(*real("").glob(folders), "--settle", "0", "--strict")

    assert (run.exit_code, totals(run.spans)) == (0, expected)
    assert (sources_of(run.spans), len(with_role(run.spans, "task"))) == ({source}, tasks)


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("vscode", "vscode/*Storage/**/*.*"),
        ("roo", f"{ROO}/[38d]*/ui_messages.json"),
        ("cline", "cline/data/*/*/*.json"),
        ("antigravity", "antigravity/**/*[db]/.system_generated/logs/*"),
        ("kilo", "kilo/kilo.db"),
        ("omp", None),
    ],
    ids=lambda value: (value or "")[:11],
)
def test_conformance(source, files, name):
    """The check raises, saying what differs, if the source fails it."""
    stores = real("").glob("antigravity/conversations/*") if source == "antigravity" else ()
    for path in (*real("").glob(files), *stores) if files else ():
        if path.is_file():
            copy = "sample" / path.relative_to(real(""))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    if not files:
        write("sample/a.jsonl", [{"type": "title", "title": "Tests"}, header(), *FIRST])

    check(name, source, Path("sample").resolve())


@pytest.mark.parametrize(
    ("source", "logs", "variable", "place"),
    [
        ("vscode", "vscode", None, ".config/Code - Insiders/User"),
        ("vscode", "vscode", None, "Library/Application Support/Code/User"),
        ("vscode", "vscode", None, ".vscode-server/data/User"),
        ("vscode", "vscode", "APPDATA", "Code/User"),
        ("roo", "cline/globalStorage", None, "AppData/Roaming/Cursor/User/globalStorage"),
        ("cline", "cline/data", None, ".config/Code/User/globalStorage/saoudrizwan.claude-dev"),
        ("cline", "cline/data", "CLINE_DIR", "data"),
        ("cline", "cline/data", "CLINE_DATA_DIR", "."),
        ("cline", "cline/data/sessions", "CLINE_SESSION_DATA_DIR", "."),
        ("antigravity", "antigravity", None, ".gemini/antigravity-cli"),
        ("kilo", "kilo", "XDG_DATA_HOME", "kilo"),
    ],
)
def test_usual_places(source, logs, variable, place, monkeypatch):
    """With no path, each agent's logs are found where it keeps them on each system."""
    base = Path("moved").resolve() if variable else Path.home()
    shutil.copytree(real(logs), base / place, copy_function=shutil.copyfile)
    if variable:
        monkeypatch.setenv(variable, str(base))

    assert sources_of(replayed("--settle", "0").spans) == {source}


def test_other_extensions_are_left_alone(home):
    """What else lies in a workspace's folder is not read, even if it is a copy of a log."""
    workspace = home / ".config/Code/User/workspaceStorage/a1"
    write(workspace / "chatEditingSessions/contents/log.jsonl", [header(), *FIRST])
    shutil.copytree(real("vscode/exports"), workspace / "chatSessions")

    assert sources_of(replayed("--settle", "0").spans) == {"vscode"}


def test_kilo_under_another_name():
    """Its version tells it from OpenCode."""
    shutil.copyfile(real("kilo/kilo.db"), "backup.db")

    assert sources_of(replayed("backup.db").spans) == {"kilo"}


@pytest.mark.parametrize(
    ("logs", "checksum"), [("kilo/kilo.db", 2966539728), ("vscode/*/*/*/transcripts", 1441573168)]
)
def test_ids_of_release_0_2(logs, checksum):
    """It read these as OpenCode's and Copilot CLI's. The checksum is of the ids that it gave."""
    spans = replayed(*real("").glob(logs), "--settle", "0").spans

    assert crc32(repr(sorted(ids(spans))).encode()) == checksum


def test_doctor_names_each_editor_once():
    """With no logs, it says where it looked without a line for every extension."""
    lines = [line for line in cli("doctor").stdout.splitlines() if "Insiders" in line]

    assert [Path(line).name for line in lines] == ["User"] * 3
