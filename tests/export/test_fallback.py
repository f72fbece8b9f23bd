import gzip
import json
import shutil
import stat
from pathlib import Path

import pytest

from tests.support.data import SAMPLES
from tests.support.otlp import requests_in, spans_in
from tests.support.ports import free_port
from tests.support.receiver import Answer, Receiver
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, history

AT_ONCE = ("--retry-for", 0)


@pytest.mark.usefixtures("small_batches")
def test_outage_then_rerun(logs, replay, receiver, fallback):
    """The rest is kept without another try, and arrives next time though the logs are gone."""
    history(logs)
    expected = replayed(logs).spans
    receiver.script = lambda _: Answer(503)

    assert (replay(receiver.url, *AT_ONCE).exit_code, len(receiver.requests)) == (3, 1)
    assert spans_in(fallback) == expected
    shutil.rmtree(logs)
    receiver.script = []

    assert replay(receiver.url).exit_code == 0
    assert sorted(receiver.spans, key=str) == sorted(expected, key=str)
    assert not spans_in(fallback)


def test_backlog_does_not_grow_while_down(logs, replay, fallback):
    """Each run from cron adds only what is new, and keeps exiting 3."""
    expected, url = history(logs), f"http://127.0.0.1:{free_port()}"

    codes = [replay(url, *AT_ONCE).exit_code for _ in range(3)]

    assert (codes, len(spans_in(fallback))) == ([3] * 3, expected)


def test_kept_data_stay_with_their_endpoint(logs, replay, receiver, fallback):
    """Another endpoint gets them only when their folder is named, which then is left alone."""
    expected = history(logs)
    replay(f"http://127.0.0.1:{free_port()}", *AT_ONCE)

    unasked = cli("send", "--endpoint", receiver.url)

    assert (receiver.spans, "sent only when named" in unasked.stdout) == ([], True)
    assert cli("send", fallback, "--endpoint", receiver.url).exit_code == 0
    assert len(receiver.spans) == len(spans_in(fallback)) == expected


def test_named_fallback_is_not_drained_again(logs, replay, fallback):
    """What `send DIR` shipped is not repeated by the next run's drain."""
    expected, port = history(logs), free_port()
    replay(f"http://127.0.0.1:{port}", *AT_ONCE)
    with Receiver(port=port) as receiver:
        cli("send", fallback, "--endpoint", receiver.url)
        replay(receiver.url)

    assert (len(receiver.spans), spans_in(fallback)) == (expected, [])


def test_damaged_fallback_file(logs, replay, receiver, fallback):
    """Its good lines are sent, and it is set aside instead of deleted."""
    expected = history(logs)
    receiver.script = [Answer(503)]
    replay(receiver.url, *AT_ONCE)
    (path,) = fallback.rglob("*.jsonl")
    path.write_bytes(b"{broken\n" + path.read_bytes())

    assert [replay(receiver.url).exit_code for _ in range(2)] == [1, 0]
    assert len(receiver.spans) == expected
    assert (path.parent / "refused" / path.name).exists()


def test_neither_sent_nor_stored(logs, replay, receiver, tmp_path):
    """It exits 1, and the next run reads the logs again."""
    expected = history(logs)
    receiver.script = [Answer(503)]
    (tmp_path / "file").touch()

    result = replay(receiver.url, *AT_ONCE, "--fallback-dir", tmp_path / "file/below")

    assert (result.exit_code, result.summary["deliveries"][0]["lost"]) == (1, expected)
    assert (replay(receiver.url).exit_code, len(receiver.spans)) == (0, expected)


def test_all_signals_survive_the_fallback(replay, logs, fallback):
    """Converted from protobuf, they are what a folder gets directly."""
    shutil.copytree(SAMPLES / "ai-brain", logs / "brain")
    Transcript().turn().save(logs)
    url = f"http://127.0.0.1:{free_port()}"

    replay(url, *AT_ONCE, "--signals", "traces,metrics,logs", "--out", "out")

    assert spans_in(fallback) == spans_in("out")
    for signal in ("metrics", "logs"):
        assert list(requests_in(fallback, signal)) == list(requests_in("out", signal)) != []


def test_files_are_private(logs, replay, home, fallback):
    """Whatever the bridge writes is for its owner only."""
    history(logs)
    replay(f"http://127.0.0.1:{free_port()}", *AT_ONCE, "--out", "out")

    written = [*home.rglob("*"), fallback, *fallback.rglob("*"), *Path().rglob("*")]

    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {0o600, 0o700}


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_send_ships_a_folder_once(logs, receiver, protocol):
    """Gzipped or not; the files stay, and only --resend repeats them."""
    history(logs)
    cli("replay", logs, "--out", "out")
    expected = spans_in("out")
    (path,) = Path("out").glob("*.jsonl")
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    send = ("send", "out", "--endpoint", receiver.url, "--protocol", protocol)

    assert [cli(*send).exit_code for _ in range(2)] == [0, 0]
    assert receiver.spans == expected == spans_in("out")
    cli(*send, "--resend")
    assert receiver.spans == expected * 2


def test_send_takes_other_programs_files(receiver):
    """Their span ids need not be unique, and one bad span or line spoils no other."""
    span = {"spanId": "01" * 8, "name": "a", "startTimeUnixNano": 1, "endTimeUnixNano": "2", "x": 1}
    spans = [span | {"traceId": f"{n:032X}"} for n in (10, 11)] + [span | {"traceId": "AQI="}]
    line = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    Path("collector.json").write_text(f'{line}\n{{"resourceSpans": 7}}\nnonsense\n')

    result = cli("send", "collector.json", "--endpoint", receiver.url)

    assert [span.trace for span in receiver.spans] == [f"{n:032x}" for n in (10, 11)]
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == [
        f"collector.json:{number}" for number in (1, 2, 3)
    ]


def test_send_while_down(logs, fallback):
    """It exits 3 and makes no second copy."""
    history(logs)
    cli("replay", logs, "--out", "out")

    result = cli("send", "out", "--endpoint", f"http://127.0.0.1:{free_port()}", *AT_ONCE)

    assert (result.exit_code, fallback.exists()) == (3, False)


def test_piped_input_is_kept(logs, receiver, fallback):
    """There is no file to send again, so it goes to the fallback."""
    expected = history(logs)
    receiver.script = [Answer(503)]

    result = cli("send", "-", "--endpoint", receiver.url, *AT_ONCE, stdin=replayed(logs).text)

    assert (result.exit_code, len(spans_in(fallback))) == (3, expected)


def test_fallback_dir_that_has_changed(logs, replay, receiver):
    """The ledger knows where the data were kept."""
    expected = history(logs)
    receiver.script = [Answer(503)]
    replay(receiver.url, *AT_ONCE, "--fallback-dir", "elsewhere")
    shutil.rmtree(logs)

    assert (replay(receiver.url).exit_code, len(receiver.spans)) == (0, expected)


def test_fallback_that_was_deleted(logs, replay, receiver, fallback):
    """What it held is read from the logs again, and what was delivered before is not."""
    Transcript("earlier").turn().save(logs)
    replay(receiver.url)
    expected = 4 + history(logs)
    receiver.script = [Answer(503)]
    replay(receiver.url, *AT_ONCE)
    shutil.rmtree(fallback)

    result = replay(receiver.url)

    assert (result.exit_code, len(receiver.spans)) == (0, expected)
    assert "is gone" in result.summary["remarks"][0]
