# The recipe of shipped:digits-sprites: two rigid sprites, and a prior over their trajectories.
extends: parts/digits.yaml
model: {family: sprites}
train:
  clip_length: 20
  masks: [interpolate-5-10-5, predict-5-5, interpolate-5-10-5, interpolate-5-5-5, rewind-5-5]
  stages:
    stochastic: {steps: 9000, batch_size: 24}
evaluate:
  tasks: [interpolate-5-5-5, interpolate-5-10-5, predict-5-5]
