apiVersion: apps/v1
kind: Deployment
metadata:
  name: ood-guard
  labels:
    app.kubernetes.io/name: ood-guard
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: ood-guard
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ood-guard
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8082"
    spec:
      automountServiceAccountToken: false
      # The service's own variables, such as OOD_GUARD_PORT=tcp://..., would be read as options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ood-guard
      containers:
        - name: guard
          image: ood-guard
          env:
            - name: OOD_GUARD_MODEL
              value: /model_store/guard.mar
            - name: OOD_GUARD_GRACE # Time for every node to stop routing to a pod that ends.
              value: "10"
            - name: OOD_GUARD_QUEUE # With 32 MB a request, this bounds the memory.
              value: "32"
            - name: OOD_GUARD_API_KEY
              valueFrom:
                secretKeyRef:
                  name: ood-guard
                  key: api-key
          ports:
            - name: http
              containerPort: 8080
            - name: metrics
              containerPort: 8082
          startupProbe:
            httpGet:
              path: /ready
              port: metrics
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet:
              path: /ready
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # The supervisor exits by itself when predictions fail, so this only asks if it answers.
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
            limits:
              cpu: "2" # One worker starts for each.
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /model_store
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: ood-guard-models
            readOnly: true
        - name: tmp
          emptyDir:
            sizeLimit: 2Gi
