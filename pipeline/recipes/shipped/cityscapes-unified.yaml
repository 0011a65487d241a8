# NPVP, Figure S3: one Cityscapes model for every task, at any times.
extends: parts/npvp-cityscapes.yaml
paper: cityscapes-unified
train:
  clip_length: 20
  masks: [random-4-16, continuous-4-16]
  # 300 and 500 epochs, of 2,976 clips each.
  stages:
    autoencoder: {steps: 111600}
    deterministic: {steps: 186000, restart_every: 55800}
    stochastic: {steps: 186000, restart_every: 55800}
evaluate:
  tasks: [predict-10-10, interpolate-5-10-5, rewind-10-10, complete-8-12, halves-10]
