# NPVP as published for this dataset.
extends: npvp.yaml
data: {source: smmnist, frames: 25, train_sequences: 60000}
model:
  mean: [0]
  std: [1]
  output: sigmoid
  kl_weight: 1e-6
