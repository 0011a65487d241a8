# NPVP at its published size on SM-MNIST, 10 frames to 10, with OpenSTL's metrics. Its lengths are untuned.
extends: parts/npvp-smmnist.yaml
train:
  method: fast
  clip_length: 20
  masks: [predict-10-10]
  stages:
    autoencoder: {steps: 20000}
    deterministic: {steps: 200000}
    stochastic: {steps: 50000}
evaluate:
  tasks: [predict-10-10]
  metrics: [mse, mae, ssim, psnr]
  convention: openstl
