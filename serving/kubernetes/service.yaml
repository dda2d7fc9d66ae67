# Metrics are left out: Prometheus must scrape each pod, not one chosen by the service.
apiVersion: v1
kind: Service
metadata:
  name: ood-guard
  labels:
    app.kubernetes.io/name: ood-guard
spec:
  selector:
    app.kubernetes.io/name: ood-guard
  ports:
    - name: http
      port: 8080
      targetPort: http
