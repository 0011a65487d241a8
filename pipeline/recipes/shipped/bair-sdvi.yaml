# SDVI, Table 1: BAIR, the full model.
extends: parts/sdvi.yaml
paper: bair-sdvi
data: {source: bair}
model: {latent_width: 64, kl_weight: 0.0002, reverse_kl_weight: 0.0001, movement_weight: 2}
