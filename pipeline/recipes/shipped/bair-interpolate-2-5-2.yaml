# NPVP, Table 2: BAIR, 5 frames between 2 and 2.
extends: parts/npvp-bair.yaml
paper: bair-interpolate-2-5-2
train:
  clip_length: 9
  masks: [interpolate-2-5-2]
  # 300 and 500 epochs, of 123,304 clips each.
  stages:
    autoencoder: {steps: 4623900}
    deterministic: {steps: 7706500, restart_every: 2311950}
    stochastic: {steps: 7706500, restart_every: 2311950}
evaluate:
  tasks: [interpolate-2-5-2]
