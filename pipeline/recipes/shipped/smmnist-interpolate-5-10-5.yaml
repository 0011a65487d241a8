# NPVP, Table 2: SM-MNIST, 10 frames between 5 and 5.
extends: parts/npvp-smmnist.yaml
paper: smmnist-interpolate-5-10-5
train:
  clip_length: 20
  masks: [interpolate-5-10-5]
  # 300 and 600 epochs, of 60,000 clips each.
  stages:
    autoencoder: {steps: 2250000}
    deterministic: {steps: 4500000, restart_every: 1125000}
    stochastic: {steps: 4500000, restart_every: 1125000}
evaluate:
  tasks: [interpolate-5-10-5]
