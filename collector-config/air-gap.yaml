# Reads the files of `otel-bridge replay --zero-egress`, and listens on no port.
#
#   BRIDGE_FILES=./otel-out otelcol-contrib --config air-gap.yaml
#
# Have each machine keep writing to one --out folder. Two exports of the same history open with the
# same bytes, and the receiver would take them for one file.

extensions:
  # Remembers how far each file was read, and holds what is not delivered yet.
  file_storage:
    directory: ${env:STATE_DIR:-./collector-state}
    create_directory: true
    directory_permissions: "0700"
    fsync: true

receivers:
  file_log:
    include: ["${env:BRIDGE_FILES:-./otel-out}/**/{traces,metrics,logs}*.jsonl"]
    storage: file_storage
    poll_interval: 1s
    start_at: beginning  # the default skips files that are already there
    max_log_size: 2MiB  # the bridge's lines stay under 1 MiB
    force_flush_period: 0s  # a file that is still being copied ends in half a line: wait for it
    fingerprint_size: 16KiB  # files are told apart by their opening, and these all open alike
    max_concurrent_files: 2  # reads one at a time, as deltas must stay in order

processors:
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

connectors:
  otlp_json:

exporters:
  otlp_http/traces:  # Jaeger or Tempo
    endpoint: ${env:TRACES_URL:-http://127.0.0.1:14318}
    # The connector only logs an exporter's error, so the exporters must never give up.
    sending_queue: &queue
      storage: file_storage
      block_on_overflow: true
    retry_on_failure: &forever
      max_elapsed_time: 0s
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp
    sending_queue: *queue
    retry_on_failure: *forever
  otlp_http/loki:
    endpoint: ${env:LOKI_URL:-http://127.0.0.1:3100}/otlp
    sending_queue: *queue
    retry_on_failure: *forever

service:
  extensions: [file_storage]
  pipelines:
    logs/files:
      receivers: [file_log]
      exporters: [otlp_json]
    traces:
      receivers: [otlp_json]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp_json]
      processors: [transform/deltas, delta_to_cumulative]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [otlp_json]
      exporters: [otlp_http/loki]
  telemetry:
    metrics: {level: none}  # frees port 8888
