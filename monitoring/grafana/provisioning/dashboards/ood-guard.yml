apiVersion: 1

providers:
  - name: ood-guard
    type: file
    options:
      path: /etc/grafana/dashboards
