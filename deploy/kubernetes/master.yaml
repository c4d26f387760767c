apiVersion: v1
kind: Service
metadata:
  name: xrl-master
spec:
  selector: {app: xrl-master}
  ports:
    - {name: control, port: 8010, targetPort: 8010}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: xrl-master
spec:
  replicas: 1
  # Never two at once. A new master learns the cluster from its workers and clients.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: xrl-master}
  template:
    metadata:
      labels: {app: xrl-master}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: master
          image: xrl:0.1.0
          args: [start, --block, --port=8010, --cpu-num=0, --advertise=xrl-master]
          env:
            - name: XRL_TOKEN
              valueFrom:
                secretKeyRef: {name: xrl, key: token}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          ports:
            - {name: control, containerPort: 8010}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 1Gi}
          readinessProbe:
            tcpSocket: {port: 8010}
            periodSeconds: 2
          livenessProbe:
            exec:
              command: [xrl, status, --json, "--address=localhost:8010"]
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 15
