# NPVP, Table 2: BAIR, 7 frames between 9 and 9.
extends: parts/npvp-bair.yaml
paper: bair-interpolate-9-7-9
train:
  clip_length: 25
  masks: [interpolate-9-7-9]
  # 300 and 500 epochs, of 41,104 clips each.
  stages:
    autoencoder: {steps: 1541400}
    deterministic: {steps: 2569000, restart_every: 770700}
    stochastic: {steps: 2569000, restart_every: 770700}
evaluate:
  tasks: [interpolate-9-7-9]
