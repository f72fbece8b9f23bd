apiVersion: 1

providers:
  - name: otel-bridge
    folder: Agents
    type: file
    options:
      path: /etc/grafana/dashboards
