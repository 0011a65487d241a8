# For the KubeRay operator's Helm chart.
env:
  # A job whose head is unreachable for this many seconds fails without a retry. The default of 300 expires before
  # Kubernetes replaces a failed node's pod.
  - {name: RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS, value: "3600"}
