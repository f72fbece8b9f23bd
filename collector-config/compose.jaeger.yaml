# Traces only: OTLP on 4317 and 4318, the UI on 16686, all on loopback.
#
#   docker compose -f collector-config/compose.jaeger.yaml up -d
name: otel-bridge-jaeger

services:
  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config, /etc/jaeger/jaeger.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0  # inside the container; the ports below decide who can connect
      STATE_DIR: /tmp/jaeger
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:16686:16686
    volumes:
      - ./backends/jaeger.yaml:/etc/jaeger/jaeger.yaml:ro
      - jaeger:/tmp  # Jaeger does not run as root, and may write here
    restart: unless-stopped

volumes:
  jaeger:
