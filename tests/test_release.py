"""Holds this version to what each release stored and promised. Their files are never rewritten."""

import inspect
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import typer

import otel_bridge
from otel_bridge import readers
from otel_bridge.attributes import SECTIONS, TABLE
from otel_bridge.cli.main import app
from otel_bridge.otlp.metrics import METRICS
from otel_bridge.settings import resolve
from tests.support.data import DATA, ROOT, SAMPLES
from tests.support.otlp import spans_in
from tests.support.run import cli, replayed

RELEASE = DATA / "release-0.1"
RELEASE_2 = DATA / "release-0.2"
RELEASE_3 = DATA / "release-0.3"
STATE = ".local/state/otel-bridge"
LOGS = (RELEASE / "logs", SAMPLES)
# The stored ledger and fallback are for this address. No test connects to it.
STORED_FOR = "http://127.0.0.1:1"
REMOVED = {"attribute gen_ai.usage.cache_write.input_tokens int"}


def ids(spans):
    """Names are as they were before they had a command, skill or repository after them."""

    def name(span):
        details = ("agentic.tool.command", "agentic.skill.name", "vcs.repository.name")
        known = (span.attributes.get(key) for key in details)
        opening, _, rest = span.name.partition(" ")
        return f"{opening} {min([rest, *(rest.removesuffix(f' {d}') for d in known)], key=len)}"

    return sorted(f"{s.trace} {s.id} {s.parent or '-'} {name(s)}".strip() for s in spans)


def figures(groups):
    keys = ("source", "user", "tasks", "model_calls", "tool_calls", "input_tokens", "output_tokens")
    return sorted(" ".join(str(group[key]) for key in keys) for group in groups)


def public_names():
    names = [f"attribute {name} {row.type}" for name, row in TABLE.items()]
    names += [f"event {event.name}" for section in SECTIONS for event in section.EVENTS]
    names += [f"metric {metric.name}" for metric in METRICS]
    names += [f"reader {name}" for name in readers.__all__]
    names += [f"summary {key}" for key in otel_bridge.Summary().to_dict()]
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
        names += [f"command {name} {word}" for word in (*flags, *getattr(command, "commands", ()))]
    for name in set(otel_bridge.__all__) - {"__version__"}:
        export = getattr(otel_bridge, name)
        names.append(f"export {name}")
        members = vars(export).items() if inspect.isclass(export) else [("", export)]
        for member, function in members:
            if inspect.isfunction(function) and (member == "__init__" or member[:1] != "_"):
                parameters = inspect.signature(function).parameters
                names += [f"export {name}.{member}({parameter})" for parameter in parameters]
    return sorted(names)


def stored(name, release=RELEASE):
    return set((release / name).read_text().splitlines())


@pytest.mark.parametrize("release", [RELEASE, RELEASE_2, RELEASE_3], ids=lambda path: path.name)
def test_public_names_remain(release):
    """Names may be added, and one may go only with an upgrade step in the changelog."""
    gone = stored("names.txt", release) - set(public_names())

    assert gone <= REMOVED
    assert all(f"`{name.split()[1]}`" in (ROOT / "CHANGELOG.md").read_text() for name in gone)


def test_ids_remain():
    """The same logs give the same ids, with the audit records that `log` wrote among them."""
    assert stored("ids.txt") - set(ids(replayed(*LOGS).spans)) == set()


def test_folder_ledger_opens():
    """It knows all that was written, so nothing is written again."""
    shutil.copytree(RELEASE / "folder-ledger", "out/.otel-bridge")
    # Copies have to be read, where the originals might be passed over as unchanged.
    copies = [shutil.copytree(folder, folder.name) for folder in LOGS]

    summary = json.loads(cli("replay", *copies, "--out", "out", "--json").stdout)

    assert (summary["exit_code"], summary["spans"], summary["already_sent"] > 20) == (0, 0, True)


@pytest.mark.parametrize("release", [RELEASE, RELEASE_3], ids=lambda path: path.name)
def test_fallback_and_its_ledger_open(release, receiver):
    """They are found under the same names, and what was kept is delivered once."""
    old, new = (
        resolve({"endpoint": url}).endpoints["traces"].name for url in (STORED_FOR, receiver.url)
    )
    shutil.copytree(release / "state/fallback" / old, f"state/fallback/{new}")
    shutil.copy(release / f"state/ledger-{old}.sqlite", f"state/ledger-{new}.sqlite")
    kept = spans_in("state")

    result = cli(
        "replay", RELEASE / "logs/claude-code", "--endpoint", receiver.url, "--state-dir", "state"
    )

    assert (result.exit_code, len(kept)) == (0, 57)
    assert receiver.spans == kept
    assert not list(Path("state").rglob("*.jsonl"))


@pytest.fixture(params=[RELEASE_2, RELEASE_3], ids=lambda path: path.name)
def release(request, home):
    """Its history is the only copy of its tasks: none of its logs is in the home folder."""
    (home / STATE).mkdir(parents=True)
    for path in (request.param / "history.sqlite", *request.param.glob("forgotten.bin")):
        shutil.copy(path, home / STATE)
    return request.param


def test_history_opens(release, home):
    """It gives the spans and the figures that it gave then, and its views answer."""
    everything = replayed("--include-imported", "--settle", 0)
    answer = json.loads(cli("query", "--by", "source,user", "--json").stdout)

    assert set(ids(everything.spans)) == stored("history-ids.txt", release)
    assert set(figures(answer["groups"])) == stored("history-figures.txt", release)
    with closing(sqlite3.connect(home / STATE / "history.sqlite")) as db:
        for line in stored("history-views.txt", release):
            view, count, columns = line.split()
            assert len(db.execute(f"SELECT {columns} FROM {view}").fetchall()) == int(count)


def test_history_remembers_what_was_forgotten_and_what_it_has(release):
    """The same logs add nothing to it, not even the project that it was told to forget."""
    cli("history", "add", *LOGS, DATA / "agents", "--own")

    everything = replayed("--include-imported", "--settle", 0)

    assert set(ids(everything.spans)) == stored("history-ids.txt", release)


def test_ledger_of_a_history_opens(release):
    """The folder that it belongs to gets nothing again."""
    shutil.copytree(release / "folder-ledger", "out/.otel-bridge")

    summary = json.loads(cli("replay", "--out", "out", "--settle", 0, "--json").stdout)

    assert (summary["exit_code"], summary["spans"]) == (0, 0)
    assert cli("replay", "--out", "other", "--settle", 0).exit_code == 0 < len(spans_in("other"))
