# NPVP as published for this dataset.
extends: npvp.yaml
data: {source: kth}
model:
  mean: [0.6013795]
  std: [2.7570653]
