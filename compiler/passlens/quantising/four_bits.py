"""Rounds matmul weights to int4, with a scale for each block of 32 along K.

ONNX Runtime's 4-bit quantiser needs a package that ONNX Runtime does not install, and skips Gemm nodes.
"""

from __future__ import annotations

import numpy as np
from onnx import helper, numpy_helper

from passlens.ir.types import Array, DType
from passlens.quantising.float_graph import Edit, FloatGraph
from passlens.quantising.layers import Layer

_BLOCK = 32
_LOWEST, _HIGHEST = DType.I4.limits


class FourBits:
    """Gives the edits that quantise each layer's weights."""

    def __init__(self, graph: FloatGraph) -> None:
        self._graph = graph
        self._weights: dict[tuple[str, int], str] = {}

    def edits(self, layer: Layer) -> list[Edit]:
        if layer.weights_key not in self._weights:
            self._weights[layer.weights_key] = self._quantised(layer)
        return [Edit(layer.name, 1, self._weights[layer.weights_key])]

    def _quantised(self, layer: Layer) -> str:
        name, axis = self._graph.new_name(f"{layer.weights_name}_int4"), 1 - layer.output_axis
        values, scales = (np.moveaxis(each, 0, axis) for each in _rounded(layer.matrix))
        operands = [f"{name}_quantized", f"{name}_scale"]
        node = helper.make_node(
            "DequantizeLinear", operands, [name], f"{name}_DequantizeLinear", axis=axis, block_size=_BLOCK
        )
        packed = numpy_helper.from_array(values.astype(DType.I4.numpy), operands[0])
        self._graph.add([node], [packed, numpy_helper.from_array(scales, operands[1])])
        return name


def _rounded(matrix: Array) -> tuple[Array, Array]:
    """Returns a [K, N] matrix's int4 values and scales. A block's extreme becomes -8, to use all 16 values."""
    depth, columns = matrix.shape
    blocks = np.pad(matrix.astype(np.float32), [(0, -depth % _BLOCK), (0, 0)]).reshape(-1, _BLOCK, columns)
    low, high = blocks.min(axis=1), blocks.max(axis=1)
    scales = (np.where(-low > high, low, high) / _LOWEST).astype(matrix.dtype)
    blocks /= np.where(scales == 0, 1, scales)[:, None]
    values = np.clip(np.rint(blocks, out=blocks), _LOWEST, _HIGHEST, out=blocks).astype(np.int8)
    return values.reshape(-1, columns)[:depth], scales
