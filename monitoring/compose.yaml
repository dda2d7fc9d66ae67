# The guard in ../model_store with Prometheus, Alertmanager and Grafana, reachable from this host only:
#
#   export GRAFANA_PASSWORD=...
#   docker compose -f monitoring/compose.yaml up --build
name: ood-guard

services:
  guard:
    build: ..
    environment:
      OOD_GUARD_MODEL: ${OOD_GUARD_MODEL:-/model_store/guard.mar}
      OOD_GUARD_ON_OOD: ${OOD_GUARD_ON_OOD:-flag}
      OOD_GUARD_API_KEY: # passed on only if it is set
    volumes:
      - ../model_store:/model_store:ro
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8082:8082
    stop_grace_period: 40s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ood-guard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  prometheus:
  alertmanager:
  grafana:
