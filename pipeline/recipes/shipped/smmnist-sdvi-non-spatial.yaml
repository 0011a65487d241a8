# SDVI, Table 1: SM-MNIST, with one distribution for the whole frame.
extends: smmnist-sdvi
paper: smmnist-sdvi-non-spatial
model: {spatial_sampling: false}
