import pytest
import trustme


@pytest.fixture
def credentials(tmp_path, monkeypatch):
    """A gateway's certificate and tokens, some with names. The bridge trusts the certificate."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    files = {name: tmp_path / name for name in ("TLS_CERT", "TLS_KEY", "TOKENS_FILE")}
    certificate.cert_chain_pems[0].write_to_path(files["TLS_CERT"])
    certificate.private_key_pem.write_to_path(files["TLS_KEY"])
    files["TOKENS_FILE"].write_text(
        "first-token\nsecond-token\nu1:secret-1\nu.2@example.com:secret:2\n"
    )
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tmp_path / "ca.pem"))
    return files


@pytest.fixture
def backends(jaeger, prometheus, log_sink):
    return {
        "TRACES_URL": jaeger.http_endpoint,
        "PROMETHEUS_URL": prometheus.url,
        "LOKI_URL": log_sink.url,
    }
