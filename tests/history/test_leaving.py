"""A person leaves, and old work expires."""

import gzip
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.history.helpers import all_bytes, answer, exported, summary, write
from tests.support.otlp import requests_in
from tests.support.run import cli
from tests.support.transcripts import Transcript


def work_of(user, folder, session=None, team="web"):
    """The requests that one person's machine sends."""
    log = Transcript(session or f"of-{user}").turn().turn().save(folder / "logs")
    flags = ("--user", user, "--label", f"team={team}", "--signals", "traces,metrics,logs")
    return list(requests_in(exported(folder / f"out-{log.stem}", log, *flags)))


def users(*path):
    return {
        group["user"]: group["tasks"] for group in answer("query", *path, "--by", "user")["groups"]
    }


@pytest.fixture
def archive(tmp_path):
    """As a gateway writes it: everybody's requests in one file, the leaver's first."""
    requests = work_of("quokka", tmp_path) + work_of("dev2", tmp_path, team="api")
    return write(tmp_path / "archive/traces.jsonl", requests).parent


@pytest.mark.parametrize("chosen", [("--user", "Quokka"), ("--label", "team=web")])
def test_a_person_is_forgotten_for_good(archive, tmp_path, chosen):
    """Work of theirs that arrives late stays out too."""
    answer("history", "add", archive)

    assert answer("history", "forget", *chosen)["tasks"] == 2

    write(archive / "late.jsonl", work_of("quokka", tmp_path, "late"))
    answer("history", "add", archive)
    assert (users(), b"quokka" in all_bytes()) == ({"dev2": 2}, False)


def test_a_mistyped_name_is_not_said_to_be_removed(archive):
    """The command says that it found nothing."""
    said = cli("history", "forget", "--user", "quoka", "--archive", archive).stdout

    assert ("Nothing in the archive" in said, "Took" in said) == (True, False)


def test_the_archive_is_rewritten_under_a_running_collector(archive, tmp_path):
    """What it adds through the file that it has open is not lost."""
    more = work_of("dev3", tmp_path)

    with (archive / "traces.jsonl").open("r+") as collector:
        collector.seek(0, 2)
        result = cli("history", "forget", "--user", "quokka", "--archive", archive)
        collector.writelines(json.dumps(request) + "\n" for request in more)

    assert (result.exit_code, result.stdout) == (
        0,
        "Took their work out of 1 file of the archive.\n",
    )
    assert b"quokka" not in (archive / "traces.jsonl").read_bytes()
    assert users(archive, "--strict") == {"dev2": 2, "dev3": 2}


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("mixed.jsonl", lambda request: json.dumps(request).encode()),
        ("indented.json", lambda request: json.dumps(request, indent=2).encode()),
        ("old.jsonl.gz", lambda request: gzip.compress(json.dumps(request).encode())),
        ("torn.jsonl", lambda r: f"{json.dumps(r)[:900]}\n{json.dumps(r)}\r\n".encode()),
    ],
)
def test_other_forms_of_file(archive, tmp_path, name, form):
    """Others' spans in the same request stay, and a copy that was not rewritten adds no more."""
    groups = [group for one in requests_in(archive) for group in one.get("resourceSpans", ())]
    path = tmp_path / name
    path.write_bytes(form({"resourceSpans": groups}))

    answer("history", "forget", "--user", "quokka", "--archive", path)

    data = path.read_bytes()
    assert b"quokka" not in (gzip.decompress(data) if name.endswith(".gz") else data)
    assert users(path, "--strict") == {"dev2": 2}
    answer("history", "add", archive)
    assert users() == {"dev2": 2}


def test_an_archive_that_cannot_be_rewritten(archive):
    """The command names the file and fails, and a dry run changes nothing."""
    data = (archive / "traces.jsonl").read_bytes()
    (archive / "cut.jsonl.gz").write_bytes(cut := gzip.compress(data)[:-20])

    cli("history", "forget", "--user", "quokka", "--archive", archive, "--dry-run")
    assert (archive / "traces.jsonl").read_bytes() == data
    result = cli("history", "forget", "--user", "quokka", "--archive", archive)

    assert (result.exit_code, "cut.jsonl.gz" in result.stderr) == (1, True)
    assert (archive / "cut.jsonl.gz").read_bytes() == cut


def test_an_archive_takes_no_other_filter(archive):
    """It would seem to apply, and would not."""
    flags = ("--user", "quokka", "--before", "2026-01-01", "--archive", archive)

    assert cli("history", "forget", *flags).exit_code == 2


@pytest.fixture
def aging(usual):
    for name, days in (("sess-ocelot", 40), ("recent", 20)):
        Transcript(name, start=datetime.now(UTC) - timedelta(days=days)).turn().save(usual)
    assert summary()["tasks"] == 2


def test_keep(aging, home):
    """Older work goes, with its words, although its log is still there."""
    config = home / ".config/otel-bridge/otel-bridge.toml"
    config.parent.mkdir(parents=True)
    config.write_text('[history]\nkeep = "30d"\n')

    assert [task["session"] for task in answer("query")["tasks"]] == ["recent"]
    assert b"ocelot" not in all_bytes()


def test_keep_is_not_for_a_file_that_was_merely_found(aging):
    """It may be a stranger's."""
    Path("otel-bridge.toml").write_text('[history]\nkeep = "1d"\n')

    assert "keep in otel-bridge.toml is ignored" in cli("query").stderr
    assert summary()["tasks"] == 2


@pytest.mark.parametrize("keep", ['"30"', "30", '"6m"', '"0d"'])
def test_keep_needs_days_or_weeks(aging, keep):
    """Six months must not be taken for six minutes."""
    Path("own.toml").write_text(f"[history]\nkeep = {keep}\n")

    assert cli("query", "--config", "own.toml").exit_code == 2
    assert summary()["tasks"] == 2
