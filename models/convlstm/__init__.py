"""ConvLSTM (Shi et al., 2015), as the field benchmarks it: one stack, on patches, without peephole connections."""
