"""Reads the machine code of NVIDIA and AMD kernels, and finds their main loops."""
