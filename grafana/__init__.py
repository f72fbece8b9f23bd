"""Generates grafana/dashboards/*.json. Run `python -m grafana` from the project's root."""

import warnings

# The SDK would rather have its version 2 schema, which only the newest Grafana reads.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from grafana_foundation_sdk.builders import dashboard, prometheus  # noqa: F401
