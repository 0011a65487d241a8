# One small NPVP for the future, gaps, the past, random completion and half times on KTH, sized for one GPU.
extends: parts/kth-shipped.yaml
model:
  base_width: 24
  residual_stages: 1
  attention_units: false
  encoder_blocks: 2
  decoder_blocks: 5
  heads: 6
  window: 8
  conv_expansion: 2
  mlp_width: 384
  event_width: 96
  fourier_features: 64
  fourier_time_scale: 5
  fourier_space_scale: 1
  dropout: 0
  stochastic_depth: 0
  residual: true
  event_as_query: true
  initial_log_variance: -3
  best_of: 4
  shared_noise: 6
train:
  clip_length: 20
  masks: [interpolate-5-5-5, predict-10-10, interpolate-5-10-5, complete-10-10, interpolate-5-5-5,
          predict-10-10, halves-10, interpolate-5-5-5, rewind-10-10]
  stages:
    autoencoder: {steps: 1000, batch_size: 64, targets: 2}
    deterministic: {steps: 12000, batch_size: 32, targets: 5, learning_rate: 3e-3, warmup_steps: 200}
    stochastic: {steps: 3000, batch_size: 32, targets: 5, learning_rate: 1e-3}
evaluate:
  tasks: [interpolate-5-5-5, predict-10-10, interpolate-5-10-5, rewind-10-10, complete-8-12, halves-10]
