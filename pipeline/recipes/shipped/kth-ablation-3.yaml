# NPVP, Table 3, row 3: row 4 with six decoder blocks.
extends: kth-ablation-4
paper: kth-ablation-3
model: {decoder_blocks: 6}
