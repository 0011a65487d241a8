# NPVP, Table 1: Cityscapes, 2 frames to 28.
extends: parts/npvp-cityscapes.yaml
paper: cityscapes-predict
train:
  clip_length: 12
  masks: [predict-2-10]
  # 300 and 500 epochs, of 5,952 clips each.
  stages:
    autoencoder: {steps: 223200}
    deterministic: {steps: 372000, restart_every: 111600}
    stochastic: {steps: 372000, restart_every: 111600}
evaluate:
  tasks: [predict-2-28]
  metrics: [psnr, ssim, lpips, fvd]
