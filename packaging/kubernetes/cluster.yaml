# Three nodes on an etcd and a bucket that you provide. Name those below, and put the bucket's credentials in a secret:
#     kubectl create secret generic ebbline-bucket --from-env-file=aws.env
#     kubectl apply --filename packaging/kubernetes/cluster.yaml
# Lookups give out the pods' addresses, so clients have to be where they can reach pods.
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
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ebbline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: ebbline }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ebbline
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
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
            - { name: EBBLINE_ETCD, value: "http://etcd:2379" }
            - { name: EBBLINE_OBJECT_STORE, value: "s3://my-bucket/ebbline" }
            - name: EBBLINE_ADVERTISED_ADDRESS
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: EBBLINE_DATA_DIR, value: /data/ebbline }
            - { name: EBBLINE_LOCAL_SIZE, value: 16G }
            - { name: EBBLINE_MEMORY_LIMIT, value: 512M }
          envFrom:
            - secretRef: { name: ebbline-bucket }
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
      volumes:
        # A node has nothing that the bucket lacks.
        - name: data
          emptyDir: { sizeLimit: 20Gi }
