# Jaeger v2 on its own disk. It takes traces only.
#
#   jaeger --config jaeger.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:GRPC_PORT:-4317}
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HTTP_PORT:-4318}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:STATE_DIR:-./jaeger-data}/keys
            values: ${env:STATE_DIR:-./jaeger-data}/values
          ttl:
            spans: 17520h  # two years; the default is three days
  jaeger_query:
    storage:
      traces: disk
    enable_tracing: false  # or Jaeger's own spans fill the service list
    http:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:QUERY_PORT:-16686}
    grpc:
      endpoint: 127.0.0.1:${env:QUERY_GRPC_PORT:-16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:  # no batch processor, so "delivered" means stored
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics: {level: none}  # frees port 8888
