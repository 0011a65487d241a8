# warp on the demo's moving digits and tasks.
extends: demo
model:
  family: warp
  stride: 1
  width: 8
  matcher_width: 32
  pairs: 3
  refiner_widths: [48, 32, 16]
  refiner_depths: [2, 1, 1]
  sampler_width: 96
  sampler_depth: 2
  best_of: 4
  ahead: 5
  match_weight: 0.2
train:
  masks: [predict-4-5, interpolate-2-3-2, interpolate-2-3-2, random-2-4]
  flips: both
  stages:
    deterministic: {steps: 0}
    stochastic: {steps: 2000, batch_size: 8, targets: 4}
