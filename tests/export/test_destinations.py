"""What counts as one destination, also for ledgers of format 1, and what `send` does not repeat."""

import json
import shutil
import sqlite3
from base64 import b64encode
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support.data import DATA, SAMPLES
from tests.support.otlp import points_in, spans_in
from tests.support.receiver import Answer
from tests.support.run import cli
from tests.support.transcripts import Transcript, history

OLD = DATA / "release-0.1"
KEPT_LOGS = OLD / "logs/claude-code"


def old_name(host, port):
    """The recipe of releases 0.1 and 0.2."""
    digest = sha256(f"traces\n{host}:{port}/v1/traces\n\n\n".encode()).hexdigest()[:12]
    return f"{host.replace(':', '_')}-{port}-traces-{digest}"


@pytest.fixture
def plant(receiver):
    """Puts the state of release 0.1 under a spelling: 57 spans kept, or all of its logs sent."""

    def run(host, kept):
        name, stored = old_name(host, receiver.url.rpartition(":")[2]), old_name("127.0.0.1", 1)
        Path("state").mkdir(exist_ok=True)
        ledger = OLD / (
            f"state/ledger-{stored}.sqlite" if kept else "folder-ledger/ledger-traces.sqlite"
        )
        if kept:
            shutil.copytree(OLD / "state/fallback" / stored, f"state/fallback/{name}")
        return Path(shutil.copy(ledger, f"state/ledger-{name}.sqlite"))

    return run


def replay(url, *flags, logs=KEPT_LOGS):
    return cli("replay", logs, "--endpoint", url, "--state-dir", "state", *flags)


def login(user):
    return "--header", f"authorization=Basic {b64encode(f'{user}:secret'.encode()).decode()}"


def test_three_spellings(logs, receiver):
    """What went under one is not sent under another. Nothing needs to listen on ::1 for that."""
    expected = history(logs)

    for host in ("127.0.0.1", "localhost", "[::1]"):
        result = replay(receiver.url.replace("127.0.0.1", host), logs=logs)

        assert (result.exit_code, result.stderr, len(receiver.spans)) == (0, "", expected)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
def test_old_fallback_under_any_spelling(plant, receiver, host):
    """It is delivered once."""
    plant(host, kept=True)
    kept = spans_in("state")

    codes = [replay(receiver.url).exit_code for _ in range(2)]

    assert (codes, len(kept), spans_in("state")) == ([0, 0], 57, [])
    assert receiver.spans == kept


