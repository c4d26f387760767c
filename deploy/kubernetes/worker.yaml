apiVersion: apps/v1
kind: Deployment
metadata:
  name: xrl-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: xrl-worker}
  template:
    metadata:
      labels: {app: xrl-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM, actors have 20 s to move to other workers.
      terminationGracePeriodSeconds: 40
      containers:
        - name: worker
          image: xrl:0.1.0
          args: [connect, --block, "--address=xrl-master:8010", --heartbeat-file=/tmp/heartbeat]
          env:
            - name: XRL_TOKEN
              valueFrom:
                secretKeyRef: {name: xrl, key: token}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # The worker offers the CPU limit. Without one, it would offer the whole node.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          # The file appears when the worker reaches the master, and is then touched every second.
          startupProbe:
            exec:
              command: [test, -e, /tmp/heartbeat]
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]
            periodSeconds: 20
            timeoutSeconds: 10
