import inspect
import json
from datetime import datetime
from pathlib import Path

import pytest

import otel_bridge
from otel_bridge.otlp.metrics import COMMON_LABELS, METRICS
from otel_bridge.settings import resolve
from otel_bridge.settings.table import SETTINGS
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
        (["--parent", "00-abc-def-01"], "", "not a traceparent"),
        (["--parent", f"00-{'0' * 32}-{'1' * 16}-01"], "", "not a traceparent"),
        (["--timezone", "Mars/Olympus"], "", "not a time zone"),
        (["--timezone", "../x"], "", "not a time zone"),
        (["--fallback-limit", "lots"], "", "such as 500MB"),
        (["--label", "team"], "", "not KEY=VALUE"),
        (["--label", "model=x"], "", "sets itself"),
        (["--label", "user.name=x"], "", "use --user"),
        (["--user", "git"], "", "git gave no name"),
        ([], "parent = 'x'", "parent is not a setting"),
        ([], "token = 'hunter2'", "token is not a setting"),
        ([], "[history]\nkeep = 365", "[history] keep: "),
        ([], "endpoint = 'https://h.test'\ncompression = 'zstd'", "not one of gzip, none"),
        ([], "endpoint = 'https://h.test'\nclient_key = 'x'", ": there is no file"),
        ([], "endpont = 'x'", "endpont is not a setting; use endpoint\n"),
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


def test_every_flag_is_an_argument_in_python():
    """Apart from those of watch and of what is printed. The filters are no settings."""
    flags = {name for name, setting in SETTINGS.items() if setting.option}
    arguments = set(inspect.signature(otel_bridge.replay).parameters)

    assert flags - arguments == {"ui_url", "listen"}
    assert arguments - flags == {"paths", "session", "project", "repo", "trace"}


def test_timezone_moves_the_dates():
    """A day ends at the zone's midnight, also when the clocks change; a given zone stands."""
    day = resolve({"timezone": "Europe/Paris", "since": "2026-03-29", "until": "2026-03-29"})
    fixed = resolve({"timezone": "Europe/Paris", "since": "2026-03-28T23:00Z"})

    start = int(datetime.fromisoformat("2026-03-28T23:00Z").timestamp()) * 10**9
    assert (day.selection.since, fixed.selection.since) == (start, start)
    assert day.selection.until - start == 23 * 3600 * 10**9


@pytest.mark.parametrize(("given", "size"), [("500MB", 5 * 10**8), ("2 GiB", 2**31), (9, 9)])
def test_sizes(given, size):
    """A size has a decimal unit, a binary one or none."""
    assert resolve({"fallback_limit": given}).fallback_limit == size


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (OTLP + "METRICS_HEADERS", "hunter2"),
        (OTLP + "LOGS_CERTIFICATE", "absent.pem"),
        (OTLP + "PROTOCOL", "carrier pigeon"),
        (OTLP + "COMPRESSION", "zstd"),
        (OTLP + "TIMEOUT", "10s"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1"),
    ],
)
def test_unusable_standard_variables(name, value, logs, receiver):
    """The run names the variable and goes on."""
    expected = history(logs)

    result = cli("replay", logs, "--endpoint", receiver.url, env={name: value})

    assert (result.exit_code, len(receiver.spans)) == (0, expected)
    assert (name in result.output, "hunter2" in result.output) == (True, False)


@pytest.mark.parametrize(
    "switch", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_standard_switches(switch, logs, receiver):
    """They stop what the variables started, and not what a flag asks for. Both runs say so."""
    expected = history(logs)

    off = cli("replay", logs, env=switch | {OTLP + "ENDPOINT": receiver.url})
    assert (off.exit_code, receiver.requests, "switches off" in off.output) == (0, [], True)

    on = cli("replay", logs, "--endpoint", receiver.url, env=switch)
    assert (len(receiver.spans), "does not apply" in on.output) == (expected, True)


def test_one_signal_is_switched_off(logs, receiver):
    """The others still go."""
    history(logs)
    env = {"OTEL_TRACES_EXPORTER": "none", OTLP + "ENDPOINT": receiver.url}

    cli("replay", logs, "--signals", "traces,metrics", env=env)

    assert {request.path for request in receiver.requests} == {"/v1/metrics"}


def test_length_limit(logs, receiver):
    """Values are cut to it, and the spans' own limit beats the general one."""
    history(logs)
    env = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "4", "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT": "12"}

    cli("replay", logs, "--endpoint", receiver.url, env=env)

    values = [value for span in receiver.spans for value in span.attributes.values()]
    assert max(len(value) for value in values if isinstance(value, str)) == 12


def test_no_label_can_take_a_metrics_own():
    """A second label of the same name would put the amounts in the wrong series."""
    for key in {*COMMON_LABELS, *(key for metric in METRICS for key in metric.labels)}:
        with pytest.raises(otel_bridge.SettingsError, match=f"{key} is a name"):
            resolve({"labels": {key: "x"}})
