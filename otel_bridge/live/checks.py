"""The error's former place."""

from otel_bridge.audit.checks import InvalidRecordError as InvalidRecordError
