"""collector-config/ and grafana/, against the real Collector, Jaeger, Prometheus and Kafka."""
