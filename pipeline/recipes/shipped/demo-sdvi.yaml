# A small SDVI on the demo's moving digits: gaps of seven frames. Under 15 minutes on two cores with bfloat16.
extends: demo
model:
  family: sdvi
  widths: [8, 16, 32]
  feature_width: 32
  latent_width: 16
train:
  clip_length: 25
  masks: [sparse-7]
  flips: both
  stages:
    stochastic: {steps: 3300, batch_size: 8}
evaluate:
  tasks: [sparse-7]
  metrics: [psnr, ssim, lms]
