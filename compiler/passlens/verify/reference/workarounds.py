"""Rewrites the operators that ONNX Runtime's CPU provider would refuse, or compute less exactly than specified."""

from __future__ import annotations

import numpy as np
import onnx

from passlens.frontend.describe import attributes_of, operator_name
from passlens.frontend.running_statistics import copy_running_statistics
from passlens.frontend.seeds import seed

# The input positions of the activations' zero point, the weights and their zero point.
_INTEGER_MATMULS = {
    "MatMulInteger": (2, 1, 3),
    "ConvInteger": (2, 1, 3),
    "QLinearMatMul": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "com.microsoft.DynamicQuantizeMatMul": (None, 1, 3),
    "com.microsoft.MatMulIntegerToFloat": (4, 1, 5),
    "com.microsoft.QAttention": (6, 1, 7),
    "com.microsoft.QGemm": (2, 3, 5),
    "com.microsoft.QLinearConv": (2, 3, 5),
}
_GROUP_NORM = """
<domain: "passlens", opset_import: ["": {opset}]>
{name} (x, gamma, beta) => (y) {{
    image = Transpose <perm = {inwards}> (x)
    grouping = Constant <value_ints = [0, {groups}, -1]> ()
    count = Constant <value_ints = [{groups}]> ()
    ones = ConstantOfShape <value = float[1] {{1}}> (count)
    scale = CastLike (ones, x)
    shift = Sub (scale, scale)
    grouped = Reshape (image, grouping)
    normal = InstanceNormalization <epsilon = {epsilon:e}> (grouped, scale, shift)
    shape = Shape (image)
    ungrouped = Reshape (normal, shape)
    pixels = Transpose <perm = [0, 2, 3, 1]> (ungrouped)
    factors = CastLike (gamma, x)
    terms = CastLike (beta, x)
    scaled = Mul (pixels, factors)
    affine = Add (scaled, terms)
    gate = Sigmoid (affine)
    gated = Mul (affine, gate)
    y = Transpose <perm = {outwards}> ({result})
}}"""


def adjust(model: onnx.ModelProto, opset: int) -> None:
    """Applies all workarounds in place. The model's integer weights must be stored inside it."""
    seed(model)  # random operators get the same seeds as in a program's host segments
    copy_running_statistics(model)
    signed = {x.name: x for x in model.graph.initializer if x.data_type == x.INT8}
    for number, node in enumerate(model.graph.node):
        for attribute in _accuracy_levels(node):
            node.attribute.remove(attribute)
        if operator_name(node) in _INTEGER_MATMULS:
            _use_unsigned_weights(model.graph, node, number, signed)
        elif operator_name(node) == "com.microsoft.GroupNorm":
            _spell_group_norm(model, node, opset)


def _accuracy_levels(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    """Returns the `accuracy_level` attributes, which let MatMulNBits and QMoE round activations to 8 bits."""
    return [x for x in node.attribute if x.name == "accuracy_level" and node.op_type in ("MatMulNBits", "QMoE")]


def _use_unsigned_weights(
    graph: onnx.GraphProto, node: onnx.NodeProto, number: int, signed: dict[str, onnx.TensorProto]
) -> None:
    """Gives the node its int8 weights as uint8, 128 higher.

    On x86 without VNNI, ONNX Runtime adds pairs of uint8-by-int8 products in 16 bits, which saturate.
    """
    first_zero, weights, zero = _INTEGER_MATMULS[operator_name(node)]
    node.input.extend([""] * (zero + 1 - len(node.input)))
    if first_zero is not None and node.input[first_zero] in signed:
        return
    if node.input[weights] not in signed or (node.input[zero] and node.input[zero] not in signed):
        return
    for position in (weights, zero):
        name = node.input[position]
        values = onnx.numpy_helper.to_array(signed[name]) if name else np.zeros((), np.int8)
        node.input[position] = f"{name} as uint8 {number} {position}"
        shifted = np.asarray(values.view(np.uint8) ^ 0x80)
        graph.initializer.append(onnx.numpy_helper.from_array(shifted, node.input[position]))


def _spell_group_norm(model: onnx.ModelProto, node: onnx.NodeProto, opset: int) -> None:
    """Replaces GroupNorm, which ONNX Runtime has only for GPUs, by a function of standard operators."""
    given = attributes_of(node)
    channels_last = given.get("channels_last", 1)
    node.domain, node.op_type = "passlens", f"GroupNorm{len(model.functions)}"
    node.ClearField("attribute")
    text = _GROUP_NORM.format(
        opset=opset,
        name=node.op_type,
        groups=given["groups"],
        epsilon=given.get("epsilon", 1e-5),
        inwards=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3],
        outwards=[0, 1, 2, 3] if channels_last else [0, 3, 1, 2],
        result="gated" if given["activation"] else "affine",
    )
    model.functions.append(onnx.parser.parse_function(text))
    if not any(entry.domain == node.domain for entry in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid(node.domain, 1))
