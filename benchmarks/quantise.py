"""Quantises a float model with ONNX Runtime's own tools, in the forms that people publish.

Usage: python benchmarks/quantise.py MODEL FORM OUT

The 4-bit forms need the onnx-ir package.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType
from onnxruntime.quantization.onnx_model import ONNXModel

_CALIBRATION_BATCH = 2
_FLOAT8_OPSET = 19


class _Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
    """One batch of calibration data: normal floats, tokens that every vocabulary has, and masks of ones."""

    def __init__(self, model: onnx.ModelProto) -> None:
        random, batch = np.random.default_rng(0), {}
        for port in model.graph.input:
            shape = [dim.dim_value or _CALIBRATION_BATCH for dim in port.type.tensor_type.shape.dim]
            if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                batch[port.name] = random.standard_normal(shape, np.float32)
            else:
                batch[port.name] = np.ones(shape, np.int64) if "mask" in port.name else random.integers(0, 1000, shape)
        self._batches = iter([batch])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._batches, None)


def _static(model: Path, out: Path, opset: int | None = None, **settings: Any) -> None:
    """Quantises a loaded model. Given a path, the tool would use a scratch file that parallel runs share."""
    proto = onnx.load(model)
    if opset:
        proto = onnx.version_converter.convert_version(proto, opset)
    quantization.quantize_static(proto, out, _Examples(proto), **settings)


def _dynamic(model: Path, out: Path) -> None:
    quantization.quantize_dynamic(onnx.load(model), out)


def _for_tensorrt(model: Path, out: Path, **settings: Any) -> None:
    """Quantises symmetrically, and only the operands of matmuls and convolutions, as TensorRT expects."""
    operators = ["Conv", "MatMul", "Gemm"]
    extra = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": operators}
    _static(model, out, op_types_to_quantize=operators, extra_options=extra, **settings)


def _float8(model: Path, out: Path) -> None:
    kind, method = QuantType.QFLOAT8E4M3FN, CalibrationMethod.Distribution
    with mock.patch.object(ONNXModel, "_check_init", _refuse_float8_nan):
        _for_tensorrt(model, out, opset=_FLOAT8_OPSET, activation_type=kind, weight_type=kind, calibrate_method=method)


def _refuse_float8_nan(_: ONNXModel, tensor: onnx.TensorProto, *stage: str) -> onnx.TensorProto:
    """Replaces the tool's own check, whose Python loop over every byte takes most of its time."""
    if tensor.data_type == tensor.FLOAT8E4M3FN and (np.frombuffer(tensor.raw_data, np.uint8) & 127 == 127).any():
        raise ValueError(f"The weights '{tensor.name}' hold a NaN.")
    return tensor


def _four_bits(model: Path, out: Path, block_size: int, is_symmetric: bool) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    proto = onnx.load(model, load_external_data=False)
    quantiser = MatMulNBitsQuantizer(proto, block_size=block_size, is_symmetric=is_symmetric)
    # The tool skips Gemm, which a decoder's head is exported as. Published decoders have that in 4 bits too.
    for node in proto.graph.node:
        weights = quantiser.model.get_initializer(node.input[1]) if node.op_type == "Gemm" else None
        if weights and uses_external_data(weights):
            load_external_data_for_tensor(weights, str(model.parent))
    quantiser.model.replace_gemm_with_matmul()
    with contextlib.chdir(model.parent):  # the tool loads the other weights from the working directory
        quantiser.process()
    onnx.load_external_data_for_model(proto, str(model.parent))
    quantiser.model.save_model_to_file(str(out), use_external_data_format=True)


FORMS: dict[str, Callable[[Path, Path], None]] = {
    "int8": _static,
    "int8-symmetric": partial(_for_tensorrt, per_channel=True),
    "uint8": partial(_static, activation_type=QuantType.QUInt8, per_channel=True),
    "int8-operators": partial(_static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    "int8-dynamic": _dynamic,
    "fp8": _float8,
    "4bit-32": partial(_four_bits, block_size=32, is_symmetric=True),
    "4bit-128-zeros": partial(_four_bits, block_size=128, is_symmetric=False),
}


def quantise(model: Path, form: str, out: Path) -> Path:
    logging.disable(logging.WARNING)  # the tools report on every node
    FORMS[form](model, out)
    return out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("form", choices=FORMS)
    parser.add_argument("out", type=Path)
    print(quantise(**vars(parser.parse_args())))
