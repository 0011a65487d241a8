# warp on SM-MNIST, with the tasks that the papers score there.
extends: parts/warp.yaml
data: {source: smmnist, frames: 50, train_sequences: 20000, val_sequences: 128, test_sequences: 128}
train:
  masks: [predict-5-10, interpolate-5-5-5, interpolate-5-10-5, random-2-16]
evaluate:
  tasks: [predict-5-10, interpolate-5-5-5, interpolate-5-10-5, sparse-7]
