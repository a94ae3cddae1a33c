"""Makes ONNX Runtime compute each operator in a higher precision than the model's, where it has a kernel for that.

This shows how far the reference's own rounding moves it. It also runs the types that ONNX Runtime has no kernels for.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import TensorProto

from passlens.frontend.describe import attributes_of
from passlens.frontend.functions import with_nested
from passlens.frontend.model_file import STANDARD_DOMAINS
from passlens.verify.reference.model_copy import FLOAT_TYPES, ModelCopy

# An attribute gives the type of these operators' results.
_CONVERTING = ("Cast", "LayerNormalization")
_NORMS_OF_IMAGES = ("InstanceNormalization", "GroupNormalization")
_CAST_LIKE_OPSET = 15
_LEFT_ALONE = ("BitCast", "If", "Loop", "Scan")


def upcast(model: ModelCopy, to_double: bool) -> None:
    """Edits the model to compute half types in float32 or, with `to_double`, all floats in float64.

    The next operator reads a result in the higher precision. The graph's outputs keep their names and types.
    """
    if to_double:
        model.inline_functions()
        if any(node.op_type in _NORMS_OF_IMAGES for node in with_nested(model.graph.node)):
            model.edit_with_subgraphs(functools.partial(_spell_out_norm, model))
    upcast_names: dict[str, str] = {}
    types: dict[str, int] = {}  # of the upcast tensors

    def change(node: onnx.NodeProto) -> None:
        if to_double and node.op_type == "GlobalAveragePool" and (shape := model.shape(node.input[0])):
            node = _mean(model, node.input[0], range(2, len(shape)), node.output[0])
        inputs, outputs, target = _plan(model, node, to_double)
        for at in inputs:
            name = upcast_names.get(node.input[at], node.input[at])
            is_ready = (types.get(name) or model.types[name]) == target
            node.input[at] = name if is_ready else model.add("Cast", name, to=target)
        changed = {at: node.output[at] for at in outputs if model.types[node.output[at]] != target}
        for at, name in changed.items():
            node.output[at] = upcast_names[name] = model.new_name()
            types[node.output[at]] = target
        model.keep(node)
        for name in changed.values():
            model.add("Cast", upcast_names[name], output=name, to=model.types[name])

    model.edit(change)
    # ONNX Runtime would run a cast that nothing reads last of all, and keep its operand in memory until then.
    model.remove_unread(upcast_names.keys())


def _mean(model: ModelCopy, x: str, axes: Sequence[int], result: str) -> onnx.NodeProto:
    """Returns a ReduceMean, which has a float64 kernel, unlike GlobalAveragePool."""
    if model.opset >= 18:
        return onnx.helper.make_node("ReduceMean", [x, model.constant(axes)], [result])
    return onnx.helper.make_node("ReduceMean", [x], [result], axes=list(axes))


def _spell_out_norm(model: ModelCopy, node: onnx.NodeProto) -> None:
    """Replaces an instance or group norm by float64 operators, and keeps any other node.

    ONNX Runtime sums their statistics in float32, which is off by over 1e-4 for a million terms.
    """
    is_norm = node.op_type in _NORMS_OF_IMAGES and node.domain in STANDARD_DOMAINS
    element_type = next(filter(None, map(model.types.get, (*node.output, *node.input))), None)  # all have one type
    if not (is_norm and (element_type or model.opset >= _CAST_LIKE_OPSET)):
        model.keep(node)
        return
    attributes = attributes_of(node)

    def reshaped(name: str, *sizes: int) -> str:
        return model.add("Reshape", name, model.constant(sizes))

    def mean(name: str) -> str:
        model.keep(_mean(model, name, [2], result := model.new_name()))
        return result

    image, scale, bias = (model.add("Cast", name, to=TensorProto.DOUBLE) for name in node.input)
    x = reshaped(image, 0, attributes.get("num_groups", 0), -1)
    centred = model.add("Sub", x, mean(x))
    epsilon = model.constant(attributes.get("epsilon", 1e-5), TensorProto.DOUBLE)
    deviation = model.add("Sqrt", model.add("Add", mean(model.add("Mul", centred, centred)), epsilon))
    # There is a scale for each channel, or before opset 21 for each group.
    by_scale = model.add("Concat", model.constant([0]), model.add("Shape", scale), model.constant([-1]), axis=0)
    standard = model.add("Reshape", model.add("Div", centred, deviation), by_scale)
    result = model.add("Add", model.add("Mul", standard, reshaped(scale, -1, 1)), reshaped(bias, -1, 1))
    result = model.add("Reshape", result, model.add("Shape", image))
    if element_type:
        model.add("Cast", result, output=node.output[0], to=element_type)
    else:
        model.add("CastLike", result, node.input[0], output=node.output[0])


def _plan(model: ModelCopy, node: onnx.NodeProto, to_double: bool) -> tuple[list[int], list[int], int]:
    """Returns the positions of the inputs and outputs to upcast, and the type to compute in."""
    unchanged: tuple[list[int], list[int], int] = [], [], TensorProto.UNDEFINED
    if node.domain not in STANDARD_DOMAINS or node.op_type in _LEFT_ALONE:
        return unchanged
    if not onnx.defs.has(node.op_type, model.opset) or not all(x in model.types for x in node.output if x):
        return unchanged
    schema = onnx.defs.get_schema(node.op_type, model.opset)
    inputs, outputs = _floats(model, node.input, schema.inputs), _floats(model, node.output, schema.outputs)
    variable = next(iter(inputs.values()), None)
    allowed = next((x.allowed_type_strs for x in schema.type_constraints if x.type_param_str == variable), [])
    if "tensor(float)" not in allowed or (set(outputs.values()) - {variable} and node.op_type not in _CONVERTING):
        return unchanged
    wants_double = to_double or model.types[node.input[next(iter(inputs))]] == TensorProto.DOUBLE
    double = wants_double and "tensor(double)" in allowed and _has_double_kernel(node.op_type, schema.since_version)
    return (
        [at for at, name in inputs.items() if name == variable],
        [at for at, name in outputs.items() if name == variable],
        TensorProto.DOUBLE if double else TensorProto.FLOAT,
    )


def _floats(model: ModelCopy, names: Sequence[str], formals: Sequence[Any]) -> dict[int, str]:
    """Returns the schema's type variable for each position that holds floats. The last parameter may be variadic."""
    positions = [at for at, name in enumerate(names) if model.types.get(name) in FLOAT_TYPES]
    return {at: formals[min(at, len(formals) - 1)].type_str for at in positions}


@functools.cache
def _has_double_kernel(op_type: str, version: int) -> bool:
    return any(
        "tensor(double)" in types
        for kernel in _cpu_kernels()
        if kernel.op_name == op_type and kernel.version_range[0] <= version <= kernel.version_range[1]
        for types in kernel.type_constraints.values()
    )


@functools.cache
def _cpu_kernels() -> list[Any]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    return [
        kernel for kernel in get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider" and not kernel.domain
    ]
