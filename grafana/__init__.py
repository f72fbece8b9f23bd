"""Generates grafana/dashboards/*.json. Run `python -m grafana` from the project's root."""
