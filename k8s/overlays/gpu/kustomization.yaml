# Two GPU workers train and score a small NPVP, in 13,300 steps. Two CPU workers preprocess.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: framecast, newName: framecast, newTag: 0.3.0}  # set to your registry's image name
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: >-
          python -m framecast.pipeline.cli.ray_job run digits-npvp --out s3://framecast/runs/digits
          train.device=cuda train.workers=2 evaluate.workers=2
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "4", memory: 8Gi}
          limits: {cpu: "4", memory: 8Gi}
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/1/replicas
        value: 2
  - target: {kind: PersistentVolumeClaim, name: storage}
    patch: |
      - {op: replace, path: /spec/resources/requests/storage, value: 200Gi}
