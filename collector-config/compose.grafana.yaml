# Traces, metrics and logs: OTLP on 4317 and 4318, Grafana on 3000, Prometheus on 9090 and Loki
# on 3100, all on loopback. Grafana's first login is admin, admin.
#
#   docker compose -f collector-config/compose.grafana.yaml up -d
name: otel-bridge-grafana

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config, /etc/otelcol/local.yaml]
    user: ${ARCHIVE_OWNER:-0:0}  # set it to $(id -u):$(id -g), so that you can read the archive
    environment:
      ARCHIVE_DIR: /archive/exports  # the Collector makes this folder, for its owner only
      DROP_AGENT_SPANS: ${DROP_AGENT_SPANS:-false}
      LISTEN_HOST: 0.0.0.0  # inside the container; the ports below decide who can connect
      TRACES_URL: http://tempo:4318
      PROMETHEUS_URL: http://prometheus:9090
      LOKI_URL: http://loki:3100
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ./local.yaml:/etc/otelcol/local.yaml:ro
      - ./archive:/archive
    depends_on: [tempo, prometheus, loki]
    restart: unless-stopped

  tempo:
    image: grafana/tempo:3.0.3
    command: [-target=all, -config.file=/etc/tempo/tempo.yaml]
    volumes:
      - ./backends/tempo.yaml:/etc/tempo/tempo.yaml:ro
      - tempo:/var/tempo
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      - --enable-feature=created-timestamp-zero-ingestion  # or increase() misses a session's start
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./backends:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  loki:
    image: grafana/loki:3.7.6
    command: [-config.file=/etc/loki/loki.yaml]
    ports:
      - 127.0.0.1:3100:3100  # for a gateway on this machine
    volumes:
      - ./backends/loki.yaml:/etc/loki/loki.yaml:ro
      - loki:/loki
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.2.3
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"  # or the data sources update at each start
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [tempo, prometheus, loki]
    restart: unless-stopped

volumes:
  tempo:
  prometheus:
  loki:
  grafana:
