import json
from pathlib import Path

import pytest

from otel_bridge.settings import resolve
from tests.support.otlp import spans_in
from tests.support.run import cli, replayed
from tests.support.transcripts import history

OTLP = "OTEL_EXPORTER_OTLP_"


def test_flags_beat_the_environment_which_beats_the_file(monkeypatch):
    """And doctor says where each came from."""
    Path("otel-bridge.toml").write_text('content = "none"\nsettle = 1\nretry-for = 1')
    monkeypatch.setenv("OTEL_BRIDGE_CONTENT", "audit")
    monkeypatch.setenv("OTEL_BRIDGE_SETTLE", "2m")

    shown = json.loads(cli("doctor", "--content", "full", "--json").stdout)["settings"]

    assert [tuple(shown[name].values()) for name in ("content", "settle", "retry-for")] == [
        ("full", "--content"),
        ("2m", "OTEL_BRIDGE_SETTLE"),
        ("1.0", "retry_for in otel-bridge.toml"),
    ]


@pytest.mark.parametrize(
    ("variables", "flag", "url"),
    [
        ({"ENDPOINT": "http://h.test:1/base/"}, None, "http://h.test:1/base/v1/traces"),
        (
            {"ENDPOINT": "http://x.test", "TRACES_ENDPOINT": "http://h.test/t"},
            None,
            "http://h.test/t",
        ),
        (
            {"TRACES_ENDPOINT": "http://x.test"},
            "http://h.test/v1/traces",
            "http://h.test/v1/traces",
        ),
        ({"ENDPOINT": "h.test:4317", "PROTOCOL": "grpc"}, None, "https://h.test:4317"),
        ({"ENDPOINT": "h.test:1", "PROTOCOL": "grpc", "INSECURE": "TRUE"}, None, "http://h.test:1"),
        ({}, "https://me:pw@h.test?key=pw", "https://h.test/v1/traces"),
    ],
)
def test_endpoint_addresses(monkeypatch, variables, flag, url):
    """They follow the specification, and what is printed holds no credential."""
    for name, value in variables.items():
        monkeypatch.setenv(OTLP + name, value)

    endpoint = resolve({"endpoint": flag}).endpoints["traces"]

    assert endpoint.url == url
    assert "pw" not in repr(endpoint)


def test_standard_variables(logs, receiver, monkeypatch):
    """Headers are percent-decoded, the timeout is in milliseconds, and the resource is set."""
    history(logs)
    monkeypatch.setenv(OTLP + "ENDPOINT", receiver.url)
    monkeypatch.setenv(OTLP + "HEADERS", "a=1%2C2, B=x=y")
    monkeypatch.setenv(OTLP + "TIMEOUT", "25000")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb,service.name=no")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "agents")

    cli("replay", logs)

    assert {"a": "1,2", "b": "x=y"}.items() <= receiver.requests[0].headers.items()
    assert receiver.spans[0].resource == {"service.name": "agents", "team": "a,b"}
    assert resolve({}).endpoints["traces"].timeout == 25
    assert not Path("otel-out").exists()


def test_out_alone_writes_files_only(logs, receiver, monkeypatch):
    """Though the environment has an endpoint."""
    expected = history(logs)
    monkeypatch.setenv(OTLP + "ENDPOINT", receiver.url)

    assert (len(replayed(logs).spans), receiver.requests) == (expected, [])


def test_no_endpoint_anywhere(logs):
    """Files go to ./otel-out, which a later run of the working folder does not take for logs."""
    expected = history(logs)
    cli("replay", logs)

    assert json.loads(cli("replay", ".", logs, "--json").stdout)["skipped"] == {}
    assert len(spans_in("otel-out")) == expected


@pytest.mark.parametrize(
    ("flags", "config", "words"),
    [
        (["--content", "all"], "", "--content: 'all' is not one of"),
        (["--since", "01/02/2026"], "", "ambiguous"),
        (["--since", "1d", "--until", "2d"], "", "not before"),
        (["--endpoint", "localhost:4318"], "", "not an address"),
        (["--header", "Authorization: Bearer hunter2"], "", "entry 1 is not NAME=VALUE"),
        (["--header", "a=hunter2\r\nb: c"], "", "entry 1 is not NAME=VALUE"),
        (["--jobs", "0"], "", "--jobs"),
        (["--source", "emacs"], "", "claude-code"),
        ([], "endpont = 'x'", "endpont: not a setting"),
        ([], "headers = 'hunter2'", "headers"),
        ([], "= 1", "line 1"),
        (["--config", "absent.toml"], "", "absent.toml"),
    ],
)
def test_wrong_settings(logs, flags, config, words):
    """They exit 2 with a message that quotes no secret."""
    Path("otel-bridge.toml").write_text(config)

    result = cli("replay", logs, *flags)

    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    assert "hunter2" not in result.output
