"""Quantises a float model with ONNX Runtime's own tools, in the forms that people publish.

Usage: python benchmarks/quantise.py MODEL FORM OUT

The 4-bit forms need the onnx-ir package.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType

_CALIBRATION_BATCH = 2
_FLOAT8_OPSET = 19


class _Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
    """One batch: normal floats, tokens that every vocabulary has, and masks of ones."""

    def __init__(self, model: Path) -> None:
        random, batch = np.random.default_rng(0), {}
        for port in onnx.load(model, load_external_data=False).graph.input:
            shape = [dim.dim_value or _CALIBRATION_BATCH for dim in port.type.tensor_type.shape.dim]
            if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                batch[port.name] = random.standard_normal(shape, np.float32)
            else:
                batch[port.name] = np.ones(shape, np.int64) if "mask" in port.name else random.integers(0, 1000, shape)
        self._batches = iter([batch])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._batches, None)


def _static(model: Path, out: Path, **settings: Any) -> None:
    quantization.quantize_static(model, out, _Examples(model), **settings)


def _for_tensorrt(model: Path, out: Path, **settings: Any) -> None:
    """Symmetric, with a scale for each channel, and only what products read."""
    products = ["Conv", "MatMul", "Gemm"]
    extra = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": products}
    _static(model, out, op_types_to_quantize=products, extra_options=extra, **settings)


def _float8(model: Path, out: Path) -> None:
    onnx.save(onnx.version_converter.convert_version(onnx.load(model), _FLOAT8_OPSET), out)
    kind = QuantType.QFLOAT8E4M3FN
    _for_tensorrt(out, out, activation_type=kind, weight_type=kind, calibrate_method=CalibrationMethod.Distribution)


def _four_bits(model: Path, out: Path, block_size: int, is_symmetric: bool) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(model), block_size=block_size, is_symmetric=is_symmetric)
    quantiser.process()
    quantiser.model.save_model_to_file(str(out), use_external_data_format=True)


FORMS: dict[str, Callable[[Path, Path], None]] = {
    "int8": _static,
    "int8-symmetric": partial(_for_tensorrt, per_channel=True),
    "uint8": partial(_static, activation_type=QuantType.QUInt8, per_channel=True),
    "int8-operators": partial(_static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    "int8-dynamic": quantization.quantize_dynamic,
    "fp8": _float8,
    "4bit-32": partial(_four_bits, block_size=32, is_symmetric=True),
    "4bit-128-zeros": partial(_four_bits, block_size=128, is_symmetric=False),
}


def quantise(model: Path, form: str, out: Path) -> Path:
    logging.disable(logging.WARNING)  # the tools report on every node
    FORMS[form](model, out)
    return out


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[2] not in FORMS:
        raise SystemExit(f"{__doc__}FORM is one of {', '.join(FORMS)}.")
    print(quantise(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])))
