# A small SDVI for gaps of seven frames on KTH, sized for one CPU core.
extends: parts/kth-shipped.yaml
model:
  family: sdvi
  widths: [12, 24, 32]
  feature_width: 24
  latent_width: 4
  residual: true
  independent_noise: true
  rms_weight: 1
  kl_weight: 2e-4
  reverse_kl_weight: 1e-4
  first_beta: 0.3
  last_beta: 0.1
  best_of: 4
train:
  clip_length: 25
  masks: [sparse-7]
  workers: 1
  validation_clips: 64
  validate_every: 1000
  stages:
    stochastic: {steps: 3000, batch_size: 6, learning_rate: 6e-3}
evaluate:
  tasks: [sparse-7]
  metrics: [psnr, ssim, lpips, lms]
