# NPVP, Table 3, row 5: deterministic.
extends: kth-ablation-6
paper: kth-ablation-5
train:
  stages:
    stochastic: {steps: 0}
evaluate:
  samples: 1
