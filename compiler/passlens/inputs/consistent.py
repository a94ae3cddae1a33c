"""Generates masks, positions and lengths that are consistent with the shapes of a model's other inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from passlens.errors import UnsupportedError
from passlens.frontend.describe import operator_name, tensor_info
from passlens.frontend.importer import import_values
from passlens.frontend.model_file import ModelFile
from passlens.frontend.parts import until
from passlens.frontend.statics import StaticValues
from passlens.ir.types import Array, Shape
from passlens.profile.record import TensorInfo

_TOKENS = ("decoder_input_ids", "input_ids", "inputs_embeds", "query")
_LENGTHS = re.compile(r"(^|_)(lengths?|lens?)$")

_Values = dict[str, Array | int]


def consistent_inputs(model: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> dict[str, Array]:
    """Returns values for the inputs whose names show them to be lengths, or a decoder's mask and positions."""
    inputs = {value.name: tensor_info(value) for value in model.inputs if value.name in shapes}
    values = _lengths(list(inputs.values()), shapes) | _decoder_inputs(model, shapes, given)
    return {
        name: np.broadcast_to(value, shapes[name]).astype(inputs[name].dtype, order="C")
        for name, value in values.items()
        if name in inputs and np.shape(value) in ((), shapes[name][-1:])
    }


def _lengths(inputs: Sequence[TensorInfo], shapes: Mapping[str, Shape]) -> _Values:
    """Fills each per-row integer input that is named like a length with the full length of the first data input."""
    data = next((value for value in inputs if len(shapes[value.name]) > 1), None)
    if data is None:
        return {}
    shape, found = shapes[data.name], _Values()
    for value in inputs:
        rows = shapes[value.name]
        if "int" in value.dtype and _LENGTHS.search(value.name) and len(rows) == 1 and rows[0] in shape:
            others = [axis for axis in range(len(shape)) if axis != shape.index(rows[0])]
            symbolic = [axis for axis in others if data.dims and not isinstance(data.dims[axis], int)]
            found[value.name] = shape[(symbolic or others)[0]]
    return found


def _decoder_inputs(model: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> _Values:
    """Returns a decoder's inputs for a KV cache that is as full as it can be, with the new tokens right after it."""
    grouped = [node for node in model.proto.graph.node if operator_name(node) == "com.microsoft.GroupQueryAttention"]
    caches = [name for name in shapes if "past" in name and "encoder" not in name and "cross" not in name]
    cache = _first_shape([*caches, *(name for node in grouped for name in node.input[3:4])], shapes, least_rank=3)
    tokens = _first_shape([*_TOKENS, *(node.input[0] for node in grouped), *shapes], shapes, least_rank=2)
    if tokens is None or not (cache or grouped):
        return {}
    past, new, found = cache[-2] if cache else 0, tokens[1], _Values()
    mask = "decoder_attention_mask" if "decoder_attention_mask" in shapes else "attention_mask"
    if len(shapes.get(mask, ())) == 2:
        found[mask] = 1
        if new <= shapes[mask][1] < past + new:  # the cache is a buffer with room to spare
            past = shapes[mask][1] - new
    for node in grouped[:1]:
        past = max(_total_length(model, node, shapes, given, past + new) - new, 0)
    for node in grouped:
        found |= dict(zip(node.input[5:7], (past + new - 1, past + new), strict=False))
    found["position_ids"] = found["cache_position"] = np.arange(past, past + new)
    return found | {"past_sequence_length": past, "use_cache_branch": past > 0}


def _total_length(
    model: ModelFile, node: onnx.NodeProto, shapes: Mapping[str, Shape], given: Mapping[str, Array], most: int
) -> int:
    """Returns how many tokens a GroupQueryAttention attends to. With a shared KV buffer, it is below `most`."""
    lengths, total, table = (*node.input[5:8], "")[:3]
    if total in given:
        return int(np.max(given[total]))
    if total not in shapes:
        fixed = _fixed_value(model, total, shapes) if lengths in shapes else None
        return most if fixed is None else int(fixed.max())
    if lengths in given:
        return int(np.max(given[lengths])) + 1
    rows = [x.dims[0] for x in model.proto.graph.initializer if x.name == table] + list(shapes.get(table, ())[:1])
    present = (tensor_info(x).dims for x in model.proto.graph.output if x.name in node.output[1:2])
    room = [dims[-2] for dims in present if dims and isinstance(dims[-2], int)]
    return min([most, *rows, *room])


def _fixed_value(model: ModelFile, name: str, shapes: Mapping[str, Shape]) -> Array | None:
    """Returns a tensor's value if it follows from constants and shapes alone, or else None."""
    if stored := [(tensor, raw) for tensor, raw in model.stored_initializers() if tensor.name == name]:
        return model.array(*stored[0])
    try:
        return StaticValues().get(import_values(until(model, name), shapes)[1][name])
    except UnsupportedError:
        return None


def _first_shape(names: Sequence[str], shapes: Mapping[str, Shape], least_rank: int) -> Shape | None:
    return next((shapes[name] for name in names if len(shapes.get(name, ())) >= least_rank), None)
