# NPVP, Table 3, row 1: row 2 with raw coordinates.
extends: kth-ablation-2
paper: kth-ablation-1
model: {fourier_features: 0}
