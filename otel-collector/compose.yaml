# A stack to try kernspan with. Nothing in it asks for a password, so all ports are on loopback.
name: kernspan

services:
  collector:
    image: otel/opentelemetry-collector:0.153.0
    command: [--config=/etc/collector.yaml]
    environment:
      LISTEN: 0.0.0.0
    volumes: [./collector.yaml:/etc/collector.yaml:ro]
    ports: [127.0.0.1:4317:4317, 127.0.0.1:4318:4318]
    depends_on: [jaeger, tempo, prometheus]

  jaeger:
    image: jaegertracing/jaeger:2.19.0
    ports: [127.0.0.1:16686:16686]

  tempo:
    image: grafana/tempo:3.0.2
    command: [-config.file=/etc/tempo.yaml]
    volumes: [./tempo.yaml:/etc/tempo.yaml:ro]
    ports: [127.0.0.1:3200:3200]

  prometheus:
    image: prom/prometheus:v3.11.3
    command: [--config.file=/etc/prometheus.yaml, --web.enable-otlp-receiver]
    volumes: [./prometheus.yaml:/etc/prometheus.yaml:ro]
    ports: [127.0.0.1:9090:9090]

  grafana:
    image: grafana/grafana:13.1.3
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
    volumes:
      - ./grafana.yaml:/etc/grafana/provisioning/datasources/kernspan.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/kernspan.yaml:ro
      - ./dashboard.json:/etc/dashboards/kernspan.json:ro
    ports: [127.0.0.1:3000:3000]
    depends_on: [tempo, prometheus]
