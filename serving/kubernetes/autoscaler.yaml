apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ood-guard
  labels:
    app.kubernetes.io/name: ood-guard
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: ood-guard
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 65
