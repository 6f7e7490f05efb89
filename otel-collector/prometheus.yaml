# kernspan's metrics arrive as OTLP, which takes Prometheus 3 with --web.enable-otlp-receiver.
storage:
  tsdb:
    # The Collector's batches may overtake each other.
    out_of_order_time_window: 30m

scrape_configs:
  # Tempo tells no sender of the spans that it discards, but it counts them.
  - job_name: tempo
    scrape_interval: 15s
    static_configs:
      - targets: [tempo:3200]
