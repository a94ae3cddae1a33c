"""Translates ONNX's element types into the IR's."""

from __future__ import annotations

import math

import numpy as np
import onnx

from passlens.errors import ModelError, UnsupportedError
from passlens.ir.types import DType, Shape, ShapeError


def element_type(code: int, what: str) -> DType:
    """Returns the type for an ONNX type code. If it is unsupported, the error message starts with `what`."""
    try:
        return DType.of(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)))
    except (KeyError, ShapeError):
        name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else code
        raise UnsupportedError(
            f"{what} has the element type {name}. Passlens supports {', '.join(dtype.value for dtype in DType)}."
        ) from None


def dtype_and_shape(tensor: onnx.TensorProto) -> tuple[DType, Shape]:
    """Returns the element type and the shape that a stored tensor declares, after checking both."""
    if min(tensor.dims, default=0) < 0:
        raise ModelError(f"The tensor '{tensor.name}' has the shape {list(tensor.dims)}. Export the model again.")
    return element_type(tensor.data_type, f"The tensor '{tensor.name}'"), tuple(tensor.dims)


def stored_bytes(dtype: DType, shape: Shape) -> int:
    """Returns the size of a tensor's data in an ONNX file, which packs elements of fewer than 8 bits."""
    return -(-math.prod(shape) * dtype.bits // 8)
