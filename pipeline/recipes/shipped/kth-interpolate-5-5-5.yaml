# NPVP, Table 2: KTH, 5 frames between 5 and 5.
extends: parts/npvp-kth.yaml
paper: kth-interpolate-5-5-5
train:
  clip_length: 15
  masks: [interpolate-5-5-5]
  # 300 and 600 epochs, of 8,440 clips each.
  stages:
    autoencoder: {steps: 316500}
    deterministic: {steps: 633000, restart_every: 158250}
    stochastic: {steps: 633000, restart_every: 158250}
evaluate:
  tasks: [interpolate-5-5-5]
