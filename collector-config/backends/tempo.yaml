# Tempo 3 as one process, for compose.grafana.yaml, which publishes none of its ports.
# Have these settings in place before the first replay: blocks keep the dates they were given.

server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        http:
          endpoint: tempo:4318
  max_attribute_bytes: 32768  # the default cuts text at 2 KB without saying so

live_store:
  wal:
    # By default an old span is filed under today, and a search of its real date finds nothing.
    ingestion_time_range_slack: 17520h
  # By default a block whose last span is 20 minutes old is deleted, at start-up too, even if it
  # was never flushed. Every block of a backfill is that old. The price is a second copy on disk.
  complete_block_timeout: 17520h

# Retention counts from a block's last span, so the default of 14 days deletes a backfill.
backend_scheduler:
  provider:
    compaction:
      compaction:
        block_retention: 17520h
backend_worker:
  compaction:
    block_retention: 17520h

query_frontend:
  search:
    max_duration: 17520h  # the default is 7 days
  metrics:
    max_duration: 17520h  # the default is 1 day

storage:
  trace:
    backend: local
    local:
      path: /var/tempo/blocks
    wal:
      path: /var/tempo/wal
    blocklist_poll: 30s

# Past either limit Tempo drops spans and still reports success.
overrides:
  defaults:
    global:
      max_bytes_per_trace: 50000000
    ingestion:
      max_traces_per_user: 1000000

usage_report:
  reporting_enabled: false
