# A team's front door: TLS, a token for each sender, and a queue on disk.
#
#   LISTEN_HOST=0.0.0.0 otelcol-contrib --config gateway.yaml
#
# Replicas share nothing: give each its own STATE_DIR and put any load balancer in front.
# To take the queue off the replicas' disks, use kafka-gateway.yaml and kafka-consumer.yaml.

extensions:
  bearertokenauth:
    filename: ${env:TOKENS_FILE:-./tokens}  # one token a line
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
        tls: &tls
          cert_file: ${env:TLS_CERT:-./gateway.crt}
          key_file: ${env:TLS_KEY:-./gateway.key}
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HTTP_PORT:-4318}
        auth: {authenticator: bearertokenauth}
        tls: *tls

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 2048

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

service:
  extensions: [bearertokenauth, file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/loki]
  telemetry:
    metrics: {level: none}  # frees port 8888
