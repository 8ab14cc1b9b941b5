apiVersion: 1
providers:
  - name: stream-lfm
    type: file
    options:
      path: /etc/grafana/dashboards
