# An ensemble forecast of rain rates in mm/h, in decibels. Set data.input; shipped:radar's is synthetic.
extends: my-fields
data:
  range: [0, 200]
  val_fraction: 0.02
  test_fraction: 0.02
model:
  sampler_width: 64
  sampler_depth: 4
  motion_pixels: 600
train:
  masks: [predict-4-6]
  crop: 96
  decibel_floor: 0.1
  workers: 1
  validation_clips: 8
  checkpoint_every: 200
  stages:
    stochastic: {steps: 3000, batch_size: 4, targets: 2, learning_rate: 3e-3}
evaluate:
  metrics: [crps, mae, csi, fss]
  thresholds: [1, 8]
