"""A credential goes only to the endpoint that its own place names."""

import subprocess
from pathlib import Path

import pytest
import trustme
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import otel_bridge
from otel_bridge.settings import resolve
from tests.support.receiver import Receiver
from tests.support.run import cli
from tests.support.transcripts import history

OTLP = "OTEL_EXPORTER_OTLP_"
A, B = "https://a.test", "https://b.test"


def _settings(config="", flags=None, **variables):
    Path("otel-bridge.toml").write_text(config)
    flags = {"config": "otel-bridge.toml", **(flags or {})}
    return resolve(flags, env={OTLP + name: value for name, value in variables.items()})


@pytest.mark.parametrize("command", ["replay", "send", "doctor", "demo"])
def test_the_files_token_stays_away_from_another_endpoint(command, logs, receiver):
    """Whichever command sends, and it says what it left out."""
    history(logs)
    cli("replay", logs, "--out", "files")
    paths = {"replay": [logs], "send": ["files"]}.get(command, [])
    with Receiver() as own:
        Path("otel-bridge.toml").write_text(
            f'endpoint = "{own.url}"\n[headers]\nauthorization = "Bearer hunter2"'
        )

        result = cli(command, *paths, "--endpoint", receiver.url)

    assert (result.exit_code, bool(receiver.requests), own.requests) == (0, True, [])
    assert not any("authorization" in request.headers for request in receiver.requests)
    assert "Left out headers in otel-bridge.toml" in result.output


def test_the_sdk_exporter_leaves_out_the_variables_key(receiver, monkeypatch):
    """Its argument names another endpoint than they do."""
    with Receiver() as other:
        monkeypatch.setenv(OTLP + "ENDPOINT", other.url)
        monkeypatch.setenv(OTLP + "HEADERS", "x-api-key=hunter2")
        provider = TracerProvider()
        exporter = otel_bridge.FallbackSpanExporter(endpoint=receiver.url)
        provider.add_span_processor(SimpleSpanProcessor(exporter))

        provider.get_tracer("test").start_span("work").end()
        provider.shutdown()

    assert (len(receiver.spans), "x-api-key" in receiver.requests[0].headers) == (1, False)


@pytest.mark.parametrize(
    ("config", "flags", "variables", "names"),
    [
        (f'endpoint = "{A}"\nheaders = ["f=1"]', {}, {"ENDPOINT": B, "HEADERS": "e=1"}, "e"),
        (f'endpoint = "{A}"\nheaders = ["f=1"]', {}, {"TRACES_ENDPOINT": B}, ""),
        (f'endpoint = "{A}"\nheaders = ["f=1"]', {}, {"ENDPOINT": "http://a.test:443"}, ""),
        (f'endpoint = "{A}"\nheaders = ["f=1"]', {}, {"ENDPOINT": "https://a.test:444"}, ""),
        (f'endpoint = "{A}"\nheaders = ["f=1"]', {}, {"ENDPOINT": "https://A.test:443/x"}, "f"),
        ('endpoint = "https://me:pw@a.test"', {"endpoint": B}, {}, ""),
        ("", {"endpoint": A}, {"ENDPOINT": B, "HEADERS": "e=1"}, ""),
        ("", {"endpoint": A}, {"ENDPOINT": B, "TRACES_HEADERS": "e=1"}, ""),
        ("", {"endpoint": A}, {"LOGS_ENDPOINT": B, "HEADERS": "e=1"}, ""),
        ("", {"endpoint": A}, {"ENDPOINT": A, "TRACES_ENDPOINT": B, "TRACES_HEADERS": "e=1"}, ""),
        (f'endpoint = "{A}"', {}, {"METRICS_ENDPOINT": B, "HEADERS": "e=1"}, ""),
        ("", {}, {"ENDPOINT": A, "TRACES_ENDPOINT": B, "HEADERS": "e=1"}, "e"),
        ('headers = ["f=1"]', {"endpoint": A, "headers": ["g=1"]}, {"HEADERS": "e=1"}, "efg"),
    ],
)
def test_which_headers_go(config, flags, variables, names):
    """Those of a place that names this origin, or no endpoint at all."""
    settings = _settings(config, flags, **variables)

    assert sorted(settings.endpoints["traces"].headers) == list(names)


@pytest.mark.parametrize(("address", "goes"), [(A, True), (B, False)])
def test_client_certificate(address, goes):
    """It is a credential like any other."""
    trustme.CA().issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path("me.pem")

    settings = _settings(f'endpoint = "{A}"\nclient_certificate = "me.pem"', ENDPOINT=address)

    assert bool(settings.endpoints["traces"].client_certificate) == goes
    assert any("Left out client_certificate" in text for text in settings.remarks) != goes


def test_labels_and_user_are_on_the_resource(logs, receiver):
    """The labels of the file and of the flags add up, and the flags win."""
    history(logs)
    Path("otel-bridge.toml").write_text('user = "dev"\n[labels]\nteam = "web"\nsite = "oslo"')

    cli(
        "replay",
        logs,
        "--endpoint",
        receiver.url,
        "--label",
        "team=pay",
        "--config",
        "otel-bridge.toml",
    )

    wanted = {"user.name": "dev", "team": "pay", "site": "oslo"}
    assert wanted.items() <= receiver.spans[0].resource.items()


@pytest.mark.parametrize(("flags", "name"), [((), None), (("--user", "git"), "Åse Berg")])
def test_the_name_in_git_leaves_only_when_asked_for(flags, name, home, logs, receiver):
    """And then it is the user's own name, whatever the checkout's settings say."""
    history(logs)
    (home / ".gitconfig").write_text("[user]\nname = Åse Berg", encoding="utf-8")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "config", "user.name", "Someone Else"], check=True)

    cli("replay", logs, "--endpoint", receiver.url, *flags)

    assert receiver.spans[0].resource.get("user.name") == name
