# Tempo 3 as one process, with its traces inside the container.
server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317
        http:
          endpoint: 0.0.0.0:4318
  # The default cuts stacks and kernels' symbols at 2,048 bytes. kernspan has limits of its own.
  max_attribute_bytes: 0

overrides:
  defaults:
    ingestion:
      # Tempo holds a trace open for 5 to 10 s. With 10,000 open, the default, it accepts further
      # ones and discards them. Its limit on their bytes remains, and that one makes senders wait.
      max_traces_per_user: 0

live_store:
  wal:
    # Search finds only traces that were at most this old on arrival. The default is 2 minutes.
    ingestion_time_range_slack: 336h

storage:
  trace:
    backend: local
    local:
      path: /var/tempo/blocks
    wal:
      path: /var/tempo/wal
    # Search finds an uploaded recording only after the next poll. The default is 5 minutes.
    blocklist_poll: 15s

usage_report:
  reporting_enabled: false
