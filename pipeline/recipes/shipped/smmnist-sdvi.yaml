# SDVI, Table 1: SM-MNIST, the full model.
extends: parts/sdvi.yaml
paper: smmnist-sdvi
data: {source: smmnist, frames: 25, train_sequences: 60000}
