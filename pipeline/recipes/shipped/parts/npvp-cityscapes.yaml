# NPVP as published for this dataset.
extends: npvp.yaml
data: {source: cityscapes}
model:
  base_width: 32
  halvings: 4
  residual_stages: 3
  mean: [0.31604213, 0.35114038, 0.3104223]
  std: [1.2172801, 1.3219808, 1.2082524]
