"""Coding agents' local logs as OpenTelemetry."""
