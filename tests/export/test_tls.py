import ssl

import grpc
import pytest
import trustme

from tests.support.receiver import GrpcReceiver, Receiver
from tests.support.run import cli
from tests.support.transcripts import history


@pytest.fixture(params=["http/protobuf", "grpc"])
def secured(request, tmp_path, monkeypatch):
    """A server that wants a client certificate, and the variables with which a client gets in."""
    authority = trustme.CA()
    own, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
    variables = {}
    for name, pem in (
        ("CERTIFICATE", authority.cert_pem),
        ("CLIENT_CERTIFICATE", client.cert_chain_pems[0]),
        ("CLIENT_KEY", client.private_key_pem),
    ):
        pem.write_to_path(tmp_path / name)
        variables[f"OTEL_EXPORTER_OTLP_{name}"] = str(tmp_path / name)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    if request.param == "grpc":
        pair = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()
        server = GrpcReceiver(grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True))
    else:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        own.configure_cert(context)
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        server = Receiver(context)
    with server:
        yield server, variables


def test_client_certificate(logs, replay, secured):
    """Spans wait until both sides trust each other."""
    server, variables = secured
    expected = history(logs)
    trust_only = dict(list(variables.items())[:1])

    runs = [replay(server.url, "--retry-for", 0, env=env) for env in ({}, trust_only, variables)]

    assert [run.exit_code for run in runs] == [3, 3, 0]
    assert len(server.spans) == expected


def test_doctor_names_an_untrusted_certificate(secured):
    """It says which variable to set."""
    result = cli("doctor", "--endpoint", secured[0].url)

    assert (result.exit_code, "OTEL_EXPORTER_OTLP_CERTIFICATE" in result.stdout) == (1, True)


def test_doctor_names_a_missing_https(secured):
    """It finds that the port wants TLS."""
    result = cli("doctor", "--endpoint", secured[0].url.replace("https", "http"))

    assert "Start the address with https://" in result.stdout


def test_authority_in_the_systems_store(logs, replay, secured):
    """Both protocols trust what the machine trusts, with no setting of ours."""
    server, variables = secured
    expected = history(logs)
    variables["SSL_CERT_FILE"] = variables.pop("OTEL_EXPORTER_OTLP_CERTIFICATE")

    assert (replay(server.url, env=variables).exit_code, len(server.spans)) == (0, expected)
