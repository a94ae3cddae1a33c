"""Works out, for all 256 levels, what is computed from nothing but one int8 tensor and then quantised again.

A round trip that gives every level back is dropped. An activation function becomes a look-up in its table.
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

_LEVELS = np.arange(-128, 128, dtype=np.int8)


class _Function(Struct, frozen=True):
    levels: Node  # its argument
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
            elif (function.table == _LEVELS).all():
                context.rewrites["drop_round_trip"] += 1
                node = _also_named(function.levels, node)
            elif function.is_costly:
                context.rewrites["look_up_levels"] += 1
                node = _looked_up(function)
                functions[node] = function
            else:
                functions[node] = function
        new.replace(old, node, node.origin or ())
    return new.graph().without_dead_nodes()


def _function_of(node: Node, functions: dict[Node, _Function]) -> _Function | None:
    if not isinstance(node.op, ops.Elementwise):
        return None
    known = {x: functions[x] for x in node.inputs if x in functions}
    if not known and isinstance(node.op, Dequantise) and node.inputs[0].dtype is DType.I8:
        known = {node.inputs[0]: _Function(node.inputs[0], _LEVELS)}
    arguments = {function.levels for function in known.values()}
    if len(arguments) != 1 or any(x not in known and build.uniform_value(x) is None for x in node.inputs):
        return None
    tables = [known[x].table if x in known else _for_each_level(x) for x in node.inputs]
    table = evaluate(Node(node.op, [Node(ops.Constant(each)) for each in tables]), tables)
    origin = (*(name for function in known.values() for name in function.origin), *(node.origin or ()))
    is_costly = isinstance(node.op, ops.Pointwise) and node.op.fn in ops.TRANSCENDENTAL
    is_costly |= any(function.is_costly for function in known.values())
    return _Function(arguments.pop(), table, tuple(dict.fromkeys(origin)), is_costly)


def _for_each_level(uniform: Node) -> Array:
    return np.broadcast_to(compact(np.asarray(ops.value_of(uniform))).reshape(()), _LEVELS.shape)


def _also_named(levels: Node, quantiser: Node) -> Node:
    """A view takes the quantiser's name too, since the model has its bytes in that order under no other."""
    if not isinstance(levels.op, views.View):
        return levels
    return Node(levels.op, levels.inputs, (*(levels.origin or ()), *(quantiser.origin or ())))


def _looked_up(function: _Function) -> Node:
    levels = function.levels
    line = levels if levels.rank else build.reshape(levels, (1,))
    table = build.constant(np.broadcast_to(function.table, (*line.shape[:-1], len(_LEVELS))))
    places = build.sub(build.cast(line, DType.I32), int(_LEVELS[0]))
    return build.reshape(Node(views.LookUp(line.rank - 1), [table, places], function.origin), levels.shape)
