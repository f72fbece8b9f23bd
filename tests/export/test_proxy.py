"""Delivery through a real proxy, Tinyproxy."""

import shutil
import ssl

import pytest
import trustme

from tests.backends.server import IN_CI, Server
from tests.support.ports import free_ports
from tests.support.receiver import GrpcReceiver, Receiver
from tests.support.transcripts import history

# The usual names of this machine bypass every proxy. This is 127.0.0.1 too, and needs no look-up.
HOST = "127.1"


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """It wants a password. The variables name it in upper case."""
    if not (program := shutil.which("tinyproxy")):
        (pytest.fail if IN_CI else pytest.skip)("tinyproxy is missing: run scripts/backends.sh")
    [port] = free_ports(1)
    config = tmp_path / "proxy.conf"
    config.write_text(f"Port {port}\nListen 127.0.0.1\nTimeout 30\nBasicAuth dev hunter2\n")
    for name in ("http_proxy", "https_proxy", "grpc_proxy", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://dev:hunter2@127.0.0.1:{port}")
    with Server([program, "-d", "-c", config], tmp_path / "proxy", [port]) as server:
        server.port = port
        yield server


@pytest.fixture(params=["http", "https", "grpc"])
def server(request, tmp_path, monkeypatch):
    context = None
    if request.param == "https":
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(HOST).configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tmp_path / "ca.pem"))
    if request.param == "grpc":
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with GrpcReceiver() if request.param == "grpc" else Receiver(context) as running:
        running.far = running.url.replace("127.0.0.1", HOST)
        yield running


def test_through_the_proxy(logs, replay, proxy, server):
    """The spans arrive, and the proxy's password does not."""
    expected = history(logs)

    assert (replay(server.far).exit_code, len(server.spans)) == (0, expected)
    assert server.far.partition("//")[2] in proxy.log()
    assert "proxy-authorization" not in server.requests[0].headers


def test_wrong_password_loses_nothing(logs, replay, proxy, server):
    """The run fails without showing it, and the next one delivers."""
    expected = history(logs)
    wrong = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"dev:hunter3@127.0.0.1:{proxy.port}")

    first = replay(server.far, "--retry-for", 0, env=wrong)
    assert (first.exit_code in (1, 3), server.spans, "hunter3" in first.output) == (True, [], False)

    assert (replay(server.far).exit_code, len(server.spans)) == (0, expected)


@pytest.mark.parametrize("no_proxy", ["", HOST, HOST + ":{port}"])
def test_bypass(no_proxy, logs, replay, proxy, receiver):
    """Loopback addresses go straight there, as do those in NO_PROXY."""
    expected, port = history(logs), receiver.url.rpartition(":")[2]
    url = f"http://{HOST}:{port}" if no_proxy else receiver.url

    replay(url, env={"NO_PROXY": no_proxy.format(port=port)})

    assert (len(receiver.spans), "POST" in proxy.log()) == (expected, False)


def test_unusable_proxy(logs, replay, proxy, receiver):
    """It is explained, and not bypassed."""
    history(logs)
    env = {"HTTP_PROXY": f"socks5://127.0.0.1:{proxy.port}"}

    result = replay(receiver.url.replace("127.0.0.1", HOST), env=env)

    assert (result.exit_code, "proxy" in result.stderr, receiver.requests) == (1, True, [])
