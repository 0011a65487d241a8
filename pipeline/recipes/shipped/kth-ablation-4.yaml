# NPVP, Table 3, row 4: row 5 with no encoder blocks.
extends: kth-ablation-5
paper: kth-ablation-4
model: {encoder_blocks: 0}
