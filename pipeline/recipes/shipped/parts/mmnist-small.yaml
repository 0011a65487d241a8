# What the small Moving MNIST recipes share, so that one sweep can compare them.
data: {source: mmnist, train_sequences: 5000, val_sequences: 64, test_sequences: 256}
train:
  clip_length: 20
  masks: [predict-10-10]
  validation_clips: 16
evaluate:
  tasks: [predict-10-10]
  metrics: [mse, mae, ssim, psnr, crps]
  convention: openstl
  samples: 5
