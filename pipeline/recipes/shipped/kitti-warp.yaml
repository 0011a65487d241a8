# warp on KITTI, with the tasks that the papers score there.
extends: parts/warp.yaml
data: {source: kitti}
train:
  masks: [predict-4-5, interpolate-2-3-2, random-2-16]
evaluate:
  tasks: [predict-4-5, interpolate-2-3-2]
