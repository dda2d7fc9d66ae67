# Do not edit: `python -m ood_guard_monitoring.generate monitoring` writes this file.
groups:
- name: ood-guard
  interval: 15s
  rules:
  - record: version:ood_guard_calibration_images:min
    expr: min by (model, version) (ood_guard_calibration_images)
  - record: version:ood_guard_expected_rejection_ratio:min
    expr: min by (model, version) (ood_guard_expected_rejection_ratio{bound="lowest"})
  - record: version:ood_guard_expected_rejection_ratio:max
    expr: max by (model, version) (ood_guard_expected_rejection_ratio{bound="highest"})
  - record: version:ood_guard_images:increase2m
    expr: sum by (model, version) (increase(ood_guard_predictions_total[2m]) * (1 - 1 / count_over_time(ood_guard_predictions_total[2m])))
  - record: version:ood_guard_rejections:ratio2m
    expr: sum by (model, version) (increase(ood_guard_predictions_total{verdict="ood"}[2m])
      * (1 - 1 / count_over_time(ood_guard_predictions_total{verdict="ood"}[2m]))) / sum by
      (model, version) (increase(ood_guard_predictions_total[2m]) * (1 - 1 / count_over_time(ood_guard_predictions_total[2m])))
  - record: version:ood_guard_rejections:upper_limit2m
    expr: (sqrt(version:ood_guard_expected_rejection_ratio:max + 0.5 / version:ood_guard_calibration_images:min)
      + 2 * sqrt((1 - version:ood_guard_expected_rejection_ratio:max) * (1 / version:ood_guard_images:increase2m
      + 1 / version:ood_guard_calibration_images:min))) ^ 2
  - record: version:ood_guard_images:increase30m
    expr: sum by (model, version) (increase(ood_guard_predictions_total[30m]) * (1 - 1 / count_over_time(ood_guard_predictions_total[30m])))
  - record: version:ood_guard_rejections:ratio30m
    expr: sum by (model, version) (increase(ood_guard_predictions_total{verdict="ood"}[30m])
      * (1 - 1 / count_over_time(ood_guard_predictions_total{verdict="ood"}[30m]))) / sum
      by (model, version) (increase(ood_guard_predictions_total[30m]) * (1 - 1 / count_over_time(ood_guard_predictions_total[30m])))
  - record: version:ood_guard_rejections:upper_limit30m
    expr: (sqrt(version:ood_guard_expected_rejection_ratio:max + 0.5 / version:ood_guard_calibration_images:min)
      + 1.75 * sqrt((1 - version:ood_guard_expected_rejection_ratio:max) * (1 / version:ood_guard_images:increase30m
      + 1 / version:ood_guard_calibration_images:min))) ^ 2
  - record: version:ood_guard_rejections:lower_limit30m
    expr: (sqrt(abs(version:ood_guard_expected_rejection_ratio:min - 1 / (version:ood_guard_calibration_images:min
      + 1))) - 2 * sqrt((1 - version:ood_guard_expected_rejection_ratio:min) * (1 / version:ood_guard_images:increase30m
      + 1 / version:ood_guard_calibration_images:min))) * abs(sqrt(abs(version:ood_guard_expected_rejection_ratio:min
      - 1 / (version:ood_guard_calibration_images:min + 1))) - 2 * sqrt((1 - version:ood_guard_expected_rejection_ratio:min)
      * (1 / version:ood_guard_images:increase30m + 1 / version:ood_guard_calibration_images:min)))
      - 1 / version:ood_guard_images:increase30m
  - record: version:ood_guard_low_p_values:ratio30m
    expr: sum by (model, version) (increase(ood_guard_p_value_bucket{le="0.2"}[30m]) * (1
      - 1 / count_over_time(ood_guard_p_value_bucket{le="0.2"}[30m]))) / sum by (model, version)
      (increase(ood_guard_p_value_count[30m]) * (1 - 1 / count_over_time(ood_guard_p_value_count[30m])))
  - record: version:ood_guard_low_p_values:upper_limit30m
    expr: (sqrt(0.2 + 0.5 / version:ood_guard_calibration_images:min) + 2 * sqrt(0.8 * (1
      / version:ood_guard_images:increase30m + 1 / version:ood_guard_calibration_images:min)))
      ^ 2
  - alert: OodGuardRejectionSurge
    expr: version:ood_guard_rejections:ratio2m > version:ood_guard_rejections:upper_limit2m
      and round(version:ood_guard_images:increase2m) >= 30
    for: 1m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: {{ $value | humanizePercentage
        }} of the images in the last 2m were rejected, more than calibration explains.'
      runbook: docs/runbook.md#oodguardrejectionsurge
  - alert: OodGuardRejectionsHigh
    expr: version:ood_guard_rejections:ratio30m > version:ood_guard_rejections:upper_limit30m
      and round(version:ood_guard_images:increase30m) >= 30
    for: 5m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: {{ $value | humanizePercentage
        }} of the images in the last 30m were rejected, more than calibration explains.'
      runbook: docs/runbook.md#oodguardrejectionshigh
  - alert: OodGuardRejectionsLow
    expr: version:ood_guard_rejections:ratio30m < version:ood_guard_rejections:lower_limit30m
      and round(version:ood_guard_images:increase30m) >= 30
    for: 5m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: {{ $value | humanizePercentage
        }} of the images in the last 30m were rejected, fewer than calibration explains.'
      runbook: docs/runbook.md#oodguardrejectionslow
  - alert: OodGuardDrift
    expr: version:ood_guard_low_p_values:ratio30m > version:ood_guard_low_p_values:upper_limit30m
      and round(version:ood_guard_images:increase30m) >= 30
    for: 5m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: {{ $value | humanizePercentage
        }} of the images in the last 30m had a p-value of 0.2 or less, more than calibration
        explains.'
      runbook: docs/runbook.md#oodguarddrift
  - alert: OodGuardServerErrors
    expr: (sum by (model, version) (increase(ood_guard_failed_requests_total{status=~"5.."}[5m])
      or increase(ood_guard_errors_total{code="non_finite_energy"}[5m])) >= 5) / sum by (model,
      version) (increase(ood_guard_failed_requests_total{status=~"5.."}[5m]) or increase(ood_guard_errors_total{code="non_finite_energy"}[5m])
      or increase(ood_guard_predictions_total[5m])) > 0.01
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: the server fails on {{ $value |
        humanizePercentage }} of its traffic.'
      runbook: docs/runbook.md#oodguardservererrors
  - alert: OodGuardBadRequests
    expr: (sum by (model, version) (increase(ood_guard_failed_requests_total{status=~"4..",status!="422"}[5m]))
      >= 20) / sum by (model, version) (increase(ood_guard_failed_requests_total{status=~"4..",status!="422"}[5m])
      or increase(ood_guard_predictions_total[5m])) > 0.1 or (sum by (model, version) (increase(ood_guard_errors_total{code!~"internal_error|non_finite_energy|shutting_down"}[5m]))
      >= 20) / sum by (model, version) (increase(ood_guard_errors_total{code!~"internal_error|non_finite_energy|shutting_down"}[5m])
      or increase(ood_guard_predictions_total[5m])) > 0.1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: {{ $value | humanizePercentage
        }} of the traffic is refused as malformed or unauthorised.'
      runbook: docs/runbook.md#oodguardbadrequests
  - alert: OodGuardSlow
    expr: histogram_quantile(0.95, sum by (model, version, le) (rate(ood_guard_latency_seconds_bucket{stage="total"}[5m])))
      > 1.0 and sum by (model, version) (increase(ood_guard_latency_seconds_count{stage="total"}[5m]))
      - sum by (model, version) (increase(ood_guard_latency_seconds_bucket{stage="total",le="1.0"}[5m]))
      >= 5
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }}: one worker call in 20 takes over
        {{ $value | humanizeDuration }}.'
      runbook: docs/runbook.md#oodguardslow
  - alert: OodGuardDown
    expr: up{job=~".*ood-guard.*"} == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }} does not answer Prometheus.'
      runbook: docs/runbook.md#oodguarddown
  - alert: OodGuardNotReady
    expr: ood_guard_ready == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.model }} {{ $labels.version }} on {{ $labels.instance }} is running
        but cannot predict.'
      runbook: docs/runbook.md#oodguardnotready
  - alert: OodGuardMissing
    expr: group by (model) (last_over_time(ood_guard_ready[1h])) unless group by (model) (ood_guard_ready)
      or on () absent(ood_guard_ready)
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No replica of {{ or $labels.model "any guard" }} reports metrics.
      runbook: docs/runbook.md#oodguardmissing
  - alert: OodGuardSilent
    expr: sum by (model) (increase(ood_guard_predictions_total[15m])) == 0 and sum by (model)
      (increase(ood_guard_predictions_total[1h] offset 15m)) >= 100
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} was busy, but has judged no image for 15 minutes.'
      runbook: docs/runbook.md#oodguardsilent
