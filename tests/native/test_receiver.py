"""watch --listen, tried as an agent's exporter uses it."""

import errno
import gzip
import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import pytest
import requests
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub

from otel_bridge.otlp import protobuf
from otel_bridge.receiver.app import MAX_BYTES
from otel_bridge.receiver.inbox import Inbox
from otel_bridge.receiver.server import receiving
from tests.native.support import EMAIL, PAIRS, SECRET, Export, Interactive, each_agent, pair
from tests.support.otlp import spans_in, totals, with_role
from tests.support.run import cli, command, replayed, wait_until
from tests.support.transcripts import SONNET, Transcript

JSON = {"content-type": "application/json"}
PROTOBUF = {"content-type": "application/x-protobuf"}


def post(url, body, headers=JSON, verify=True):
    body = json.dumps(body) if isinstance(body, dict) else body
    with requests.Session() as session:
        session.trust_env = False
        return session.post(url, body, headers=headers, timeout=60, verify=verify)


def send(url, request):
    path = "traces" if "resourceSpans" in request else "logs"
    post(f"{url}/v1/{path}", request).raise_for_status()


def message(request):
    return protobuf._message(ExportLogsServiceRequest, request)


def call(url, request, **options):
    with grpc.insecure_channel(
        url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]
    ) as line:
        return LogsServiceStub(line).Export(request, timeout=60, **options)


def whole(export):
    return {"resourceLogs": [request["resourceLogs"][0] for request in export.requests()]}


@contextmanager
def listening(content="audit"):
    with receiving(("127.0.0.1", 0), Inbox(Path("inbox"), content), lambda _: None) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def watching(*args):
    line = command("watch", "--listen", "127.0.0.1:0", *args)
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().partition(" on ")[2].partition(",")[0]
            yield process, url
        finally:
            process.kill()


def kept():
    return "".join(path.read_text() for path in Path("inbox").iterdir())


def no_space():
    raise OSError(errno.ENOSPC, "No space left on device")


def binary(request):
    return message(request).SerializeToString()


WAYS = {
    "json": lambda url, r: post(f"{url}/v1/logs", r),
    "protobuf": lambda url, r: post(f"{url}/v1/logs", binary(r), PROTOBUF),
    "no path": lambda url, r: post(url, binary(r), PROTOBUF),
    "chunked": lambda url, r: post(
        f"{url}/v1/logs", iter([binary(r)[:9], binary(r)[9:]]), PROTOBUF
    ),
    "gzip": lambda url, r: post(
        f"{url}/v1/logs", gzip.compress(binary(r)), PROTOBUF | {"content-encoding": "gzip"}
    ),
    "grpc": lambda url, r: call(url, message(r)),
    "grpc gzip": lambda url, r: call(url, message(r), compression=grpc.Compression.Gzip),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_sending(way):
    """By the time of the answer the calls are on disk, in a private file with no text."""
    with listening() as url:
        WAYS[way](url, whole(Interactive().export))
        text = kept()

    assert totals(replayed("inbox").spans) == Interactive.ALL
    assert SECRET not in text and EMAIL not in text and "req_s1_6" in text
    assert [path.stat().st_mode & 0o077 for path in Path("inbox").iterdir()] == [0]


@each_agent
def test_real_capture(agent):
    """What is kept gives the spans that the capture itself gives, and holds none of its text."""
    export = pair(agent)[1]
    with listening() as url:
        send(url, json.loads(export.read_text()))

    spans = replayed("inbox").spans
    assert (spans, totals(spans)) == (replayed(export).spans, PAIRS[agent][1])
    assert not [word for word in ("hello", "list the", "find", "mock.", "@") if word in kept()]


def test_full_content_is_masked():
    """At --content full a prompt is kept, without its secrets and without the address."""
    export = Interactive().export.event("user_prompt", 300, prompt="use ghp_" + "a1B2" * 9)
    with listening("full") as url:
        send(url, whole(export))

    assert SECRET in kept() and "a1B2" not in kept() and EMAIL not in kept()


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        (JSON | {"origin": "https://example.test"}, None, 403),
        (JSON | {"host": "rebound.example.test"}, None, 403),
        ({"content-type": "text/plain"}, None, 415),
        (JSON, lambda: b"{not json", 400),
        (JSON, lambda: b'{"resourceLogs": 7}', 400),
        (JSON, lambda: b"[" * 100_000, 400),
        (PROTOBUF, lambda: b"\xff\xff", 400),
        (JSON | {"content-encoding": "gzip"}, lambda: gzip.compress(b" " * (MAX_BYTES + 1)), 413),
    ],
)
def test_refusals(headers, body, status):
    """A page's request, a damaged one and one that unpacks too large are refused, and not kept."""
    request = whole(Interactive().export)
    with listening() as url:
        refused = post(f"{url}/v1/logs", body() if body else request, headers)
        text = kept()
        send(url, request)

    assert (refused.status_code, text) == (status, "")


