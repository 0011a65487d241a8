# NPVP as published for this dataset.
extends: npvp.yaml
data: {source: kitti}
model:
  base_width: 32
  halvings: 4
  residual_stages: 3
  mean: [0.44812047, 0.47147775, 0.4677183]
  std: [1.5147436, 1.5871466, 1.5925455]
