# A small NPVP for your own footage, at 64x64. Set data.input.
data:
  source: videos
model:
  base_width: 8
  halvings: 2
  residual_stages: 0
  attention_units: false
  encoder_blocks: 1
  decoder_blocks: 2
  heads: 2
  conv_expansion: 2
  mlp_width: 64
  event_width: 32
  fourier_features: 32
  fourier_time_scale: 1
  fourier_space_scale: 1
  dropout: 0
  stochastic_depth: 0
  # A model this small cannot redraw real footage sharply, so it learns only what changes.
  residual: true
  pixel_error: rms
  pixel_weight: 1
  feature_weight: 0.01
train:
  method: classic
  clip_length: 10
  masks: [predict-5-5, interpolate-2-3-2, random-2-5, continuous-4-7]
  validation_clips: 32
  checkpoint_every: 500
  stages:
    autoencoder: {steps: 1200, batch_size: 16, targets: 1, learning_rate: 5e-3, schedule: cosine, betas: [0.9, 0.99]}
    deterministic: {steps: 3000, batch_size: 4, targets: 2, learning_rate: 2e-3, warmup_steps: 100, betas: [0.9, 0.99]}
    stochastic: {steps: 0}
evaluate:
  tasks: [interpolate-2-3-2, predict-5-5]
  samples: 1
  clips: 256
