apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-lfm-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/component: api }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: tmp, emptyDir: {} }
      containers:
        - name: api
          image: stream-lfm
          args: [serve]
          envFrom:
            - configMapRef: { name: stream-lfm }
            - secretRef: { name: stream-lfm }
          env:
            - { name: STREAM_LFM_PORT, value: "8000" }
            # Keeps serving while the Service learns that this pod is leaving.
            - { name: STREAM_LFM_SHUTDOWN_DELAY, value: 10s }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
---
apiVersion: v1
kind: Service
metadata:
  name: stream-lfm-api
spec:
  selector: { app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-lfm-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: api }
