route:
  receiver: operator
  group_by: [model]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 4h

receivers:
  # As shipped, alerts appear only on Alertmanager's page and the dashboard. To be told, add:
  #   webhook_configs:
  #     - url: https://chat.example.com/hooks/ood-guard
  - name: operator

# One cause, one notification. Rejected images have low p-values too.
inhibit_rules:
  - source_matchers: ['alertname="OodGuardRejectionSurge"']
    target_matchers: ['alertname=~"OodGuardRejectionsHigh|OodGuardDrift"']
    equal: [model, version]
  - source_matchers: ['alertname="OodGuardRejectionsHigh"']
    target_matchers: ['alertname="OodGuardDrift"']
    equal: [model, version]
  - source_matchers: ['alertname=~"OodGuardNotReady|OodGuardMissing"']
    target_matchers: ['alertname="OodGuardSilent"']
    equal: [model]
