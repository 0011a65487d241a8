# The recipe of own_model.py. From this directory, `framecast run own_model.yaml --out DIR` runs it too.
data: {source: smmnist, frames: 30, train_sequences: 1500, val_sequences: 32, test_sequences: 64}
model:
  family: own_model:ConvPredictor
  options: {width: 32}
train:
  workers: 2
  device: cpu
  clip_length: 10
  masks: [predict-5-5]
  validate_every: 400
  stages:
    deterministic: {steps: 1000, batch_size: 16}
evaluate:
  tasks: [predict-5-5]
  metrics: [mse, mae, psnr, ssim]
  convention: openstl
  samples: 5
