# Tunes the shipped model for real video to your own footage. Set data.input.
data:
  source: videos
  size: max320
model: {family: warp}
train:
  start_from: shipped:general
  keep: best
  clip_length: 10
  masks: [sparse-1, predict-4-1, interpolate-2-3-2, sparse-2, predict-4-3, random-2-4]
  crop: 128
  pan: 8
  sampling: varied
  synthetic: 0.25  # so that it does not forget motion that the footage lacks
  validation_clips: 16
  validate_every: 500
  stages:
    deterministic: {steps: 1500, batch_size: 8, targets: 1, learning_rate: 4e-4}
    stochastic: {steps: 0}
evaluate:
  tasks: [interpolate-2-3-2, predict-5-5]
  samples: 1
  clips: 128
