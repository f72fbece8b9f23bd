# Prometheus 3.
#
#   prometheus --config.file=prometheus.yaml --web.enable-otlp-receiver \
#     --web.listen-address=127.0.0.1:9090 --enable-feature=created-timestamp-zero-ingestion

storage:
  tsdb:
    # By default a sample is refused once it is about an hour behind the newest. The window is
    # wider than the retention because one refused sample fails its whole request.
    out_of_order_time_window: 10y
    retention:
      time: 2y  # the default is 15 days

rule_files: [alerts.yaml, budget*.yaml]  # a pattern may match nothing
