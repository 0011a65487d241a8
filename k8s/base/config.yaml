apiVersion: v1
kind: ConfigMap
metadata:
  name: framecast
data:
  # Change these to use external storage or an external MLflow server.
  AWS_ENDPOINT_URL: http://storage:8333
  AWS_DEFAULT_REGION: us-east-1
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin

  # The workers' preStop hook creates this file, and training then saves a checkpoint.
  FRAMECAST_PREEMPTION_FILE: /tmp/framecast-preempted
  RAY_JOB_STOP_WAIT_TIME_S: "120"
  RAY_worker_niceness: "0"  # Ray's default is 15

  # These disable telemetry and other requests to hosts that are not configured here.
  AWS_EC2_METADATA_DISABLED: "true"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  RAY_GRAFANA_HOST: DISABLED
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: disabled
---
# Without this file in its home directory, a Ray head queries three cloud metadata services.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ray-bootstrap
data:
  ray_bootstrap_config.yaml: "{}"
