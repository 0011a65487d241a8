# NPVP, Table 1: KITTI, 4 frames to 5.
extends: parts/npvp-kitti.yaml
paper: kitti-predict
train:
  clip_length: 9
  masks: [predict-4-5]
  # 500 and 500 epochs, of 4,400 clips each: 40,000 training frames.
  stages:
    autoencoder: {steps: 137500, batch_size: 16}
    deterministic: {steps: 137500, batch_size: 16, restart_every: 41250}
    stochastic: {steps: 137500, batch_size: 16, restart_every: 41250}
evaluate:
  tasks: [predict-4-5]
