"""`verify` against a stand-in for Tempo, which can lose, delay and change spans on demand."""

import json
import shutil
import sqlite3
import threading
from base64 import b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from otel_bridge.backends.table import BACKENDS
from otel_bridge.cli import verify as command
from otel_bridge.settings import resolve
from tests.native.support import Export
from tests.support.data import DATA
from tests.support.otlp import totals
from tests.support.ports import free_port
from tests.support.receiver import Answer
from tests.support.run import cli
from tests.support.transcripts import Transcript, history, usage


def as_tempo_gives(span):
    counts = {k: v for k, v in span.attributes.items() if type(v) is int}
    attributes = [{"key": k, "value": {"intValue": str(v)}} for k, v in counts.items()]
    return {"spanId": b64encode(bytes.fromhex(span.id)).decode(), "attributes": attributes}


class Tempo(BaseHTTPRequestHandler):
    """Shows what the receiver holds, once it has been asked `late` times."""

    def do_GET(self):
        server, (folder, _, trace) = self.server, self.path.rpartition("/")
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        if trace in server.hiccups:
            if status := server.hiccups.pop(trace):
                self.send_error(status)
            return
        spans = [as_tempo_gives(span) for span in server.receiver.spans if span.trace == trace]
        server.late -= folder == "/api/traces"
        body = json.dumps({"batches": [{"scopeSpans": [{"spans": spans}]}]})
        found = self.path == "/api/echo" or (spans and server.late < 0)
        self.send_response(server.status or (200 if found else 404))
        self.end_headers()
        self.wfile.write(b"echo" if self.path == "/api/echo" else body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def tempo(receiver, monkeypatch):
    monkeypatch.setitem(BACKENDS, "tempo", replace(BACKENDS["tempo"], delay=0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Tempo) as server:
        server.receiver, server.headers, server.late, server.status = receiver, [], 0, None
        # The first query for each of these traces gets this status, or with None no answer.
        server.hiccups = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.flags = ("--endpoint", receiver.url, "--query-url", server.url)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sent(logs, receiver):
    history(logs)
    cli("replay", logs, "--endpoint", receiver.url)
    return list(receiver.spans)


def verify(tempo, *flags):
    return json.loads(cli("verify", *tempo.flags, "--json", *flags).stdout)


def test_repair_sends_just_what_is_missing(tempo, receiver, sent, logs):
    """One span and one trace go again. Work that was never sent waits for a replay."""
    lost = [sent[2], *sent[-4:]]
    receiver.spans[:] = [span for span in sent if span not in lost]
    Transcript("new").turn().save(logs)

    found, repaired = verify(tempo), verify(tempo, "--repair")

    assert (found["exit_code"], found["missing_spans"]) == (1, 5)
    assert found["missing_dates"] == ["2026-05-20", "2026-05-22"]
    assert (repaired["exit_code"], receiver.spans[len(sent) - 5 :]) == (0, lost)
    cli("replay", logs, "--endpoint", receiver.url)
    assert len(receiver.spans) == len(sent) + 4


@pytest.mark.parametrize(
    "flags", [("--content", "full"), ("--trace-per", "session"), ("--user", "ann")], ids=str
)
@pytest.mark.parametrize("last", [False, True])
def test_repair_of_runs_with_other_flags(tempo, receiver, logs, flags, last):
    """Each trace goes again as it went, so one run's --content full gives away no other's text."""
    history(logs)
    once = ("--session", "s1", *flags)
    runs = [("--session", "s0"), ("--session", "s2"), once] if last else [once, ()]
    for own in runs:
        cli("replay", logs, "--endpoint", receiver.url, *own)
    sent = {span.id: span for span in receiver.spans}

    for _ in range(2):
        receiver.spans.clear()

        assert verify(tempo, "--repair")["exit_code"] == 0
        assert ({span.id: span for span in receiver.spans}, len(receiver.spans)) == (
            sent,
            len(sent),
        )


@pytest.mark.parametrize("lost", [slice(None), slice(1, 2), slice(2, 3)], ids=str)
def test_repair_of_a_corrected_call(tempo, receiver, logs, lost):
    """The call and its correction each go again with the tokens that they had."""
    session = Transcript().user()
    for output in (5, 70):
        session.answer(id="msg_01Ab", after=0, tokens=usage(output)).save(logs)
        cli("replay", logs, "--endpoint", receiver.url)
    del receiver.spans[lost]

    assert verify(tempo, "--repair")["exit_code"] == 0
    assert sorted(s.attributes.get("gen_ai.usage.output_tokens", 0) for s in receiver.spans) == [
        *(0, 5, 65)
    ]


@pytest.mark.parametrize("exported_as", ["s1", "resumed"])
def test_repair_of_an_export_that_has_since_met_its_log(tempo, receiver, logs, exported_as):
    """Its two prompts are one task in the log, and the trace that is no more is not missed."""
    session = Transcript().user().call("Read", "t1", requestId="r1").result("t1")
    session.answer(requestId="r2").close().save(logs)
    export = Export("claude-code", "claude_code.", **{"session.id": exported_as})
    for second, request in ((2, "r1"), (4, "r2")):
        export.event("user_prompt", second - 1)
        export.event("api_request", second, request_id=request, input_tokens=3, output_tokens=10)
    for paths in ([export.save("export.jsonl")], ["export.jsonl", logs]):
        cli("replay", *paths, "--endpoint", receiver.url)
    sent = totals(receiver.spans)
    receiver.spans.clear()

    codes = [verify(tempo, *flags)["exit_code"] for flags in (["--repair"], [])]

    assert (codes, totals(receiver.spans)) == ([0, 0], sent)


def test_repair_of_what_went_by_send(tempo, receiver, logs):
    """It does not get the --content full of the replay before it."""
    history(logs)
    cli("replay", logs, "--endpoint", receiver.url, "--session", "s0", "--content", "full")
    cli("replay", logs, "--out", "out")
    cli("send", "out", "--endpoint", receiver.url)
    receiver.spans.clear()

    assert verify(tempo, "--repair")["exit_code"] == 0
    told = {s.attributes["session.id"] for s in receiver.spans if "input.value" in s.attributes}
    assert told == {"s0"}


def test_oldest_are_gone(tempo, receiver, sent):
    """That points to the retention, and --since looks past it."""
    del receiver.spans[:8]

    advice = " ".join(verify(tempo)["advice"])

    assert "Only the oldest" in advice and "block_retention" in advice
    assert verify(tempo, "--since", "2026-05-21")["exit_code"] == 0


def test_other_tokens(tempo, receiver, sent):
    """All spans are there, and it still fails."""
    sent[1].attributes["gen_ai.usage.output_tokens"] += 5

    found = verify(tempo, "--repair")

    assert (found["exit_code"], found["changed_spans"], len(receiver.spans)) == (1, 1, len(sent))
    assert found["found_tokens"] == found["tokens"] + 5


def test_repair_without_the_logs(tempo, receiver, sent, logs):
    """It fails, and so does the next check, until the logs are named."""
    receiver.spans.clear()
    logs.rename("moved")

    codes = [
        verify(tempo, *flags)["exit_code"] for flags in (["--repair"], [], ["--repair", "moved"])
    ]

    assert (codes, receiver.spans) == ([1, 1, 0], sent)


def test_late_data(tempo, sent):
    """It asks again."""
    tempo.late = 6

    assert verify(tempo, "--wait", 30)["exit_code"] == 0


def test_sample(tempo, receiver, sent, monkeypatch):
    """It has the first and the last trace, and says that it is a sample."""
    monkeypatch.setattr(command, "_SAMPLE", 2)
    del receiver.spans[4:-4]

    result = cli("verify", *tempo.flags)

    assert (result.exit_code, "2 traces of 6" in result.stdout) == (0, True)
    assert len(verify(tempo, "--all")["missing_traces"]) == 4


def test_only_what_was_delivered_is_expected(tempo, receiver, logs):
    """Not what waits in the fallback, nor a shifted copy. What `send` delivered is."""
    history(logs, sessions=1)
    cli("replay", logs, "--out", "out")
    cli("replay", logs, "--endpoint", receiver.url, "--shift", "now")
    receiver.spans.clear()
    cli("send", "out", "--endpoint", receiver.url)
    Transcript("kept").turn().save(logs)
    receiver.script = [Answer(503)]
    assert cli("replay", logs, "--endpoint", receiver.url, "--retry-for", 0).exit_code == 3

    found = verify(tempo)

    assert (found["exit_code"], found["checked_traces"], found["checked_spans"]) == (0, 2, 8)


def test_ledger_of_release_0_1(tempo, receiver):
    """It names only traces. Those that are gone are sent again."""
    settings = resolve({"endpoint": receiver.url})
    settings.state_dir.mkdir(parents=True)
    old = DATA / "release-0.1"
    shutil.copy(
        old / "folder-ledger/ledger-traces.sqlite",
        settings.ledger_path(settings.endpoints["traces"]),
    )
    before = verify(tempo)

    after = verify(tempo, "--repair", old / "logs/claude-code")

    traces = {span.trace for span in receiver.spans}
    assert len(receiver.spans) == 57
    assert set(before["missing_traces"]) - set(after["missing_traces"]) == traces


def test_dates_of_an_old_ledger(tempo, receiver, home):
    """They come from the history."""
    history(home / ".claude/projects/p", sessions=2)
    cli("replay", "--endpoint", receiver.url)
    with closing(sqlite3.connect(next(home.rglob("ledger-*.sqlite")))) as ledger:
        ledger.executescript("DROP TABLE usage; DROP TABLE spool; PRAGMA user_version = 1")
    del receiver.spans[-4:]

    assert verify(tempo)["missing_dates"] == ["2026-05-21"]
    assert (verify(tempo, "--repair")["exit_code"], len(receiver.spans)) == (0, 16)


def test_credentials_stay_with_their_address(tempo, receiver, logs):
    """The query address gets the tenant and its own headers, and none that were for another."""
    history(logs)
    Path("c.toml").write_text(
        f'query_url = "http://127.0.0.1:{free_port()}"\n[query_headers]\nx-other = "theirs"'
    )
    flags = ("--header", "authorization=Bearer write", "--header", "X-Scope-OrgID=team")
    flags += ("--query-header", "x-read=mine", "--config", "c.toml")

    for words in (("replay", logs), ("verify",)):
        assert cli(*words, *tempo.flags, *flags).exit_code == 0

    names = ("authorization", "x-other", "x-scope-orgid", "x-read")
    assert {tuple(map(h.get, names)) for h in tempo.headers} == {(None, None, "team", "mine")}
    assert not any("x-read" in request.headers for request in receiver.requests)


def test_found_config_cannot_choose_the_query_address(tempo, receiver, sent):
    """It would learn the traces' ids, and get the headers for reading."""
    Path("otel-bridge.toml").write_text(f'query_url = "{tempo.url}"')

    assert (cli("verify", "--endpoint", receiver.url).exit_code, tempo.headers) == (2, [])


def test_replay_checks_its_ends(tempo, receiver, logs):
    """A backend that acknowledges and drops fails the run."""
    history(logs)
    receiver.script = [Answer(stores=False)]

    result = cli("replay", logs, *tempo.flags)

    assert (result.exit_code, "2026-05-20, 2026-05-22" in result.stderr) == (1, True)
    assert "were read back" in cli("replay", logs, *tempo.flags, "--resend").stdout


@pytest.mark.parametrize(
    ("status", "words"), [(401, "--query-header"), (404, "does not answer as"), (503, "HTTP 503")]
)
@pytest.mark.parametrize("named", [(), ("--backend", "tempo")])
def test_address_that_cannot_be_read(tempo, receiver, sent, status, words, named):
    """Nothing is taken for missing, and nothing is sent."""
    tempo.status = status

    result = cli("verify", *tempo.flags, "--repair", *named)

    assert (result.exit_code, words in result.stderr, receiver.spans) == (1, True, sent)


@pytest.mark.parametrize("status", [None, 429, 503])
def test_query_that_fails_once(tempo, sent, status):
    """Servers hang up on a connection that was idle, and may do so just as it is used again."""
    tempo.hiccups = {span.trace: status for span in sent}

    found = verify(tempo)

    assert (found["exit_code"], found["checked_spans"], tempo.hiccups) == (0, len(sent), {})


def test_nothing_on_record(tempo):
    """That is no success."""
    result = cli("verify", *tempo.flags)

    assert (result.exit_code, "no traces are on record" in result.stderr) == (1, True)
