apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: framecast
spec:
  entrypoint: python -m framecast.pipeline.cli.ray_job run smoke --out s3://framecast/runs/smoke train.workers=2
  # Each retry starts a new cluster and repeats the command, which resumes. A usage error is not retried.
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    metadata:
      labels: {app: ray}
    spec:
      restartPolicy: Never
      # By default, Kubernetes evicts a failed node's pod after 300 s. See also operator-values.yaml.
      tolerations: &leave-a-dead-node
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: framecast
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the head runs only the driver, and no workers
      template:
        metadata:
          labels: {app: ray}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          tolerations: *leave-a-dead-node
          volumes:
            - name: bootstrap
              configMap: {name: ray-bootstrap}
          containers:
            - name: ray
              image: framecast
              securityContext: *container-security
              volumeMounts:
                - name: bootstrap
                  mountPath: /home/framecast/ray_bootstrap_config.yaml
                  subPath: ray_bootstrap_config.yaml
              envFrom: &config
                - configMapRef: {name: framecast}
              env:
                - &s3-access-key
                  name: AWS_ACCESS_KEY_ID
                  valueFrom:
                    secretKeyRef: {name: framecast, key: s3-access-key}
                - &s3-secret-key
                  name: AWS_SECRET_ACCESS_KEY
                  valueFrom:
                    secretKeyRef: {name: framecast, key: s3-secret-key}
                - name: MLFLOW_TRACKING_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: framecast, key: mlflow-password}
              readinessProbe: &ready
                httpGet: {path: /api/healthz, port: 52365}
                timeoutSeconds: 5
                failureThreshold: 10
              livenessProbe: &alive
                httpGet: {path: /api/healthz, port: 52365}
                timeoutSeconds: 5
                failureThreshold: 60
              resources:
                requests: {cpu: 500m, memory: 4Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {}
        template:
          metadata:
            labels: {app: ray}
          spec:
            automountServiceAccountToken: false
            enableServiceLinks: false
            securityContext: *pod-security
            terminationGracePeriodSeconds: 90
            containers:
              - name: ray
                image: framecast
                securityContext: *container-security
                envFrom: *config
                env: [*s3-access-key, *s3-secret-key]
                lifecycle: &save-first
                  preStop:
                    exec:
                      command: [sh, -c, 'touch "$FRAMECAST_PREEMPTION_FILE" && sleep 60']
                readinessProbe: *ready
                livenessProbe: *alive
                resources:
                  requests: {cpu: "1", memory: 3Gi}
                  limits: {cpu: "1", memory: 3Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {}
        template:
          metadata:
            labels: {app: ray}
          spec:
            automountServiceAccountToken: false
            enableServiceLinks: false
            securityContext: *pod-security
            terminationGracePeriodSeconds: 90
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: framecast
                securityContext: *container-security
                envFrom: *config
                env:
                  - *s3-access-key
                  - *s3-secret-key
                  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}  # GKE mounts the NVIDIA driver here
                lifecycle: *save-first
                readinessProbe: *ready
                livenessProbe: *alive
                resources:
                  requests: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
