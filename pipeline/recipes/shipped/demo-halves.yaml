# Continuous time, measured: the demo sees only every second frame, and is scored on the ones between.
extends: demo
train:
  frame_step: 2
  masks: [random-4-7, continuous-4-7]  # train.masks=random-4-7 gives whole-number times alone
evaluate:
  tasks: [halves-5]
