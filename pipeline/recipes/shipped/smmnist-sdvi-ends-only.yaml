# SDVI, Table 1: SM-MNIST, without the extended references.
extends: smmnist-sdvi
paper: smmnist-sdvi-ends-only
model: {extension: 0}
