# SDVI, Table 1: BAIR, with one distribution for the whole frame.
extends: bair-sdvi
paper: bair-sdvi-non-spatial
model: {spatial_sampling: false}
