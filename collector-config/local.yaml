# One machine: OTLP in; Jaeger or Tempo, Prometheus and Loki out. What an agent exports by itself
# goes there too, and into an archive.
#
#   otelcol-contrib --config local.yaml
#
# Safe for a backfill: no span or amount is queued here, so the bridge hears "delivered" only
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
  # With DROP_AGENT_SPANS=true, the agents' own spans go to the archive alone, so that the trace
  # backend shows each task once.
  filter/agent_spans:
    trace_conditions:
      - >-
        ${env:DROP_AGENT_SPANS:-false} and scope.name != "otel-bridge" and
        IsMatch(resource.attributes["service.name"], "^(claude-code|codex|gemini-cli|github-copilot|qwen-code)")
  # Prometheus refuses deltas. Those of the bridge's own metrics are stored as they are, for
  # sum_over_time to add up. The rest become running totals, each of which needs its own series.
  transform/deltas:
    error_mode: propagate
    metric_statements:
      - conditions: ['scope.name == "otel-bridge" and IsMatch(metric.name, "^agentic[.]")']
        statements: [convert_sum_to_gauge()]
      - conditions: [metric.aggregation_temporality == AGGREGATION_TEMPORALITY_DELTA]
        statements:
          - >-
            set(datapoint.attributes["host.name"], resource.attributes["host.name"])
            where resource.attributes["host.name"] != nil
  delta_to_cumulative:
    max_stale: 24h
  filter/without_deltas:
    metric_conditions: [metric.aggregation_temporality == AGGREGATION_TEMPORALITY_DELTA]
  filter/only_deltas:
    metric_conditions: [metric.aggregation_temporality != AGGREGATION_TEMPORALITY_DELTA]
  # The archive has no use for what the bridge itself sends.
  filter/own:
    trace_conditions: [scope.name == "otel-bridge"]
    metric_conditions: [scope.name == "otel-bridge"]
    log_conditions: [scope.name == "otel-bridge"]

exporters:
  otlp_http/traces:  # Jaeger or Tempo
    endpoint: ${env:TRACES_URL:-http://127.0.0.1:14318}
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
  # delta_to_cumulative takes a delta only once, so its totals wait here and not at the sender.
  otlp_http/totals:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp
    retry_on_failure: {max_elapsed_time: 0s}
  otlp_http/loki:
    endpoint: ${env:LOKI_URL:-http://127.0.0.1:3100}/otlp
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
  # For otel-bridge to read. An agent's export can hold prompts, tool output and e-mail addresses.
  file/traces: &archive
    path: ${env:ARCHIVE_DIR:-./archive}/traces.jsonl
    create_directory: true
    directory_permissions: "0700"
    # With rotation each request is written at once, and a restart appends instead of emptying.
    rotation: {max_megabytes: 100, max_backups: 0}  # 0 keeps every file
  file/metrics:
    <<: *archive
    path: ${env:ARCHIVE_DIR:-./archive}/metrics.jsonl
  file/logs:
    <<: *archive
    path: ${env:ARCHIVE_DIR:-./archive}/logs.jsonl

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, filter/agent_spans]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, transform/deltas, filter/without_deltas]
      exporters: [otlp_http/prometheus]
    metrics/totals:
      receivers: [otlp]
      processors: [memory_limiter, transform/deltas, filter/only_deltas, delta_to_cumulative]
      exporters: [otlp_http/totals]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/loki]
    traces/archive:
      receivers: [otlp]
      processors: [memory_limiter, filter/own]
      exporters: [file/traces]
    metrics/archive:
      receivers: [otlp]
      processors: [memory_limiter, filter/own]
      exporters: [file/metrics]
    logs/archive:
      receivers: [otlp]
      processors: [memory_limiter, filter/own]
      exporters: [file/logs]
  telemetry:
    metrics: {level: none}  # frees port 8888
