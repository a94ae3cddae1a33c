"""Moves cheap pointwise work into the 1x1 convolution that reads it, which applies it to each tile that it loads.

    conv1x1(fused(relu(x * scale + shift)))  ->  fused.matmul(x, scale, shift)

This saves a launch, and writing and reading the image once. It serves a batch norm that cannot be folded into the
convolution before it, as in a DenseNet or a pre-activation ResNet. The work is repeated for each tile of filters, and
a larger filter would repeat it for each tap. The pass runs late, because it needs the image's layout and type.
"""

from __future__ import annotations

import math

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import VECTOR_ELEMENTS, Anchor, Fn
from passlens.passes.analysis.fused_ops import computed_by, fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.conv.matching import is_pointwise_conv
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.rebuild import Rebuilder

_CHEAP = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.RELU, Fn.MIN, Fn.MAX})
_MAX_OPERATIONS = 4
_MAX_FILTERS = 128  # one tile
_LEAST_PIXELS = 2048  # with fewer, the convolution waits on each step, and longer steps cost as much as a launch


def fuse_prologues(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    found = {kernel: conv for kernel, fused in fused_nodes(graph) if (conv := _with_prologue(graph, kernel, fused))}
    if not found:
        return graph
    context.rewrites["fuse_prologue"] = len(found)
    new = Rebuilder(graph)
    for kernel in new.walk(found):
        conv, edited = found[kernel], EditedKernel(kernel, new.operands(kernel))
        image = new.replaced[operands_of(kernel)[conv.inputs[0]]]
        (producer,) = image.inputs
        for parameter, operand in operands_of(producer).items():
            edited.replace(parameter, edited.parameter(operand, parameter.dtype))
        edited.set_operand(conv, 0, computed_by(image))
        fused = edited.node()
        fused.origin = joined_origin([producer, kernel])
        new.replace(kernel, fused)
    return new.graph().without_dead_nodes()


def _with_prologue(graph: Graph, kernel: Node, fused: ops.Fused) -> Node | None:
    """Returns the kernel's convolution, if it should compute its own image."""
    conv = next(filter(is_pointwise_conv, fused.body.nodes), None)
    if conv is None or not isinstance(op := conv.op, ops.Conv) or not op.operands.dtype.is_half:
        return None
    x, w = conv.inputs
    pays = w.shape[0] <= _MAX_FILTERS and conv.type.size // w.shape[0] >= _LEAST_PIXELS
    if not pays or fused.body.users[x] != [conv]:
        return None
    image = operands_of(kernel).get(x)
    if image is None or not isinstance(image.op, ops.Get) or graph.sole_user(image) is not kernel:
        return None
    return conv if image.dtype is op.operands.dtype and _is_cheap(graph, image) else None


def _is_cheap(graph: Graph, image: Node) -> bool:
    """Returns whether the image is a few operations on one image of its own type, and on numbers for each channel."""
    (producer,) = image.inputs
    assert isinstance(producer.op, ops.Fused)
    if producer.op.anchor is not Anchor.NONE or graph.users[producer] != [image]:
        return False
    work = [x for x in producer.op.body.nodes if x.inputs and not isinstance(x.op, views.Broadcast)]
    is_light = all(isinstance(x.op, ops.Pointwise) and x.op.fn in _CHEAP for x in work)
    if not (is_light and 0 < len(work) <= _MAX_OPERATIONS):
        return False
    large = [operand.type for operand in producer.inputs if math.prod((*operand.shape[:1], *operand.shape[2:])) > 1]
    if len(large) != 1 or (large[0].dtype, large[0].shape) != (image.dtype, image.shape):
        return False
    channels = image.shape[1]
    pixel_strides = (stride for axis, stride in enumerate(large[0].strides) if axis != 1)
    return large[0].strides[1] == 1 and all(count % VECTOR_ELEMENTS == 0 for count in (channels, *pixel_strides))
