# One Collector that hands every span to Jaeger and to Tempo, and metrics to Prometheus.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN:-127.0.0.1}:${env:GRPC_PORT:-4317}
      http:
        endpoint: ${env:LISTEN:-127.0.0.1}:${env:HTTP_PORT:-4318}

processors:
  # Past this the Collector asks senders to retry, and kernspan's queue holds their spans.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
  # A batch of kernels must stay below the 4 MiB that a gRPC receiver takes.
  batch:
    send_batch_size: 1000
    send_batch_max_size: 1000

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER:-jaeger:4317}
    tls:
      insecure: true
  otlp_grpc/tempo:
    endpoint: ${env:TEMPO:-tempo:4317}
    tls:
      insecure: true
  otlp_http/prometheus:
    endpoint: http://${env:PROMETHEUS:-prometheus:9090}/api/v1/otlp

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_grpc/jaeger, otlp_grpc/tempo]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/prometheus]
