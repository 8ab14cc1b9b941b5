apiVersion: batch/v1
kind: CronJob
metadata:
  name: stream-lfm-retrain
spec:
  schedule: "0 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata:
          labels: { app.kubernetes.io/component: retrain }
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 60
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          volumes:
            - { name: tmp, emptyDir: {} }
          containers:
            - name: retrain
              image: stream-lfm
              args: [retrain]
              envFrom:
                - configMapRef: { name: stream-lfm }
                - secretRef: { name: stream-lfm }
              resources:
                requests: { cpu: "2", memory: 1Gi }
                limits: { memory: 4Gi }
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: tmp, mountPath: /tmp }
