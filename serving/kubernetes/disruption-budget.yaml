apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ood-guard
  labels:
    app.kubernetes.io/name: ood-guard
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ood-guard
