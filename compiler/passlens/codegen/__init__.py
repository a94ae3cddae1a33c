"""From a kernel description and a perf config to source, and on to a binary: Triton for GPUs, C for the CPU."""
