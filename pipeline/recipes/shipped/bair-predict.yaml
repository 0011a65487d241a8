# NPVP on BAIR, 2 frames to 28, as in the authors' release.
extends: parts/npvp-bair.yaml
paper: bair-predict
train:
  clip_length: 12
  masks: [predict-2-10]
  # 300 and 500 epochs, of 82,200 clips each.
  stages:
    autoencoder: {steps: 3082500}
    deterministic: {steps: 5137500, restart_every: 1541250}
    stochastic: {steps: 5137500, restart_every: 1541250}
evaluate:
  tasks: [predict-2-28]
  metrics: [psnr, ssim, lpips, fvd]
