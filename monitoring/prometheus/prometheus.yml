global:
  scrape_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # OodGuardDown watches every job that has "ood-guard" in its name.
  - job_name: ood-guard
    static_configs:
      - targets: ["guard:8082"]
