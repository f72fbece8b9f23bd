"""Coding agents' local logs as OpenTelemetry. What is exported here is the public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from otel_bridge._version import __version__

if TYPE_CHECKING:
    from otel_bridge.audit.checks import InvalidRecordError as InvalidRecordError
    from otel_bridge.audit.writer import AuditEntry as AuditEntry
    from otel_bridge.audit.writer import AuditLog as AuditLog
    from otel_bridge.errors import BridgeError as BridgeError
    from otel_bridge.errors import SettingsError as SettingsError
    from otel_bridge.live.exporter import FallbackSpanExporter as FallbackSpanExporter
    from otel_bridge.live.recorder import Recorder as Recorder
    from otel_bridge.live.step import Step as Step
    from otel_bridge.pipeline.api import replay as replay
    from otel_bridge.pipeline.summary import Summary as Summary

# Each name is imported on first use, so the command starts without what it does not need.
_EXPORTS = {
    "AuditEntry": "otel_bridge.audit.writer",
    "AuditLog": "otel_bridge.audit.writer",
    "BridgeError": "otel_bridge.errors",
    "FallbackSpanExporter": "otel_bridge.live.exporter",
    "InvalidRecordError": "otel_bridge.audit.checks",
    "Recorder": "otel_bridge.live.recorder",
    "SettingsError": "otel_bridge.errors",
    "Step": "otel_bridge.live.step",
    "Summary": "otel_bridge.pipeline.summary",
    "replay": "otel_bridge.pipeline.api",
}

__all__ = ["__version__", *_EXPORTS]


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import logging

    from otel_bridge.privacy.masking import mask_log_record

    logging.getLogger(__name__).addFilter(mask_log_record)
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
