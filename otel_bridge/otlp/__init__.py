"""Tasks as OTLP spans, metrics and log records."""
