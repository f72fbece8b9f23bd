"""Which backend an endpoint is taken for. No connection is made."""

import math
import runpy

import pytest

from otel_bridge.errors import SettingsError
from otel_bridge.settings import resolve
from tests.support.data import ROOT


def endpoints(address, **flags):
    return resolve({"endpoint": address, **flags}, env={}).endpoints


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("https://otlp.nr-data.net:4318", "newrelic"),
        ("https://OTLP.eu01.nr-data.net", "newrelic"),
        ("https://otlp.us5.datadoghq.com", "datadog"),
        ("https://otlp-gateway-prod-eu-west-2.grafana.net/otlp", "grafana-cloud"),
        ("https://api.eu1.honeycomb.io", "honeycomb"),
        ("https://ingest.us.signoz.cloud:443", "signoz"),
        ("http://langfuse.example.com/api/public/otel", "langfuse"),
        ("http://localhost:6006", "phoenix"),
        ("http://localhost:9090/api/v1/otlp", "prometheus"),
        ("http://localhost:4318", "other"),
        ("https://nr-data.net.example.com", "other"),
        ("https://not-honeycomb.io", "other"),
        ("https://example.com/datadoghq.com/", "other"),
    ],
)
def test_address(address, name):
    """A backend is known by its host or its path, and not by a name that only looks like it."""
    assert {one.backend.name for one in endpoints(address).values()} == {name}


def test_header():
    """A project header names a backend only if no other reads it."""
    mlflow = endpoints("http://localhost:5000", headers=["x-mlflow-experiment-id=1"])
    shared = endpoints("http://localhost:5000", headers=["X-Scope-OrgID=a"])

    assert (mlflow["traces"].backend.name, shared["traces"].backend.name) == ("mlflow", "other")


def test_several_behind_a_collector():
    """Each signal gets the named backend that keeps it."""
    found = endpoints("http://localhost:4318", backend=["Jaeger,prometheus"])

    assert (found["traces"].backend.name, found["metrics"].backend.metrics) == ("jaeger", "gauge")


@pytest.mark.parametrize(
    ("given", "ages"), [(None, [64_800, 3600]), ("2d", [172_800] * 2), ("none", [math.inf] * 2)]
)
def test_max_age(given, ages):
    """Each signal has the backend's limit, unless one is given."""
    found = endpoints("http://localhost:4318", backend="datadog", max_age=given)

    assert [found["traces"].max_age, found["metrics"].max_age] == ages


def test_config_speaks_of_its_own_endpoint(tmp_path):
    """A config file's backend and limit do not apply to an endpoint that a flag names instead."""
    config = tmp_path / "config.toml"
    config.write_text('endpoint = "http://localhost:1"\nbackend = "newrelic"\nmax_age = "2h"')

    own = endpoints(None, config=config)["traces"]
    other = endpoints("http://localhost:2", config=config)["traces"]

    assert (own.backend.name, own.max_age) == ("newrelic", 7200)
    assert (other.backend.name, other.max_age) == ("other", None)


def test_unknown_name():
    """A wrong name is refused with the right ones."""
    with pytest.raises(SettingsError, match="--backend: 'zipkin' is not one of jaeger, tempo"):
        endpoints("http://localhost:4318", backend="zipkin")


def test_manual_is_current():
    """`make docs` has been run."""
    page = runpy.run_path(str(ROOT / "scripts/backends_table.py"))["page"]()

    assert (ROOT / "docs/backends.md").read_text() == page
    assert "| `newrelic` | yes | traces 1h" in page
