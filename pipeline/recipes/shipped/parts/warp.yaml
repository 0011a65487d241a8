# What warp's benchmark recipes share: one model for every task, scored as the NPVP paper's are. They are untuned.
model:
  family: warp
  stride: 1
  width: 16
  matcher_width: 48
  pairs: 3
  refiner_levels: [2, 1, 1, 0]
  refiner_widths: [128, 64, 64, 48]
  refiner_depths: [3, 2, 2, 2]
  sampler_depth: 8
  best_of: 8
  ahead: 5
  match_weight: 0.2
train:
  clip_length: 20
  validate_every: 10000
  stages:
    deterministic: {steps: 0}
    stochastic: {steps: 100000, batch_size: 32, targets: 4, learning_rate: 2e-3, weight_decay: 0.05, warmup_steps: 500}
evaluate:
  metrics: [psnr, ssim, lpips]
  convention: npvp
  samples: 100
