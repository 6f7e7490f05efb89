# vLLM under `kernspan run`. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      # The server's time to finish its requests, and then KERNSPAN_SHUTDOWN_TIMEOUT.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      containers:
        - name: server
          # Your server's image, with kernspan's wheel in the server's Python environment.
          image: vllm-with-kernspan
          command: [kernspan, run, --keep=slow, --gpu=auto, --metrics, --no-report, --]
          args: [vllm, serve, HuggingFaceTB/SmolLM2-135M-Instruct]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.pod.name=$(POD_NAME),k8s.namespace.name=$(POD_NAMESPACE),k8s.node.name=$(NODE_NAME)
            - name: OTEL_SERVICE_NAME
              value: model
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://otel-collector:4317
            - name: KERNSPAN_SHUTDOWN_TIMEOUT
              value: 15s
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits:
              nvidia.com/gpu: 1
          # Stalls and stacks need no capability. `Unconfined` makes the times of stalls exact.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # For vLLM's workers. kernspan needs no volume.
        - name: shm
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: model
spec:
  selector: {app: model}
  ports:
    - {name: http, port: 8000}
