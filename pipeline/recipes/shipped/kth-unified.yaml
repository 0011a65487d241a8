# NPVP, section 5.2: one KTH model for every task, at any times.
extends: parts/npvp-kth.yaml
paper: kth-unified
train:
  clip_length: 20
  masks: [random-4-16, continuous-4-16]
  # 300 and 600 epochs, of 6,136 clips each.
  stages:
    autoencoder: {steps: 230100}
    deterministic: {steps: 460200, restart_every: 115050}
    stochastic: {steps: 460200, restart_every: 115050}
evaluate:
  tasks: [predict-10-10, interpolate-5-10-5, rewind-10-10, complete-8-12, halves-10]
