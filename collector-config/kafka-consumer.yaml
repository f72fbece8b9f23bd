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
  file/archive:  # for `otel-bridge query` and `report`
    path: ${env:ARCHIVE_DIR:-./archive}/traces.jsonl
    create_directory: true
    directory_permissions: "0700"
    # With rotation each request is written at once, and a restart appends instead of emptying.
    rotation: {max_megabytes: 100, max_backups: 0}  # 0 keeps every file

service:
  pipelines:
    traces:
      receivers: [kafka]
      exporters: [otlp_http/traces, file/archive]
    metrics:
      receivers: [kafka]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [kafka]
      exporters: [otlp_http/loki]
  telemetry:
    metrics: {level: none}  # frees port 8888
