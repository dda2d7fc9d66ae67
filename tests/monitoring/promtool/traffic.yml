# The statistical alerts. `0+144x200` is a counter that gains 144 at each of 200 scrapes.
# Unless a case says otherwise, n is 1,000, 3 to 4% of rejections are expected, and there are
# 150 images a scrape, which is 10 a second.
rule_files: [../../../monitoring/prometheus/rules.yml]
evaluation_interval: 15s

tests:
  - name: Valid traffic at the top of the band
    interval: 15s
    input_series:
      - &ready {series: 'ood_guard_ready{model="m",version="a"}', values: 1+0x300}
      - &size {series: 'ood_guard_calibration_images{model="m",version="a"}', values: 1000+0x300}
      - &lowest
        series: ood_guard_expected_rejection_ratio{model="m",version="a",bound="lowest"}
        values: 0.03+0x300
      - &highest
        series: ood_guard_expected_rejection_ratio{model="m",version="a",bound="highest"}
        values: 0.04+0x300
      - series: &id ood_guard_predictions_total{model="m",version="a",verdict="id"}
        values: 0+144x200
      - series: &ood ood_guard_predictions_total{model="m",version="a",verdict="ood"}
        values: 0+6x200
      - series: &low_p ood_guard_p_value_bucket{model="m",version="a",le="0.2"}
        values: 0+30x200
      - series: &all_p ood_guard_p_value_count{model="m",version="a"}
        values: 0+150x200
    alert_rule_test: &quiet
      - {eval_time: 40m, alertname: OodGuardRejectionSurge}
      - {eval_time: 40m, alertname: OodGuardRejectionsHigh}
      - {eval_time: 40m, alertname: OodGuardRejectionsLow}
      - {eval_time: 40m, alertname: OodGuardDrift}
    promql_expr_test: &never_any_alert
      - {eval_time: 40m, expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])'}

  - name: A fifth of the traffic is foreign from minute 10 to minute 20
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+144x39 5760+114x39 10320+144x60}
      - {series: *ood, values: 0+6x39 240+36x39 1680+6x60}
    alert_rule_test:
      - {eval_time: 11m, alertname: OodGuardRejectionSurge}
      - eval_time: 13m
        alertname: OodGuardRejectionSurge
        exp_alerts:
          - exp_labels: {model: m, version: a, severity: critical}
            exp_annotations: &surge
              summary: >-
                m a: 24% of the images in the last 2m were rejected, more than calibration explains.
              runbook: docs/runbook.md#oodguardrejectionsurge
      - {eval_time: 28m, alertname: OodGuardRejectionSurge}

  - name: A trickle of foreign images shows only in the long window
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+139.5x200}
      - {series: *ood, values: 0+10.5x200}
    alert_rule_test:
      - {eval_time: 40m, alertname: OodGuardRejectionSurge}
      - eval_time: 40m
        alertname: OodGuardRejectionsHigh
        exp_alerts:
          - exp_labels: &warning {model: m, version: a, severity: warning}
            exp_annotations:
              summary: >-
                m a: 7% of the images in the last 30m were rejected, more than calibration explains.
              runbook: docs/runbook.md#oodguardrejectionshigh

  - name: With n = 100, calibration explains the same 7% at any volume
    interval: 15s
    input_series:
      - *ready
      - {series: 'ood_guard_calibration_images{model="m",version="a"}', values: 100+0x200}
      - *lowest
      - *highest
      - {series: *id, values: 0+13950x200}
      - {series: *ood, values: 0+1050x200}
    alert_rule_test: *quiet
    promql_expr_test: *never_any_alert

  - name: Nothing is rejected
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+150x200}
      - {series: *ood, values: 0+0x200}
    alert_rule_test:
      - eval_time: 40m
        alertname: OodGuardRejectionsLow
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              summary: >-
                m a: 0% of the images in the last 30m were rejected, fewer than calibration explains.
              runbook: docs/runbook.md#oodguardrejectionslow

  - name: Nothing is rejected, but only of 120 images a window
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+1x200}
      - {series: *ood, values: 0+0x200}
    alert_rule_test: *quiet
    promql_expr_test: *never_any_alert

  - name: Low p-values double while rejections stay put
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+144x200}
      - {series: *ood, values: 0+6x200}
      - {series: *low_p, values: 0+60x200}
      - {series: *all_p, values: 0+150x200}
    alert_rule_test:
      - {eval_time: 40m, alertname: OodGuardRejectionsHigh}
      - eval_time: 40m
        alertname: OodGuardDrift
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              summary: >-
                m a: 40% of the images in the last 30m had a p-value of 0.2 or less, more than
                calibration explains.
              runbook: docs/runbook.md#oodguarddrift

  - name: Someone tries out ten foreign images on an idle server
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+0x200}
      - {series: *ood, values: &ten 0+0x20 1+1x9 10+0x170}
      - {series: *low_p, values: *ten}
      - {series: *all_p, values: *ten}
    alert_rule_test: *quiet
    promql_expr_test: *never_any_alert

  - name: Two replicas have too few images each, and enough together
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - series: &id_1 ood_guard_predictions_total{model="m",version="a",verdict="id",instance="1"}
        values: 0+3.04x40
      - series: &ood_1 ood_guard_predictions_total{model="m",version="a",verdict="ood",instance="1"}
        values: 0+0.96x40
      - series: &id_2 ood_guard_predictions_total{model="m",version="a",verdict="id",instance="2"}
        values: 0+3.04x40
      - series: &ood_2 ood_guard_predictions_total{model="m",version="a",verdict="ood",instance="2"}
        values: 0+0.96x40
      - series: ood_guard_calibration_images{model="m",version="a",instance="2"}
        values: 1000+0x40
    alert_rule_test:
      - eval_time: 5m
        alertname: OodGuardRejectionSurge
        exp_alerts:
          - exp_labels: {model: m, version: a, severity: critical}
            exp_annotations: *surge

  - name: One replica restarts and the other goes away
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id_1, values: 0+72x60 stale _x3 0+72x140}
      - {series: *ood_1, values: 0+3x60 stale _x3 0+3x140}
      - {series: *id_2, values: 0+72x100 stale}
      - {series: *ood_2, values: 0+3x100 stale}
    alert_rule_test: *quiet
    promql_expr_test: *never_any_alert

  - name: In a rollout, 24% is normal for version b and not for version a
    interval: 15s
    input_series:
      - *ready
      - *size
      - *lowest
      - *highest
      - {series: *id, values: 0+114x40}
      - {series: *ood, values: 0+36x40}
      - {series: 'ood_guard_calibration_images{model="m",version="b"}', values: 500+0x40}
      - series: ood_guard_expected_rejection_ratio{model="m",version="b",bound="lowest"}
        values: 0.22+0x40
      - series: ood_guard_expected_rejection_ratio{model="m",version="b",bound="highest"}
        values: 0.25+0x40
      - {series: 'ood_guard_predictions_total{model="m",version="b",verdict="id"}', values: 0+1140x40}
      - {series: 'ood_guard_predictions_total{model="m",version="b",verdict="ood"}', values: 0+360x40}
    alert_rule_test:
      - eval_time: 5m
        alertname: OodGuardRejectionSurge
        exp_alerts:
          - exp_labels: {model: m, version: a, severity: critical}
            exp_annotations: *surge
