"""Recognises the indices with which PyTorch exports an assignment to a slice that is the whole tensor.

Older transformers build their causal mask so. Where its size varies, the indices are no constant, and a scatter would
have to sort as many of them as the mask's capacity has elements.
"""

from __future__ import annotations

import numpy as np

from passlens.frontend.statics import StaticValues
from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.lengths import Iota
from passlens.ir.ops import Fn
from passlens.ir.types import Shape

_NEUTRAL = {Fn.ADD: 0, Fn.MUL: 1}


def name_every_element(indices: Node, shape: Shape, values: StaticValues) -> bool:
    """Returns whether ScatterND's indices are, at every size, each element's own position in a tensor of this shape."""
    if indices.shape != (*shape, len(shape)) or indices.op != views.Concat(len(shape)):
        return False
    parts = indices.inputs
    return len(parts) == len(shape) and all(_counts(part, axis, values) for axis, part in enumerate(parts))


def _counts(node: Node, axis: int, values: StaticValues) -> bool:
    """Returns whether each element is its own index along an axis."""
    if node.shape[axis] == 1:
        return _uniform(node, values) == 0
    if (known := values.get(node)) is not None:
        return bool((np.moveaxis(known, axis, -1) == np.arange(node.shape[axis])).all())
    match node.op:
        case Iota():
            return True
        case views.Broadcast() if node.inputs[0].shape[axis] == node.shape[axis]:
            return _counts(node.inputs[0], axis, values)
        case views.Slice(start=0, step=1):
            return _counts(node.inputs[0], axis, values)
        case views.Reshape():
            new, old = ({at: size for at, size in enumerate(x.shape) if size != 1} for x in (node, node.inputs[0]))
            only_unit_axes = list(new.values()) == list(old.values())
            return only_unit_axes and _counts(node.inputs[0], list(old)[list(new).index(axis)], values)
        case ops.Pointwise(fn) if fn in _NEUTRAL:
            return _uniform(node.inputs[1], values) == _NEUTRAL[fn] and _counts(node.inputs[0], axis, values)
    return False


def _uniform(node: Node, values: StaticValues) -> float | None:
    while isinstance(node.op, views.View):
        (node,) = node.inputs
    known = values.get(node)
    return None if known is None else build.uniform_value(build.constant(known))
