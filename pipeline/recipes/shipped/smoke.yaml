# The demo's whole path at toy size, to check an installation in a few minutes. It learns nothing useful.
extends: demo
data:
  size: 32
  train_sequences: 32
  val_sequences: 4
  test_sequences: 4
model:
  output_bias: 0
  base_width: 4
  encoder_blocks: 1
  heads: 2
  residual_stages: 1
  attention_units: true
  decoder_blocks: 1
  window: 2
  mlp_width: 32
  event_width: 8
  fourier_features: 8
  dropout: 0.1
  stochastic_depth: 0.1
train:
  masks: [predict-5-5, interpolate-2-3-2, random-2-5, continuous-4-7]
  validation_clips: 4
  log_every: 2
  checkpoint_every: 4
  stages:
    autoencoder: {steps: 8, batch_size: 4, warmup_steps: 0}
    deterministic: {steps: 8, batch_size: 4, warmup_steps: 0}
    stochastic: {steps: 8, batch_size: 4, warmup_steps: 0}
evaluate:
  samples: 2
  clips: 8
