# NPVP as published for this dataset.
extends: npvp.yaml
data: {source: bair}
model:
  mean: [0.61749697, 0.6050092, 0.52180636]
  std: [2.1824553, 2.1553133, 1.9115673]
  kl_weight: 1e-6
