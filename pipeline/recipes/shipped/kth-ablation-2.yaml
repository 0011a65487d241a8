# NPVP, Table 3, row 2: row 3 with the feature loss alone.
extends: kth-ablation-3
paper: kth-ablation-2
model: {pixel_weight: 0, feature_weight: 1, tune_autoencoder: false}
