# What the SDVI paper's experiments share. The model's and the optimiser's defaults are the published ones.
model: {family: sdvi}
train:
  method: classic
  flips: none
  clip_length: 25
  masks: [sparse-7]
  validate_every: 10000
  stages:
    stochastic: {steps: 120000}
evaluate:
  tasks: [sparse-7]
  metrics: [psnr, ssim, lms]
  samples: 100
