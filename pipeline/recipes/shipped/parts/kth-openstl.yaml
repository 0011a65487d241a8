# KTH at OpenSTL's size and task. The crop and the clips are framecast's, so the scores are not on OpenSTL's test set.
data: {source: kth, size: 128}
train:
  clip_length: 30
  masks: [predict-10-20]
  flips: none
evaluate:
  tasks: [predict-10-20]
  metrics: [mse, mae, ssim, psnr, lpips]
  convention: openstl
