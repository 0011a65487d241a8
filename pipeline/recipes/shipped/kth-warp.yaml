# One warp model for the tasks that the papers score on KTH, sized for one CPU core.
extends: parts/kth-shipped.yaml
model:
  family: warp
  stride: 1
  width: 8
  matcher_width: 24
  pairs: 3
  refiner_levels: [2, 1, 0]
  refiner_widths: [40, 24, 16]
  refiner_depths: [1, 1, 1]
  sampler_width: 48
  sampler_depth: 4
  best_of: 8
  ahead: 20
  side_frames: 5
  match_weight: 0.1
  ssim_weight: 0.3
train:
  clip_length: 30
  masks: [interpolate-5-5-5, predict-10-20, interpolate-5-10-5, predict-10-10, interpolate-5-5-5,
          predict-10-20, interpolate-5-10-5, interpolate-5-5-5, rewind-10-10, sparse-7]
  workers: 1
  validate_every: 1000
  validation_clips: 16
  checkpoint_every: 100
  stages:
    deterministic: {steps: 0}
    stochastic: {steps: 4000, batch_size: 4, targets: 3, learning_rate: 3e-3, weight_decay: 0.03, warmup_steps: 40}
evaluate:
  tasks: [interpolate-5-5-5, interpolate-8-10-7, predict-10-10, predict-10-20, sparse-7]
