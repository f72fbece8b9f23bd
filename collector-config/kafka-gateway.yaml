# The gateway with Kafka as its queue. It keeps no state, so run as many replicas as you need.
# kafka-consumer.yaml takes the data on to the backends.
#
# Create the topics otlp_spans, otlp_metrics and otlp_logs with max.message.bytes=8388608.

extensions:
  bearertokenauth:
    filename: ${env:TOKENS_FILE:-./tokens}  # one NAME:SECRET a line, and no comment lines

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

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-127.0.0.1:9092}"]
    partition_traces_by_id: true
    partition_metrics_by_resource_attributes: true  # deltas must stay in order
    producer:
      required_acks: all
      compression: zstd
      max_message_bytes: 8388608  # a long task outgrows the default of 1 MB
    # The sender hears "delivered" only after Kafka has said so.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  extensions: [bearertokenauth]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender]
      exporters: [kafka]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender]
      exporters: [kafka]
    logs:
      receivers: [otlp]
      processors: [memory_limiter, transform/sender]
      exporters: [kafka]
  telemetry:
    metrics: {level: none}  # frees port 8888
