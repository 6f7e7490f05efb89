# The first tier for many hosts: it sends all spans of a trace to the same sampler.
# Run any number behind an ordinary load balancer. It needs the contrib distribution, whose older
# releases spell the exporter `loadbalancing`.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN:-127.0.0.1}:4317
      http:
        endpoint: ${env:LISTEN:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  load_balancing:
    routing_key: traceID
    protocol:
      otlp:
        tls:
          insecure: true
    resolver:
      # A name with an address for each sampler, such as a headless Kubernetes service.
      dns:
        hostname: ${env:SAMPLERS:-sampler}
  otlp_http/prometheus:
    endpoint: http://${env:PROMETHEUS:-prometheus:9090}/api/v1/otlp

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