def test_oversized():
    """It is refused by its stated length alone, and over gRPC with the code for that."""
    head = "POST /v1/logs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    large = message(whole(Interactive().export.event("user_prompt", 1, prompt="x" * MAX_BYTES)))
    with listening() as url, socket.create_connection(("127.0.0.1", urlsplit(url).port)) as line:
        line.sendall(f"{head}Content-Length: {MAX_BYTES + 1}\r\n\r\n".encode())
        assert line.recv(12) == b"HTTP/1.1 413"
        with pytest.raises(grpc.RpcError) as refusal:
            call(url, large)

    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_other_program():
    """The answer says that another program's records were not taken."""
    request = Export("checkout", "").span("GET /cart", 0, 1, 1).requests()[0]
    with listening() as url:
        reply = post(f"{url}/v1/traces", request).json()

    assert (reply["partialSuccess"]["rejectedSpans"], kept()) == ("1", "")


def test_full_disk_and_half_a_line(monkeypatch):
    """A write that fails is answered with 503, and the request can then be sent again."""
    first, *rest = Interactive().export.requests()
    request = {"resourceLogs": [one["resourceLogs"][0] for one in rest]}
    with listening() as url:
        send(url, first)
        with next(Path("inbox").iterdir()).open("a") as file:
            file.write('{"resourceLogs":[{"res')
        before = kept()
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", lambda _: no_space())
            assert (post(f"{url}/v1/logs", request).status_code, kept()) == (503, before)
        send(url, request)

    assert totals(replayed("inbox").spans) == Interactive.ALL


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--listen", "0.0.0.0:{}"], "loopback"),
        (["--listen", "127.0.0.1:{}", "--zero-egress"], "no socket"),
        (["--listen", "127.0.0.1:{}", "--endpoint", "http://localhost:{}"], "itself"),
    ],
)
def test_settings_that_are_refused(flags, cause):
    """Each is refused before any socket is opened."""
    with listening() as url:
        result = cli("watch", *(flag.format(urlsplit(url).port) for flag in flags))

    assert result.exit_code == 2 and cause in " ".join(result.stderr.split())


def test_port_in_use():
    """The message names the port and the cause."""
    with listening() as url:
        result = cli("watch", "--listen", url, "--out", "out")

    assert result.exit_code == 1 and "already in use" in result.stderr


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_replay_to_the_receiver_fails(logs, protocol):
    """A bridge that has the agent's OTEL_ variables is refused, so it notes nothing as sent."""
    Transcript().turn().save(logs)
    with listening() as url:
        result = cli("replay", logs, "--endpoint", url, "--protocol", protocol, "--retry-for", 0)

    assert result.exit_code != 0 and "--listen" in result.output and not kept()


def test_live_task_waits_for_its_export(home):
    """A task that has just ended goes out as one trace, with the export that follows its log."""
    with watching("--out", "out") as (process, url):
        start = datetime.now(UTC) - timedelta(seconds=2)
        Transcript(start=start).user().answer(requestId="r1").close().save(
            home / ".claude/projects"
        )
        wait_until(lambda: "Watching" in process.stdout.readline())
        export = Export("claude-code", "claude_code.", start, **{"session.id": "s1"})
        export.event("api_request", 2, request_id="r1", model=SONNET, ttft_ms=250)
        send(url, whole(export))
        wait_until(lambda: "1 trace" in process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

    (chat,) = with_role(spans_in("out"), "model_call")
    assert chat.attributes["gen_ai.response.time_to_first_chunk"] == 0.25


def test_forget_deletes_what_was_received(home):
    """Forgetting a session leaves none of its text in the receiver's files."""
    with watching("--no-default-out", "--content", "full", "--state-dir", "state") as (_, url):
        send(url, whole(Interactive().export))
    assert "claude-code" in cli("query", "--state-dir", "state").stdout

    cli("history", "forget", "--session", "s1", "--state-dir", "state", "--dry-run")
    assert list(Path("state/received").iterdir())

    assert cli("history", "forget", "--session", "s1", "--state-dir", "state").exit_code == 0

    assert not list(Path("state/received").iterdir())


def test_setup_prints_the_lines(home):
    """It saves the address, and says how to point each agent at it."""
    result = cli("setup", "--listen", "127.0.0.1:4319", "--yes", "--no-service")

    assert 'listen = "127.0.0.1:4319"' in next(home.rglob("*.toml")).read_text()
    assert '"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4319"' in result.stdout
    assert all(name in result.stdout for name in ("Codex", "Gemini", "Qwen", "Copilot"))
