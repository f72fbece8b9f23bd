# From Kafka to the backends. Replicas form one consumer group, so add them up to the number of
# partitions.

receivers:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-127.0.0.1:9092}"]
    group_id: otel-bridge
    initial_offset: earliest  # the default skips what came before the first start
    message_marking:
      after: true  # an offset moves only once the backend has the data
      on_permanent_error: true  # or has refused it for good, which would block the partition

processors:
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
          - set(datapoint.attributes["collector"], "${env:HOSTNAME:-}")
  delta_to_cumulative:
    max_stale: 24h
  # The archive has no use for the bridge's metrics and log records, which its spans repeat.
  filter/own:
    metric_conditions: [scope.name == "otel-bridge"]
    log_conditions: [scope.name == "otel-bridge"]

exporters:
  otlp_http/traces:  # Jaeger or Tempo
    endpoint: ${env:TRACES_URL:-http://127.0.0.1:14318}
    sending_queue: {enabled: false}  # Kafka is the queue
    retry_on_failure: &forever
      max_elapsed_time: 0s
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp
    sending_queue: {enabled: false}
    retry_on_failure: *forever
  otlp_http/loki:
    endpoint: ${env:LOKI_URL:-http://127.0.0.1:3100}/otlp
    sending_queue: {enabled: false}
    retry_on_failure: *forever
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
      receivers: [kafka]
      processors: [filter/agent_spans]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [kafka]
      processors: [transform/deltas, delta_to_cumulative]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [kafka]
      exporters: [otlp_http/loki]
    traces/archive:
      receivers: [kafka]
      exporters: [file/traces]
    metrics/archive:
      receivers: [kafka]
      processors: [filter/own]
      exporters: [file/metrics]
    logs/archive:
      receivers: [kafka]
      processors: [filter/own]
      exporters: [file/logs]
  telemetry:
    metrics: {level: none}  # frees port 8888
