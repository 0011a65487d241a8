apiVersion: v1
kind: Namespace
metadata:
  name: framecast
  labels:
    pod-security.kubernetes.io/enforce: restricted
