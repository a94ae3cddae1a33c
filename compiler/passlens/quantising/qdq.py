"""Has ONNX Runtime's quantiser make the int8 or fp8 Q/DQ nodes of one tensor at a time.

Given the whole model, it would put every reader of a tensor behind the Q/DQ, such as a transformer's residual stream.
It would also have to run again for each set of layers that a search tries.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType, TensorsData
from onnxruntime.quantization.quant_utils import add_infer_metadata

from passlens.ir import codes
from passlens.ir.types import Array, DType
from passlens.quantising.float_graph import FloatGraph
from passlens.quantising.options import Form

_OPSET = 21  # of the quantiser's scratch model; its nodes are the same from opset 13 on
# The operators that ONNX Runtime's optimiser may remove, or move a Q across.
_TRANSPARENT = {"Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Slice", "MaxPool"}
_TRANSPARENT |= {"Identity", "Dropout", "Cast"}


def quantised_activation(graph: FloatGraph, tensor: str, span: Array, form: Form) -> str:
    """Adds a Q and a DQ for a tensor whose lowest and highest values are `span`. Returns the DQ's result.

    int8 has a zero point, so that a tensor that is never negative gets all 256 values.
    """
    name = graph.new_name(f"{tensor}_{form}")
    model = _scratch_model([helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(span.dtype), None)], [])
    ranges = TensorsData(CalibrationMethod.MinMax, {name: (span[0], span[1])})
    quantiser = _quantiser(model, name, span, ranges, form)
    quantiser.quantize_activation_tensor(name)
    quantised = quantiser.quantize_model().graph
    if form is Form.FP8 and _follows_a_clamp(graph, tensor):
        # ONNX Runtime's optimiser takes an fp8 Q for a uint8 one, and drops a Relu or a Clip before it. A Min with
        # the largest value that the Q can hold changes nothing, and keeps the two apart.
        node = helper.make_node("Min", [tensor, f"{name}_limit"], [tensor := f"{name}_limited"], f"{name}_Min")
        graph.add([node], [numpy_helper.from_array(np.abs(span).max(), node.input[1])])
    for node in quantised.node:
        node.input[:] = [tensor if each == name else each for each in node.input]
    return _added(graph, quantised)


def _follows_a_clamp(graph: FloatGraph, tensor: str) -> bool:
    while (node := graph.producers.get(tensor)) and node.op_type in _TRANSPARENT:
        tensor = node.input[0]
    return node is not None and node.op_type in ("Relu", "Clip")


def quantised_weights(graph: FloatGraph, tensor: str, weights: Array, output_axis: int, form: Form) -> str:
    """Adds quantised weights and their DQ, and returns its result. int8 has a scale for each output channel."""
    name = graph.new_name(f"{tensor}_{form}")
    # The quantiser copies each channel out twice, which is far faster if the channel is contiguous.
    by_channel = form is Form.INT8
    rows = np.ascontiguousarray(np.moveaxis(weights, output_axis, 0)) if by_channel else weights
    quantiser = _quantiser(_scratch_model([], [numpy_helper.from_array(rows, name)]), name, weights, None, form)
    if by_channel:
        quantiser.quantize_weight_tensor_per_channel(name, 0)
    else:
        quantiser.quantize_weight_tensor(name)
    quantised = quantiser.quantize_model().graph
    if by_channel and output_axis:
        _move_channels(quantised, output_axis)
    return _added(graph, quantised)


def _move_channels(quantised: onnx.GraphProto, axis: int) -> None:
    """Moves the channels of quantised weights from their first axis to this one."""
    (node,) = quantised.node
    tensor = next(each for each in quantised.initializer if each.name == node.input[0])
    tensor.CopyFrom(numpy_helper.from_array(np.moveaxis(numpy_helper.to_array(tensor), 0, axis), tensor.name))
    next(each for each in node.attribute if each.name == "axis").i = axis


def _scratch_model(inputs: list[onnx.ValueInfoProto], initializers: list[onnx.TensorProto]) -> onnx.ModelProto:
    graph = helper.make_graph([], "scratch", inputs, [], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
    add_infer_metadata(model)  # it has no shapes to infer
    return model


def _quantiser(model: onnx.ModelProto, name: str, values: Array, ranges: Any, form: Form) -> Any:
    kind, overrides = QuantType.QInt8, {}
    if form is Form.FP8:
        # The quantiser's own fp8 scale follows the standard deviation, and clips all beyond about 4.5 of them.
        scale = float(np.abs(values).max()) / codes.largest(DType.F8E4M3FN) or 1.0
        scale = max(scale, float(np.finfo(values.dtype).tiny))
        kind, zero = QuantType.QFLOAT8E4M3FN, np.zeros((), ml_dtypes.float8_e4m3fn)
        overrides = {name: [{"scale": np.array(scale, values.dtype), "zero_point": zero}]}
    return QDQQuantizer(model, False, False, kind, kind, ranges, [], [], [], {"TensorQuantOverrides": overrides})


def _added(graph: FloatGraph, quantised: onnx.GraphProto) -> str:
    graph.add(quantised.node, quantised.initializer)
    return next(str(node.output[0]) for node in quantised.node if node.op_type == "DequantizeLinear")
