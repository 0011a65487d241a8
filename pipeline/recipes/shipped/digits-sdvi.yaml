# The shipped SDVI for moving digits: gaps of seven frames. About six hours on one Zen 3 core.
extends: parts/digits.yaml
model:
  family: sdvi
  widths: [8, 24, 48]
  feature_width: 48
  latent_width: 8
  reference_layers: 2
  rms_weight: 0.5
  kl_weight: 2e-4
  reverse_kl_weight: 1e-4
  first_beta: 0.3
  last_beta: 0.1
  best_of: 4
train:
  clip_length: 25
  masks: [sparse-7]
  stages:
    stochastic: {steps: 18000, batch_size: 8, learning_rate: 5e-3}
evaluate:
  tasks: [sparse-7]
  metrics: [psnr, ssim, lms]
