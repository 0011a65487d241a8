# NPVP, Table 3, last row: the whole model, trained on whole-number times.
extends: kth-unified
paper: kth-ablation-6
train:
  masks: [random-4-16]
evaluate:
  tasks: [interpolate-5-10-5, predict-10-10]
