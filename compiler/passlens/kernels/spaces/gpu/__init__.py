"""The perf configs of the GPU schedules, which are generated as Triton."""

from passlens.kernels.spaces.gpu.attention import AttentionConfig, AttentionSpace, head_tile
from passlens.kernels.spaces.gpu.gemv import GemvSpace
from passlens.kernels.spaces.gpu.matmul import MatmulSpace
from passlens.kernels.spaces.gpu.matmul_configs import MatmulConfig
from passlens.kernels.spaces.gpu.matmul_estimate import SLICE_WIDTH
from passlens.kernels.spaces.gpu.pointwise import PointwiseConfig, PointwiseSpace
from passlens.kernels.spaces.gpu.reduce import ReduceConfig, ReduceSpace
from passlens.kernels.spaces.gpu.sliced_k import SlicedKSpace
from passlens.kernels.spaces.gpu.tiles import MIN_TILE, Tma

__all__ = [
    "MIN_TILE",
    "SLICE_WIDTH",
    "AttentionConfig",
    "AttentionSpace",
    "GemvSpace",
    "MatmulConfig",
    "MatmulSpace",
    "PointwiseConfig",
    "PointwiseSpace",
    "ReduceConfig",
    "ReduceSpace",
    "SlicedKSpace",
    "Tma",
    "head_tile",
]
