# OpenSTL's Moving MNIST: 200 epochs of 10,000 sequences. It draws new ones in each epoch; these are stored (8 GB).
data: {source: mmnist, train_sequences: 100000}
train:
  clip_length: 20
  masks: [predict-10-10]
evaluate:
  tasks: [predict-10-10]
  metrics: [mse, mae, ssim, psnr]
  convention: openstl
