# More replicas than the topic has partitions stay idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-lfm-consumer
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: consumer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: consumer }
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
        - name: consumer
          image: stream-lfm
          args: [consume]
          envFrom:
            - configMapRef: { name: stream-lfm }
            - secretRef: { name: stream-lfm }
          env:
            - { name: STREAM_LFM_METRICS_PORT, value: "8000" }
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
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
