# An NPVP that learns Moving MNIST in minutes on a CPU.
extends: parts/mmnist-small.yaml
model:
  base_width: 8
  residual_stages: 0
  attention_units: false
  mean: [0]
  std: [1]
  output: sigmoid
  output_bias: -3
  encoder_blocks: 1
  decoder_blocks: 2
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
train:
  stages:
    autoencoder: {steps: 200, batch_size: 16, targets: 1}
    deterministic: {steps: 500, batch_size: 4, targets: 4}
    stochastic: {steps: 0}
