# Where Grafana finds dashboard.json.
apiVersion: 1
providers:
  - name: kernspan
    options:
      path: /etc/dashboards
