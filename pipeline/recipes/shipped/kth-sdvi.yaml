# SDVI, Table 1: KTH, the full model.
extends: parts/sdvi.yaml
paper: kth-sdvi
data: {source: kth}
model: {kl_weight: 0.0002, reverse_kl_weight: 0.0001, movement_weight: 5}
