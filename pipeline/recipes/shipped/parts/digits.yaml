# What the shipped models for moving digits share. Set data.input to a directory with MNIST's files.
data:
  source: smmnist
  frames: 50
  train_sequences: 20000
  val_sequences: 128
  test_sequences: 128
train:
  validation_clips: 32
  validate_every: 2000
evaluate:
  convention: npvp
  samples: 100
  clips: 128
