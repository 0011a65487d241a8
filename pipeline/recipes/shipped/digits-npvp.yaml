# The shipped NPVP for moving digits: one model for all four tasks. About five hours on one Zen 3 core.
extends: parts/digits.yaml
model:
  base_width: 12
  residual_stages: 0
  attention_units: false
  mean: [0]
  std: [1]
  output: sigmoid
  encoder_blocks: 2
  decoder_blocks: 4
  heads: 4
  window: 8
  conv_expansion: 2
  mlp_width: 256
  event_width: 64
  fourier_features: 64
  fourier_time_scale: 5
  fourier_space_scale: 1
  dropout: 0
  stochastic_depth: 0
  initial_log_variance: -2
  best_of: 6
  shared_noise: 4
train:
  clip_length: 20
  masks: [interpolate-5-5-5, interpolate-5-10-5, predict-5-5, interpolate-5-5-5, complete-10-10,
          interpolate-5-10-5, interpolate-5-5-5, rewind-5-5, interpolate-5-10-5, halves-10,
          interpolate-5-5-5, continuous-5-5]
  stages:
    autoencoder: {steps: 500, batch_size: 16, targets: 1}
    deterministic: {steps: 11000, batch_size: 12, targets: 4, learning_rate: 3e-3}
    stochastic: {steps: 1800, batch_size: 12, targets: 4, learning_rate: 1e-3}
evaluate:
  tasks: [interpolate-5-5-5, interpolate-5-10-5]
