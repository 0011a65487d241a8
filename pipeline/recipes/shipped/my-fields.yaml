# An ensemble forecast of measured fields, six frames ahead. Set data.input.
data:
  source: videos
  size: native
  color: native
  min_side: 1
  scene_cuts: false
model:
  family: warp
  stride: 2
  width: 8
  matcher_width: 32
  refiner_widths: [48, 32, 16]
  refiner_depths: [2, 1, 1]
  sampler_width: 96
  sampler_depth: 2
  ahead: 6
  motion_pixels: 66
  match_weight: 0.2
train:
  clip_length: 10
  masks: [predict-4-6, predict-4-6, predict-4-6, interpolate-2-3-2]
  crop: 64
  flips: both
  validation_clips: 16
  stages:
    deterministic: {steps: 0}
    stochastic: {steps: 2000, batch_size: 8, targets: 2, learning_rate: 2e-3}
evaluate:
  tasks: [predict-4-6]
  metrics: [crps, mae, psnr]
  samples: 10
  clips: 128
