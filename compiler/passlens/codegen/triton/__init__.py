"""Generates and compiles Triton for GPUs. The generators only write text, and do not import Triton."""
