"""The writer's former place."""

from otel_bridge.audit.writer import AuditEntry as AuditEntry
from otel_bridge.audit.writer import AuditLog as AuditLog
