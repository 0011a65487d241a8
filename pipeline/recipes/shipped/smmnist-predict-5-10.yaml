# NPVP at its published size on SM-MNIST, 5 frames to 10, with OpenSTL's metrics. Its lengths are untuned.
extends: smmnist-predict-10-10
train:
  clip_length: 15
  masks: [predict-5-10]
evaluate:
  tasks: [predict-5-10]
