# NPVP, Table 2: KTH, 10 frames between 8 and 7.
extends: parts/npvp-kth.yaml
paper: kth-interpolate-8-10-7
train:
  clip_length: 25
  masks: [interpolate-8-10-7]
  # 300 and 600 epochs, of 4,792 clips each.
  stages:
    autoencoder: {steps: 179700}
    deterministic: {steps: 359400, restart_every: 89850}
    stochastic: {steps: 359400, restart_every: 89850}
evaluate:
  tasks: [interpolate-8-10-7]
