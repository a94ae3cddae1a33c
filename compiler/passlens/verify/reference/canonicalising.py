"""Rewrites operators that ONNX leaves open, or that its references get wrong, in terms of simpler ones.

Each rule writes out the interpretation that Passlens follows, and returns a remark on why there is more than one.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np
import onnx
from onnx import TensorProto, helper

from passlens.frontend.describe import attributes_of, node_label, operator_name
from passlens.verify.reference.model_copy import FLOAT_TYPES, ModelCopy, set_attributes

# A rule keeps the node, perhaps changed, or adds others in its place. It returns None if it does not apply.
_Rule = Callable[[ModelCopy, onnx.NodeProto], str | None]
_OPEN_ON_NAN = "the specification leaves open what operators such as {} make of a NaN"
_ROUNDINGS: dict[bytes, Callable[[Fraction], int]] = {
    b"floor": math.floor,
    b"ceil": math.ceil,
    b"round_prefer_floor": lambda x: math.ceil(x - Fraction(1, 2)),
    b"round_prefer_ceil": lambda x: math.floor(x + Fraction(1, 2)),
}
_DEPARTS = "the reference departs from the specification on the SAME padding of {}"


def canonicalise(model: ModelCopy) -> list[str]:
    """Edits the model, and returns a remark for each kind of rewrite that it has made."""
    remarks, on_nan = _apply(model, _RULES), _apply(model, _NAN_RULES)
    return remarks or on_nan  # nearly every model has some maximum, and few have a NaN


def _apply(model: ModelCopy, rules: Mapping[str, _Rule]) -> list[str]:
    remarks: dict[str, str] = {}

    def change(node: onnx.NodeProto) -> None:
        rule, label = rules.get(operator_name(node)), f"'{node_label(node)}'"
        if (remark := rule(model, node) if rule else None) is None:
            model.keep(node)
        else:
            remarks.setdefault(remark, remark.format(label))

    if any(node.op_type in rules for node in model.graph.node):
        model.edit(change)
    return [remark for remark in remarks.values() if remark]


def _sorted_top_k(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    if attributes_of(node).get("sorted", 1):
        return None
    set_attributes(node, sorted=1)
    model.keep(node)
    return "the specification leaves open the order in which {} gives its elements"


def _ordered_scatter(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    model.needs_one_thread = True
    model.keep(node)
    return "the specification leaves open in which order {} applies updates to one element"


def _resize(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    is_nearest = attributes_of(node).get("mode", b"nearest") == b"nearest"
    return _exact_nearest(model, node) if is_nearest else _rounded_resize(model, node)


def _exact_nearest(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Replaces a nearest-neighbour Resize to given sizes by Gathers.

    Its source positions are exact fractions, which float32 can round across a boundary.
    """
    given, x = attributes_of(node), node.input[0]
    before, after = model.shape(x), model.shape(node.output[0])
    rule = given.get("coordinate_transformation_mode", b"half_pixel")
    by_sizes = len(node.input) > 3 and model.shape(node.input[3]) not in (None, (0,))
    stretches = given.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    if not (by_sizes and stretches and before and after) or rule not in (
        b"asymmetric",
        b"half_pixel",
        b"pytorch_half_pixel",
    ):
        return None
    if all(new % old == 0 for old, new in zip(before, after, strict=True)):
        return None
    rounded = _ROUNDINGS[given.get("nearest_mode", b"round_prefer_floor")]
    for axis, (old, new) in enumerate(zip(before, after, strict=True)):
        is_centred = rule == b"half_pixel" or (rule == b"pytorch_half_pixel" and new > 1)
        shift = Fraction(1, 2) if is_centred else 0
        picked = [rounded((at + shift) * Fraction(old, new) - shift) for at in range(new)]
        x = model.add("Gather", x, model.constant(np.clip(picked, 0, old - 1)), axis=axis)
    model.add("Identity", x, output=node.output[0])
    return "the reference rounds the positions of {} to float32 before it picks the nearest"


def _rounded_resize(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Resizes integers in float32, and rounds the result to the nearest integer."""
    code, result = model.types.get(node.input[0]), node.output[0]
    if code is None or code in FLOAT_TYPES:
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
    """Flattens the operand to a matrix, as these operators do before opset 13. onnx.reference omits that."""
    if model.opset >= 13:
        return None
    matrix = model.add("Flatten", node.input[0], axis=attributes_of(node).get("axis", 1))
    result = model.add(node.op_type, matrix, axis=1)
    model.add("Reshape", result, model.add("Shape", node.input[0]), output=node.output[0])
    return ""


def _nan_wins(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Makes ArgMax, ArgMin and Hardmax choose a NaN in any row that has one."""
    x, code, given = node.input[0], model.types.get(node.input[0]), attributes_of(node)
    if code not in FLOAT_TYPES or model.opset < 9:
        return None
    exact = TensorProto.DOUBLE if code == TensorProto.DOUBLE else TensorProto.FLOAT
    x = model.add("Cast", x, to=exact)
    nans = model.add("Cast", model.add("IsNaN", x), to=exact)
    axes = [given.get("axis", -1 if node.op_type == "Hardmax" else 0)]
    as_input, as_attribute = ([model.constant(axes)], None) if model.opset >= 18 else ([], axes)
    has_nan = model.add("Cast", model.add("ReduceMax", nans, *as_input, axes=as_attribute), to=TensorProto.BOOL)
    chosen_from = model.add("Where", has_nan, model.add("Neg", nans) if node.op_type == "ArgMin" else nans, x)
    node.input[0] = model.add("Cast", chosen_from, to=code)
    model.keep(node)
    return _OPEN_ON_NAN


def _nan_spreads(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Makes a maximum or a minimum return NaN if any of its values is NaN."""
    code, result = model.types.get(node.input[0]), node.output[0]
    if code not in FLOAT_TYPES or model.opset < 9:
        return None
    search = copy.deepcopy(node)
    search.op_type = node.op_type.replace("Min", "Max")
    is_nan = model.add("IsNaN", model.add("Cast", node.input[0], to=TensorProto.FLOAT))
    search.input[0], search.output[:] = model.add("Cast", is_nan, to=TensorProto.FLOAT), [model.new_name()]
    node.output[0] = model.new_name()
    model.keep(node)
    model.keep(search)
    has_nan = model.add("Less", model.constant(0, TensorProto.FLOAT), search.output[0])
    model.add("Where", has_nan, model.constant(math.nan, code), node.output[0], output=result)
    return _OPEN_ON_NAN


def _explicit_pads(model: ModelCopy, node: onnx.NodeProto) -> str | None:
    """Replaces SAME padding by explicit pads, if the kernel is dilated or smaller than the stride."""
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
    """Pads a SAME ConvTranspose's result to its input's size times the stride, if the kernel falls short of that."""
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
    """Splits each axis's padding into the part before and the part after."""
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
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _flattened),
    "ScatterND": _ordered_scatter,
    **dict.fromkeys(["AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv"], _explicit_pads),
}
_NAN_RULES: dict[str, _Rule] = {
    **dict.fromkeys(["ArgMax", "ArgMin", "Hardmax"], _nan_wins),
    **dict.fromkeys(["GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin"], _nan_spreads),
}
