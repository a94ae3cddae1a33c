"""The matmul and attention configs of AMD's CDNA and RDNA GPUs, with heuristics of their own."""

from passlens.kernels.spaces.amd.attention import AmdAttentionSpace
from passlens.kernels.spaces.amd.matmul import AmdGemvSpace, AmdMatmulSpace

__all__ = ["AmdAttentionSpace", "AmdGemvSpace", "AmdMatmulSpace"]
