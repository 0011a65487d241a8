# SDVI, Table 1: KTH, with one distribution for the whole frame.
extends: kth-sdvi
paper: kth-sdvi-non-spatial
model: {spatial_sampling: false}
