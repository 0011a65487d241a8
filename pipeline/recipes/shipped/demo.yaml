# A small unified NPVP on moving digits. Under 15 minutes on two cores with bfloat16, and no download.
data:
  source: smmnist
  frames: 25
  train_sequences: 8000
  val_sequences: 64
  test_sequences: 128
model:
  base_width: 8
  residual_stages: 0
  attention_units: false
  mean: [0]
  std: [1]
  output: sigmoid
  output_bias: -3
  encoder_blocks: 2
  decoder_blocks: 3
  heads: 4
  window: 8
  conv_expansion: 2
  mlp_width: 128
  event_width: 32
  fourier_features: 32
  fourier_time_scale: 3
  fourier_space_scale: 1
  dropout: 0
  stochastic_depth: 0
  kl_weight: 5e-5  # lower gives samples that differ more, and hang together less
  initial_log_variance: -2
train:
  clip_length: 10
  masks: [predict-5-5, interpolate-2-3-2, random-3-7, interpolate-2-3-2,
          predict-5-5, interpolate-2-3-2, halves-5, interpolate-2-3-2]
  validation_clips: 32
  validate_every: 2200
  stages:
    autoencoder: {steps: 500, batch_size: 16, targets: 1}
    deterministic: {steps: 4400, batch_size: 12, targets: 4}
    stochastic: {steps: 300, batch_size: 12, targets: 4, learning_rate: 6e-4}
evaluate:
  tasks: [interpolate-2-3-2, predict-5-5, halves-5]
  samples: 20
  clips: 128
