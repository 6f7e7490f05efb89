# A Collector in a pod of its own, so that it outlives a server that shuts down. Its ConfigMap is
# made from otel-collector/collector.yaml. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otel-collector
spec:
  selector:
    matchLabels: {app: otel-collector}
  template:
    metadata:
      labels: {app: otel-collector}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: collector
          image: otel/opentelemetry-collector:0.153.0
          args:
            - --config=/etc/collector/collector.yaml
            # Without this line, spans go to Jaeger as well.
            - "--config=yaml:service::pipelines::traces::exporters: [otlp_grpc/tempo]"
          env:
            - {name: LISTEN, value: 0.0.0.0}
            # Your backends.
            - {name: TEMPO, value: "tempo.monitoring:4317"}
            - {name: PROMETHEUS, value: "prometheus.monitoring:9090"}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
          readinessProbe:
            tcpSocket: {port: otlp-grpc}
          resources:
            limits:
              # A quarter above that of its memory_limiter.
              memory: 1280Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/collector}
      volumes:
        - name: config
          configMap: {name: otel-collector}
---
apiVersion: v1
kind: Service
metadata:
  name: otel-collector
spec:
  selector: {app: otel-collector}
  ports:
    - {name: otlp-grpc, port: 4317}
    - {name: otlp-http, port: 4318}
