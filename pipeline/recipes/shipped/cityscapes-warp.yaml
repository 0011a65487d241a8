# warp on Cityscapes, with the tasks that the papers score there.
extends: parts/warp.yaml
data: {source: cityscapes}
train:
  masks: [predict-2-10, interpolate-2-5-2, random-2-16]
evaluate:
  tasks: [predict-2-28, interpolate-2-5-2]
