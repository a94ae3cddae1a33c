"""Spells out, in plainer operators, what ONNX leaves open or what its references get wrong.

Each rule writes the reading that Passlens follows, and says why there is more than one.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper

from passlens.frontend.describe import node_label, operator_name
from passlens.measure.model_copy import FLOAT_TYPES, ModelCopy, attributes_of, set_attributes

# A rule changes the node in place and keeps it, or adds others. It gives None if it has done neither.
_Rule = Callable[[ModelCopy, onnx.NodeProto], str | None]
_DEPARTS = "the reference departs from the specification on the SAME padding of {}"


def restate(model: ModelCopy) -> list[str]:
    """Edits the model, and gives a remark for each kind of thing that it has spelled out."""
    remarks: dict[str, str] = {}

    def change(node: onnx.NodeProto) -> None:
        rule, label = _RULES.get(operator_name(node)), f"'{node_label(node)}'"
        if (remark := rule(model, node) if rule else None) is None:
            model.keep(node)
        else:
            remarks.setdefault(remark, remark.format(label))

    model.edit(change)
    return [remark for remark in remarks.values() if remark]


def _sorted_top_k(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    if attributes_of(node).get("sorted", 1):
        return None
    set_attributes(node, sorted=1)
    model.keep(node)
    return "the specification leaves open the order in which {} gives its elements"


def _rounded_resize(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    code, result = model.types.get(node.input[0]), node.output[0]
    if code is None or code in FLOAT_TYPES or attributes_of(node).get("mode", b"nearest") == b"nearest":
        return None
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(code))
    node.input[0], node.output[0] = model.add("Cast", node.input[0], to=TensorProto.FLOAT), model.new_name()
    model.keep(node)
    low, high, half = (model.constant(x, TensorProto.FLOAT) for x in (limits.min, limits.max, 0.5))
    rounded = (
        model.add("Round", node.output[0])
        if model.opset >= 11
        else model.add("Floor", model.add("Add", node.output[0], half))
    )
    model.add("Cast", model.add("Min", model.add("Max", rounded, low), high), output=result, to=code)
    return "the specification leaves open how {} rounds to integers"


def _squeeze_of_no_axes(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    as_input = len(node.input) > 1 and model.shape(node.input[1]) == (0,)
    if not as_input and attributes_of(node).get("axes") != []:
        return None
    model.add("Identity", node.input[0], output=node.output[0])
    return "the references disagree on whether the empty axes of {} mean none or all"


def _flattened(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Before opset 13 these work on a matrix, which onnx.reference forgets."""
    if model.opset >= 13:
        return None
    matrix = model.add("Flatten", node.input[0], axis=attributes_of(node).get("axis", 1))
    result = model.add(node.op_type, matrix, axis=1)
    model.add("Reshape", result, model.add("Shape", node.input[0]), output=node.output[0])
    return ""


def _nan_wins(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Where a row has a NaN, the choice falls among the NaNs."""
    x, code, given = node.input[0], model.types.get(node.input[0]), attributes_of(node)
    if code not in FLOAT_TYPES or model.opset < 9:
        return None
    wide = TensorProto.DOUBLE if code == TensorProto.DOUBLE else TensorProto.FLOAT
    x = model.add("Cast", x, to=wide)
    nans, axes = model.add("Cast", model.add("IsNaN", x), to=wide), [given.get("axis", 0)]
    as_input, as_attribute = ([model.constant(axes)], None) if model.opset >= 18 else ([], axes)
    has_nan = model.add("Cast", model.add("ReduceMax", nans, *as_input, axes=as_attribute), to=TensorProto.BOOL)
    node.input[0] = model.add("Where", has_nan, nans if node.op_type == "ArgMax" else model.add("Neg", nans), x)
    model.keep(node)
    return "the specification leaves open what {} makes of a NaN"


def _explicit_pads(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    given, shape = attributes_of(node), model.shape(node.input[0])
    filters = model.shape(node.input[3 if node.op_type == "QLinearConv" else 1]) if "Conv" in node.op_type else None
    taps = filters[2:] if filters else given.get("kernel_shape")
    if not given.get("auto_pad", b"").startswith(b"SAME") or shape is None or taps is None:
        return None
    strides, dilations = (given.get(name, [1] * len(taps)) for name in ("strides", "dilations"))
    totals = [
        (math.ceil(size / stride) - 1) * stride + (tap - 1) * dilation + 1 - size
        for size, tap, stride, dilation in zip(shape[2:], taps, strides, dilations, strict=True)
    ]
    if min(totals) >= 0 and max(dilations) == 1:
        return None
    before, after = _halves([max(total, 0) for total in totals], given["auto_pad"])
    set_attributes(node, auto_pad=None, ceil_mode=None, pads=[*before, *after])
    if node.op_type == "MaxPool" and len(node.output) == 1 and model.types.get(node.input[0]) in FLOAT_TYPES:
        # ONNX Runtime refuses pads that are as large as the kernel, however dilated that is.
        node.input[0] = _pad(model, node.input[0], model.types[node.input[0]], before, after, -math.inf)
        set_attributes(node, pads=None)
    model.keep(node)
    return _DEPARTS


def _explicit_size(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """A SAME ConvTranspose gives its input's size times the stride, even where the kernel does not reach as far."""
    given, shape, filters = attributes_of(node), model.shape(node.input[0]), model.shape(node.input[1])
    if not given.get("auto_pad", b"").startswith(b"SAME") or "output_shape" in given or not (shape and filters):
        return None
    rank, code, result, bias = len(shape) - 2, model.types[node.input[0]], node.output[0], node.input[2:]
    strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    axes = zip(filters[2:], strides, dilations, given.get("output_padding", [0] * rank), strict=True)
    excess = [(tap - 1) * dilation + 1 + extra - stride for tap, stride, dilation, extra in axes]
    if min(excess) >= 0:
        return None
    before, after = _halves([max(total, 0) for total in excess], given["auto_pad"])
    set_attributes(node, auto_pad=None, pads=[*before, *after])
    del node.input[2:]
    node.output[0] = model.new_name()
    model.keep(node)
    image = _pad(model, node.output[0], code, [0] * rank, [max(-total, 0) for total in excess], 0.0)
    addend = model.add("Reshape", *bias, model.constant([-1] + [1] * rank)) if any(bias) else model.constant(0, code)
    model.add("Add", image, addend, output=result)
    return _DEPARTS


def _halves(totals: list[int], rule: bytes) -> tuple[list[int], list[int]]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if rule == b"SAME_UPPER" else (more, less)


def _pad(model: ModelCopy, image: str, code: int, before: list[int], after: list[int], fill: float) -> str:
    pads = [0, 0, *before, 0, 0, *after]
    if model.opset < 11:
        return model.add("Pad", image, pads=pads, value=fill)
    return model.add("Pad", image, model.constant(pads), model.constant(fill, code))


_RULES: dict[str, _Rule] = {
    "TopK": _sorted_top_k,
    "Squeeze": _squeeze_of_no_axes,
    "ConvTranspose": _explicit_size,
    **dict.fromkeys(["Resize", "Upsample"], _rounded_resize),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _flattened),
    **dict.fromkeys(["ArgMax", "ArgMin"], _nan_wins),
    **dict.fromkeys(["AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv"], _explicit_pads),
}
