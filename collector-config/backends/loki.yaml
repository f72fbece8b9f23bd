# Loki 3 as one process, for compose.grafana.yaml, which publishes none of its ports.
# No retention is set, so nothing is deleted.

auth_enabled: false

server:
  http_listen_port: 3100

common:
  instance_addr: 127.0.0.1
  path_prefix: /loki
  replication_factor: 1
  ring:
    kvstore:
      store: inmemory
  storage:
    filesystem:
      chunks_directory: /loki/chunks
      rules_directory: /loki/rules

schema_config:
  configs:
    - from: "2000-01-01"  # where the bridge puts work whose log has no date
      store: tsdb
      object_store: filesystem
      schema: v13
      index:
        prefix: index_
        period: 24h

limits_config:
  reject_old_samples: false  # the default refuses lines older than a week
  max_query_length: 17520h  # the default is 30 days
  split_queries_by_interval: 24h
  shard_streams:
    time_sharding_enabled: true  # or a line an hour behind its stream's newest is refused

ingester:
  # Lines with an old date are found only once they are flushed, by default after 30 idle minutes.
  # As one process Loki ignores query_ingesters_within, which would otherwise show them sooner.
  chunk_idle_period: 30s
  wal:
    disk_full_threshold: 0.99  # by default every push is refused once the disk is 90% full

analytics:
  reporting_enabled: false
