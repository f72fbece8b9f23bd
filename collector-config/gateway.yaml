# A team's front door: TLS, a token for each sender, a queue on disk, and an archive.
#
#   LISTEN_HOST=0.0.0.0 otelcol-contrib --config gateway.yaml
#
# Replicas share nothing: give each its own STATE_DIR, ARCHIVE_DIR and HOSTNAME, behind any load
# balancer.
# To take the queue off the replicas' disks, use kafka-gateway.yaml and kafka-consumer.yaml.

extensions:
  bearertokenauth:
    filename: ${env:TOKENS_FILE:-./tokens}  # one NAME:SECRET a line, and no comment lines
  file_storage:
    directory: ${env:STATE_DIR:-./collector-state}
    create_directory: true
    directory_permissions: "0700"
    fsync: true

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:GRPC_PORT:-4317}
        auth: {authenticator: bearertokenauth}
        include_metadata: true
        tls: &tls
          cert_file: ${env:TLS_CERT:-./gateway.crt}
          key_file: ${env:TLS_KEY:-./gateway.key}
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HTTP_PORT:-4318}
        auth: {authenticator: bearertokenauth}
        include_metadata: true
        tls: *tls

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 2048
  # The token decides whose work this is, whatever the sender claims. The authenticator has checked
  # the whole token, name included. A token with no name gives no user.
  transform/sender:
    error_mode: propagate
    trace_statements:
      - &resource
        context: resource
        statements:
          - >-
            set(resource.cache,
            ExtractPatterns(otelcol.client.metadata["authorization"][0], "^Bearer (?P<user>[^:]+):"))
          - delete_matching_keys(resource.attributes, "^user([._]name)?$$")
          - set(resource.attributes["user.name"], resource.cache["user"]) where resource.cache["user"] != nil
      - statements:
          - delete_matching_keys(span.attributes, "^user([._]name)?$$")
    metric_statements:
      - *resource
      - statements:
          - delete_matching_keys(datapoint.attributes, "^user([._]name)?$$")
          - >-
            set(datapoint.attributes["user"], resource.attributes["user.name"])
            where resource.attributes["user.name"] != nil
    log_statements:
      - *resource
      - statements:
          - delete_matching_keys(log.attributes, "^user([._]name)?$$")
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
    # A request is acknowledged once it is on disk. When the queue is full the sender is told to
    # retry, and the bridge keeps the data.
    sending_queue: &queue
      storage: file_storage
      queue_size: 10000
    retry_on_failure: &forever
      max_elapsed_time: 0s  # the default drops the data after five minutes
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp
    sending_queue: *queue
    retry_on_failure: *forever
  otlp_http/loki:
    endpoint: ${env:LOKI_URL:-http://127.0.0.1:3100}/otlp
    sending_queue: *queue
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
  extensions: [bearertokenauth, file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender, filter/agent_spans]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender, transform/deltas, delta_to_cumulative]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender]
      exporters: [otlp_http/loki]
    traces/archive:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender]
      exporters: [file/traces]
    metrics/archive:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender, filter/own]
      exporters: [file/metrics]
    logs/archive:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender, filter/own]
      exporters: [file/logs]
  telemetry:
    metrics: {level: none}  # frees port 8888
