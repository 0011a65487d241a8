# SDVI, Table 1: KTH, without the extended references.
extends: kth-sdvi
paper: kth-sdvi-ends-only
model: {extension: 0}
