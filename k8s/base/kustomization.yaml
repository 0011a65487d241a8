apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: framecast
resources:
  - namespace.yaml
  - config.yaml
  - storage.yaml
  - mlflow.yaml
  - rayjob.yaml
  - network-policy.yaml