@pytest.mark.parametrize("hosts", [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")])
def test_old_ledgers_are_merged(plant, receiver, hosts):
    """What one delivered is not sent from the other's fallback, and old releases are shut out."""
    paths = plant(hosts[0], kept=True), plant(hosts[1], kept=False)

    assert (replay(receiver.url).exit_code, receiver.spans, spans_in("state")) == (0, [], [])
    for path in paths:
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (3,)


def test_dry_run_leaves_old_ledgers(plant, receiver):
    """It knows what they hold, and changes none."""
    path = plant("localhost", kept=False)
    before = path.read_bytes()

    summary = json.loads(replay(receiver.url, "--dry-run", "--json").stdout)

    assert (summary["spans"], summary["already_sent"] > 0) == (0, True)
    assert (path.read_bytes(), list(Path("state").iterdir())) == (before, [path])


def test_carrying_over_cut_short(plant, receiver, monkeypatch):
    """The next run does it again."""
    plant("localhost", kept=True)
    with monkeypatch.context() as patch:
        patch.setattr("otel_bridge.export.spool.private_folder", lambda _: open("/"))  # noqa: PTH123, SIM115
        assert replay(receiver.url).exit_code == 1

    assert (replay(receiver.url).exit_code, len(receiver.spans)) == (0, 57)


@pytest.mark.parametrize("marked", [False, True])
def test_first_user_has_the_old_ledger(plant, receiver, marked):
    """Release 0.2 marked whose it was, and for release 0.1 it is the first who comes."""
    path = plant("localhost", kept=False)
    if marked:
        marker = path.with_name(path.stem.replace("ledger", "tenant"))
        marker.write_bytes(sha256(b"ada").digest()[:8])
    sent = {}

    for user in ("bob", "ada") if marked else ("ada", "bob"):
        sent[user] = json.loads(replay(receiver.url, *login(user), "--json").stdout)["spans"]

    assert sent == {"ada": 0, "bob": 57}


def test_each_mlflow_experiment_is_a_destination(plant, receiver):
    """The first keeps the old ledger."""
    plant("localhost", kept=False)

    for number, expected in ((1, 0), (2, 57), (1, 57)):
        replay(receiver.url, "--header", f"x-mlflow-experiment-id={number}")

        assert len(receiver.spans) == expected


def test_damaged_old_ledger(plant, receiver):
    """It is not passed over, as everything would be sent again."""
    plant("localhost", kept=False).write_bytes(b"")

    result = replay(receiver.url)

    assert (result.exit_code, "is damaged" in result.stderr, receiver.spans) == (1, True, [])


@pytest.mark.parametrize("backend", ["other", "prometheus"])
def test_send_repeats_nothing_that_replay_delivered(logs, receiver, backend):
    """Also where the files have another form of metrics. Work that is only in the files goes."""
    flags = ("--signals", "traces,metrics,logs")
    to = ("--endpoint", receiver.url, "--backend", backend)
    first = json.loads(cli("replay", SAMPLES, *flags, *to, "--json").stdout)
    cli("replay", SAMPLES, *flags, "--out", "out")
    before = len(receiver.requests)

    assert (cli("send", "out", *to).exit_code, len(receiver.requests)) == (0, before)

    assert all(delivery["delivered"] for delivery in first["deliveries"])
    history(logs)
    cli("replay", logs, *flags, "--out", "new")
    summary = json.loads(cli("send", "out", "new", *to, "--json").stdout)
    # Prometheus gets no delta histograms.
    points = [one for one in points_in("new") if backend == "other" or one.kind == "sum"]
    assert summary["deliveries"][1]["delivered"] == len(points) > 0


def test_native_names_are_not_repeated_by_send(logs, receiver):
    """Neither the counters nor the events."""
    history(logs)
    flags = ("--native-names", "--until", "2026-06-01", "--signals", "metrics,logs")
    cli("replay", logs, *flags, "--endpoint", receiver.url, "--out", "out")
    before = len(receiver.requests)

    assert cli("send", "out", "--endpoint", receiver.url).exit_code == 0

    assert len(receiver.requests) == before > 0


def test_replay_repeats_nothing_that_send_delivered(logs, receiver):
    """What a task has gained since the files were written still goes."""
    session = Transcript().user().tool("Read", "t1")
    flags = (SAMPLES, session.save(logs), "--signals", "traces,metrics,logs", "--settle", 0)
    cli("replay", *flags, "--out", "out")
    cli("send", "out", "--endpoint", receiver.url)
    session.answer().close().save(logs)

    both = json.loads(
        cli("replay", *flags, "--endpoint", receiver.url, "--out", "out", "--json").stdout
    )

    delivered = [delivery["delivered"] for delivery in both["deliveries"]]
    assert delivered[:3] == delivered[3:] and delivered[0] == 1


def test_gauges_from_files_set_the_form(logs, receiver):
    """A replay cannot tell that files without their ledger had its work, so it adds no deltas."""
    to = ("--endpoint", receiver.url, "--protocol", "http/json")
    history(logs)
    cli("replay", logs, "--out", "out", "--signals", "metrics", "--backend", "prometheus")
    shutil.rmtree("out/.otel-bridge")
    cli("send", "out", *to)

    cli("replay", logs, *to, "--signals", "metrics")

    assert b'"gauge"' in receiver.requests[-1].body and b'"sum"' not in receiver.requests[-1].body


def gauges_of_release_0_2(*paths):
    """Write the folder `out` as that release did: its metrics name no span, and it has no times."""
    cli("replay", *paths, "--out", "out", "--signals", "metrics", "--backend", "prometheus")
    for file in Path("out").glob("*.jsonl"):
        file.write_text(file.read_text().replace("otel_bridge.first_span_id", "other"))
    with closing(sqlite3.connect("out/.otel-bridge/ledger-metrics.sqlite")) as db:
        for column in ("spans", "start", '"end"', "places"):
            db.execute(f"ALTER TABLE usage DROP {column}")


@pytest.mark.parametrize(
    ("steps", "codes"),
    [
        ("all send", [0, 0]),
        ("send send all", [0, 0, 0]),
        ("part send all", [0, 1, 0]),
        ("file all", [0, 0]),
    ],
)
def test_old_gauges_beside_deltas(logs, receiver, steps, codes):
    """Their work counts once, and a folder that was sent in part keeps nothing from a replay."""
    to = ("--endpoint", receiver.url, "--protocol", "http/json")
    for name in "abc":
        Transcript(name).user("Go").answer().close().save(logs / name)
    cli("replay", logs / "c", *to, "--signals", "metrics")
    gauges_of_release_0_2(logs / "a", logs / "b")
    lines = next(Path("out").glob("*.jsonl")).read_text()
    if steps == "file all":
        Path("out/few.json").write_text(lines.replace("agentic.tokens", "agentic.other"))
    paths = {"all": logs, "part": logs / "a", "send": "out", "file": "out/few.json"}

    def run(step):
        replay = ("replay", "--signals", "metrics") if step in ("all", "part") else ("send",)
        return cli(*replay, paths[step], *to).exit_code

    assert [*map(run, steps.split())] == codes
    Path("got").mkdir()
    Path("got/metrics.jsonl").write_bytes(b"\n".join(one.body for one in receiver.requests))
    cli("replay", logs, "--out", "whole", "--signals", "metrics")
    got, whole = (
        sum(point.value for point in points_in(folder) if point.name == "agentic.tokens")
        for folder in ("got", "whole")
    )
    assert got == whole > 0


def test_send_keeps_the_form_of_the_destination(logs, receiver):
    """One that has had gauges gets no deltas, though its backend is not named again."""
    to = ("--endpoint", receiver.url, "--protocol", "http/json")
    cli("replay", SAMPLES, *to, "--signals", "metrics", "--backend", "prometheus")
    history(logs)
    cli("replay", logs, "--out", "out", "--signals", "metrics")

    assert cli("send", "out", *to).exit_code == 0

    assert b'"gauge"' in receiver.requests[-1].body and b'"sum"' not in receiver.requests[-1].body


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
def test_partial_success_of_metrics(logs, receiver, protocol):
    """Points are taken from points."""
    history(logs)
    cli("replay", logs, "--signals", "metrics", "--out", "out")
    receiver.script = [Answer(body=b'{"partialSuccess": {"rejectedDataPoints": "100"}}')]

    result = replay(receiver.url, "--signals", "metrics", "--protocol", protocol, logs=logs)

    points = len(list(points_in("out")))
    assert result.exit_code == 1
    assert (
        f"{points - 100} metric points to {receiver.url}/v1/metrics; 100 rejected" in result.stdout
    )
