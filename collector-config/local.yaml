# One machine: OTLP in; Jaeger or Tempo, Prometheus and Loki out.
#
#   otelcol-contrib --config local.yaml
#
# Safe for a backfill: nothing is queued or batched here, so the bridge hears "delivered" only
# after the backend has said so, and keeps the data itself while a backend is down. There is no
# span metrics connector, which would date all history to today.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:GRPC_PORT:-4317}
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HTTP_PORT:-4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
  # Claude Code's own export may point here too. Its spans, tokens and cost describe the same
  # work as the bridge's, so they are dropped. Its other metrics and its events pass.
  filter/counted_by_bridge:
    error_mode: ignore
    trace_conditions:
      - IsMatch(span.name, "^claude_code[.]")
    metric_conditions:
      - metric.name == "claude_code.token.usage" or metric.name == "claude_code.cost.usage"
  # Claude Code sends delta sums, which Prometheus refuses. The bridge's gauges pass untouched.
  delta_to_cumulative:
    max_stale: 24h

exporters:
  otlp_http/traces:  # Jaeger or Tempo
    endpoint: ${env:TRACES_URL:-http://127.0.0.1:14318}
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
  otlp_http/loki:
    endpoint: ${env:LOKI_URL:-http://127.0.0.1:3100}/otlp
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, filter/counted_by_bridge]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, filter/counted_by_bridge, delta_to_cumulative]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/loki]
  telemetry:
    metrics: {level: none}  # frees port 8888
