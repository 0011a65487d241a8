# What the NPVP paper's experiments share. The model's defaults are its published sizes.
model:
  # The weights in the authors' code, which made the tables. Their Eq. 4 has them the other way round.
  pixel_weight: 1
  feature_weight: 0.01
train:
  method: classic
  validate_every: 10000
evaluate:
  metrics: [psnr, ssim, lpips]
  convention: npvp
  samples: 100
