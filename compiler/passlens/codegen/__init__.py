"""Generates source from a kernel description and a perf config, and compiles it: Triton for GPUs, C for the CPU."""
