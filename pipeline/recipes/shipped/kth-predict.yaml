# NPVP, Table 1: KTH, 10 frames to 20.
extends: parts/npvp-kth.yaml
paper: kth-predict
train:
  clip_length: 20
  masks: [predict-10-10]
  # 300 and 600 epochs, of 6,136 clips each.
  stages:
    autoencoder: {steps: 230100}
    deterministic: {steps: 460200, restart_every: 115050}
    stochastic: {steps: 460200, restart_every: 115050}
evaluate:
  tasks: [predict-10-20]
