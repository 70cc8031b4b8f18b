"""How CUDA's kernels differ from the CPU's, in all but where their operands may be."""
