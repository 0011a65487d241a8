# A small cluster with no GPU: about 3 cores and 13 GiB in all. It runs `smoke`.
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
        value: python -m framecast.pipeline.cli.ray_job run smoke --out s3://framecast/runs/smoke train.workers=2
