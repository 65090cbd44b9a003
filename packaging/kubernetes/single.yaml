# One broker on a volume: kubectl apply --filename packaging/kubernetes/single.yaml
# Every pod that reaches the service may do anything, until a variable such as EBBLINE_OIDC_ISSUER says otherwise.
apiVersion: v1
kind: Service
metadata:
  name: ebbline
spec:
  selector: { app: ebbline }
  ports:
    - { name: pulsar, port: 6650, targetPort: pulsar }
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ebbline
spec:
  serviceName: ebbline
  # More than one would be separate brokers behind one name. For more, take cluster.yaml.
  replicas: 1
  selector:
    matchLabels: { app: ebbline }
  template:
    metadata:
      labels: { app: ebbline }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: ebbline
          # Build the Dockerfile, push the image, and name it here.
          image: ebbline
          args: [serve]
          env:
            - { name: EBBLINE_DATA_DIR, value: /data/ebbline }
            - { name: EBBLINE_MEMORY_LIMIT, value: 512M }
          ports:
            - { name: pulsar, containerPort: 6650 }
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /status.html, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /status.html, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /status.html, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
