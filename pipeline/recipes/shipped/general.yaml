# The shipped model for real video. It needs a GPU. Set data.input to a directory of videos and photographs.
data:
  source: videos
  size: max640
  min_side: 256
  photos: true
  split_by: time
  val_fraction: 0.04
  test_fraction: 0.04
  gap_frames: 4
model: {family: warp}
train:
  clip_length: 13
  masks: [sparse-1, predict-4-1, sparse-3, sparse-1, interpolate-1-1-1, sparse-2, predict-4-3,
          sparse-1, interpolate-1-2-1, sparse-2, random-2-4]
  crop: 256
  pan: 16
  sampling: varied
  synthetic: 0.5
  validation_clips: 32
  validate_every: 5000
  stages:
    deterministic: {steps: 20000, batch_size: 24, targets: 1, learning_rate: 2e-3, weight_decay: 0.05}
    stochastic: {steps: 0}
evaluate:
  tasks: [sparse-1, interpolate-1-1-1, predict-4-1]
  samples: 1
