# What the small KTH recipes share. They are scored as in the NPVP paper.
data: {source: kth}
train:
  flips: horizontal
  validation_clips: 32
  validate_every: 4000
  checkpoint_every: 4000
  log_every: 100
evaluate:
  metrics: [psnr, ssim, lpips]
  convention: npvp
  samples: 100
  clips: 256
