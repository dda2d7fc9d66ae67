# Servers that are down, gone or unused. `1+0x40` is 41 scrapes of the value 1.
rule_files: [../../../monitoring/prometheus/rules.yml]
evaluation_interval: 15s

tests:
  - name: A restart of a minute, on a server that was never busy
    interval: 15s
    input_series:
      - series: &up up{job="ood-guard",instance="guard:8082"}
        values: 1+0x20 0 0 1+0x140
      - series: &ready ood_guard_ready{model="m",version="a",instance="guard:8082"}
        values: 1+0x20 stale _ 0 0 1+0x140
      - series: &judged ood_guard_predictions_total{model="m",version="a",verdict="id"}
        values: 0+1x20 stale _ 0+0x140
      - {series: 'up{job="database"}', values: 0+0x160}
    alert_rule_test:
      - {eval_time: 6m, alertname: OodGuardDown}
      - {eval_time: 6m, alertname: OodGuardNotReady}
      - {eval_time: 6m, alertname: OodGuardMissing}
      - {eval_time: 30m, alertname: OodGuardSilent}
    promql_expr_test: &never_any_alert
      - {eval_time: 40m, expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])'}

  - name: A rollout moves all traffic to another version on another replica
    interval: 15s
    input_series:
      - {series: *ready, values: 1+0x40 stale}
      - {series: *judged, values: 0+150x40 stale}
      - {series: 'ood_guard_ready{model="m",version="b",instance="new"}', values: _x36 0 1+0x130}
      - series: ood_guard_predictions_total{model="m",version="b",verdict="id"}
        values: _x36 0+150x130
    promql_expr_test: *never_any_alert

  - name: The server stops answering
    interval: 15s
    input_series:
      - {series: *up, values: 1+0x20 0+0x40}
    alert_rule_test:
      - eval_time: 8m
        alertname: OodGuardDown
        exp_alerts:
          - exp_labels: {job: ood-guard, instance: "guard:8082", severity: critical}
            exp_annotations:
              summary: guard:8082 does not answer Prometheus.
              runbook: docs/runbook.md#oodguarddown

  - name: The server answers, but has no worker
    interval: 15s
    input_series:
      - {series: *ready, values: 1+0x20 0+0x40}
    alert_rule_test:
      - eval_time: 8m
        alertname: OodGuardNotReady
        exp_alerts:
          - exp_labels: {model: m, version: a, instance: "guard:8082", severity: critical}
            exp_annotations:
              summary: m a on guard:8082 is running but cannot predict.
              runbook: docs/runbook.md#oodguardnotready

  - name: One model of two leaves service discovery
    interval: 15s
    input_series:
      - {series: *ready, values: 1+0x20 stale}
      - {series: 'ood_guard_ready{model="other",version="c"}', values: 1+0x60}
    alert_rule_test:
      - eval_time: 11m
        alertname: OodGuardMissing
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: No replica of m reports metrics.
              runbook: docs/runbook.md#oodguardmissing

  - name: Prometheus has never found a guard
    interval: 15s
    alert_rule_test:
      - eval_time: 6m
        alertname: OodGuardMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of any guard reports metrics.
              runbook: docs/runbook.md#oodguardmissing

  - name: Clients stop calling at minute 10
    interval: 15s
    input_series:
      - {series: *judged, values: 0+150x39 6000+0x80}
    alert_rule_test:
      - {eval_time: 24m, alertname: OodGuardSilent}
      - eval_time: 27m
        alertname: OodGuardSilent
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m was busy, but has judged no image for 15 minutes.
              runbook: docs/runbook.md#oodguardsilent
