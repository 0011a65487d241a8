# SDVI, Table 1: BAIR, without the extended references.
extends: bair-sdvi
paper: bair-sdvi-ends-only
model: {extension: 0}
