# Grafana's data sources.
apiVersion: 1
datasources:
  - name: Tempo
    type: tempo
    url: http://tempo:3200
    access: proxy
    isDefault: true
  - name: Prometheus
    type: prometheus
    url: http://prometheus:9090
    access: proxy
    jsonData:
      # At least OTEL_METRIC_EXPORT_INTERVAL, or a rate may have too few samples.
      timeInterval: 60s
