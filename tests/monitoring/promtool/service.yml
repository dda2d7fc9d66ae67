# Errors and latency. `0+144x80` is a counter that gains 144 at each of 80 scrapes.
rule_files: [../../../monitoring/prometheus/rules.yml]
evaluation_interval: 15s

tests:
  - name: A few failures, refusals and slow calls in much traffic
    interval: 15s
    input_series:
      - series: &judged ood_guard_predictions_total{model="m",version="a",verdict="id"}
        values: 0+200x80
      - series: &status_503 ood_guard_failed_requests_total{model="m",version="a",status="503"}
        values: 0+1x80
      - series: &status_404 ood_guard_failed_requests_total{model="m",version="a",status="404"}
        values: 0+10x80
      - series: &fast ood_guard_latency_seconds_bucket{model="m",version="a",stage="total",le="1.0"}
        values: 0+196x80
      - series: &slow ood_guard_latency_seconds_bucket{model="m",version="a",stage="total",le="10.0"}
        values: 0+200x80
      - series: &any ood_guard_latency_seconds_bucket{model="m",version="a",stage="total",le="+Inf"}
        values: 0+200x80
      - series: &calls ood_guard_latency_seconds_count{model="m",version="a",stage="total"}
        values: 0+200x80
    alert_rule_test: &quiet
      - {eval_time: 15m, alertname: OodGuardServerErrors}
      - {eval_time: 15m, alertname: OodGuardBadRequests}
      - {eval_time: 15m, alertname: OodGuardSlow}

  - name: Everything goes wrong, but only twice in five minutes
    interval: 15s
    input_series:
      - {series: *judged, values: 0+0x80}
      - {series: *status_503, values: 0+0.1x80}
      - {series: *status_404, values: 0+0.1x80}
      - {series: *fast, values: 0+0x80}
      - {series: *slow, values: 0+0.1x80}
      - {series: *any, values: 0+0.1x80}
      - {series: *calls, values: 0+0.1x80}
    alert_rule_test: *quiet

  - name: Under --on-ood reject, 422 is a verdict
    interval: 15s
    input_series:
      - {series: *judged, values: 0+100x80}
      - series: ood_guard_failed_requests_total{model="m",version="a",status="422"}
        values: 0+50x80
    alert_rule_test: *quiet

  - name: The queue overflows
    interval: 15s
    input_series:
      - {series: *judged, values: 0+95x80}
      - {series: *status_503, values: 0+5x80}
    alert_rule_test:
      - {eval_time: 15m, alertname: OodGuardBadRequests}
      - &server_errors
        eval_time: 5m
        alertname: OodGuardServerErrors
        exp_alerts:
          - exp_labels: {model: m, version: a, severity: critical}
            exp_annotations:
              summary: "m a: the server fails on 5% of its traffic."
              runbook: docs/runbook.md#oodguardservererrors

  - name: The model gives no finite energy
    interval: 15s
    input_series:
      - {series: *judged, values: 0+95x80}
      - series: ood_guard_errors_total{model="m",version="a",code="non_finite_energy"}
        values: 0+5x80
    alert_rule_test: [*server_errors]

  - name: A client asks for the wrong model
    interval: 15s
    input_series:
      - {series: *judged, values: 0+75x80}
      - {series: *status_404, values: 0+25x80}
    alert_rule_test:
      - {eval_time: 15m, alertname: OodGuardServerErrors}
      - &bad_requests
        eval_time: 15m
        alertname: OodGuardBadRequests
        exp_alerts:
          - exp_labels: {model: m, version: a, severity: warning}
            exp_annotations:
              summary: "m a: 25% of the traffic is refused as malformed or unauthorised."
              runbook: docs/runbook.md#oodguardbadrequests

  - name: A damaged image that both worker and frontend count is counted once
    interval: 15s
    input_series:
      - {series: *judged, values: 0+75x80}
      - series: &damaged ood_guard_errors_total{model="m",version="a",code="damaged_image"}
        values: 0+25x80
      - series: ood_guard_failed_requests_total{model="m",version="a",status="400"}
        values: 0+25x80
    alert_rule_test: [*bad_requests]

  - name: Damaged images among good ones, in requests that succeed
    interval: 15s
    input_series:
      - {series: *judged, values: 0+75x80}
      - {series: *damaged, values: 0+25x80}
    alert_rule_test: [*bad_requests]

  - name: The server is so slow that it completes one call a scrape
    interval: 15s
    input_series:
      - {series: *fast, values: 0+0x80}
      - {series: *slow, values: 0+0x80}
      - {series: *any, values: 0+1x80}
      - {series: *calls, values: 0+1x80}
    alert_rule_test:
      - eval_time: 15m
        alertname: OodGuardSlow
        exp_alerts:
          - exp_labels: {model: m, version: a, severity: warning}
            exp_annotations:
              summary: "m a: one worker call in 20 takes over 10s."
              runbook: docs/runbook.md#oodguardslow
