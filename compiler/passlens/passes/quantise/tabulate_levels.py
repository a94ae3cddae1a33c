"""Turns an activation function between int8 DQ and Q nodes into a lookup table, and removes redundant DQ/Q pairs.

    Q(gelu(DQ(q)))  ->  table[q],    Q(DQ(q))  ->  q

The pass evaluates each chain of pointwise ops on one int8 tensor for all 256 values. A chain that returns every value
unchanged is removed. A chain with a transcendental function becomes a table.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Graph, Node
from passlens.ir.quantisation import Dequantise, Quantise, is_quantised
from passlens.ir.types import Array, DType, compact
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder

_INT8_VALUES = np.arange(-128, 128, dtype=np.int8)


class _Function(Struct, frozen=True):
    """A pointwise function of one int8 tensor, as a table of its 256 results."""

    argument: Node  # the int8 tensor
    table: Array
    origin: tuple[str, ...] = ()
    is_costly: bool = False


def tabulate_levels(graph: Graph, context: Context) -> Graph:
    if not is_quantised(graph):
        return graph
    new = Rebuilder(graph)
    functions: dict[Node, _Function] = {}
    for old in new.walk():
        node = old.with_inputs(new.operands(old))
        if function := _function_of(node, functions):
            if not (isinstance(node.op, Quantise) and node.dtype is DType.I8):
                functions[node] = function
            elif (function.table == _INT8_VALUES).all():
                context.rewrites["drop_round_trip"] += 1
                node = _also_named(function.argument, node)
            elif function.is_costly:
                context.rewrites["look_up_levels"] += 1
                node = _looked_up(function)
                functions[node] = function
            else:
                functions[node] = function
        new.replace(old, node, node.origin or ())
    return new.graph().without_dead_nodes()


def _function_of(node: Node, functions: dict[Node, _Function]) -> _Function | None:
    """Returns the node's table, if it depends only on one int8 tensor and on scalar constants."""
    if not isinstance(node.op, ops.Elementwise):
        return None
    known = {x: functions[x] for x in node.inputs if x in functions}
    if not known and isinstance(node.op, Dequantise) and node.inputs[0].dtype is DType.I8:
        known = {node.inputs[0]: _Function(node.inputs[0], _INT8_VALUES)}
    arguments = {function.argument for function in known.values()}
    if len(arguments) != 1 or any(x not in known and build.uniform_value(x) is None for x in node.inputs):
        return None
    tables = [known[x].table if x in known else _for_each_value(x) for x in node.inputs]
    table = evaluate(Node(node.op, [Node(ops.Constant(each)) for each in tables]), tables)
    origin = (*(name for function in known.values() for name in function.origin), *(node.origin or ()))
    is_costly = isinstance(node.op, ops.Pointwise) and node.op.fn in ops.TRANSCENDENTAL
    is_costly |= any(function.is_costly for function in known.values())
    return _Function(arguments.pop(), table, tuple(dict.fromkeys(origin)), is_costly)


def _for_each_value(uniform: Node) -> Array:
    return np.broadcast_to(compact(np.asarray(ops.value_of(uniform))).reshape(()), _INT8_VALUES.shape)


def _also_named(argument: Node, q_node: Node) -> Node:
    """Returns the argument of a removed Q, with the Q's ONNX names added if the argument is a view.

    The model has no other name for the bytes in that view's order.
    """
    if not isinstance(argument.op, views.View):
        return argument
    return Node(argument.op, argument.inputs, (*(argument.origin or ()), *(q_node.origin or ())))


def _looked_up(function: _Function) -> Node:
    """Builds the lookup of the function's argument in its table."""
    argument = function.argument
    line = argument if argument.rank else build.reshape(argument, (1,))
    table = build.constant(np.broadcast_to(function.table, (*line.shape[:-1], len(_INT8_VALUES))))
    indices = build.sub(build.cast(line, DType.I32), int(_INT8_VALUES[0]))
    return build.reshape(Node(views.LookUp(line.rank - 1), [table, indices], function.origin), argument.shape)
