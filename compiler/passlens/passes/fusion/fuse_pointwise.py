"""Fuses every remaining node into the kernels that read it, or gives it a pointwise kernel of its own.

Views are copied into every reader. Arithmetic joins a reader only if that is the only one, and has room for it. The
exception is the sum of an attention's bias and mask, which is cheaper to compute than to load.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from passlens.ir import build, instructions, ops, views
from passlens.ir.caches import Append
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Anchor, Fn
from passlens.ir.quantisation import dequantises_bytes, is_quantised_weight
from passlens.ir.recurrence import Recurrence
from passlens.ir.split_sum import ScatterSum
from passlens.ir.types import DType, Shape, compact
from passlens.passes.analysis.biases import score_operands
from passlens.passes.analysis.fused_ops import matrix_operands
from passlens.passes.analysis.queries import query_operands
from passlens.passes.base import Context
from passlens.passes.fusion.groups import MAX_GROUP_INSTRUCTIONS, MAX_GROUP_NODES, Group, outline

# A chain of views may repeat an index this many times in a kernel's code. Beyond that, the view is stored.
_MAX_INDEX_COPIES = 64
_FEW_PARTS = 4
# A pointwise kernel can take more than the others, since its smallest tile is one element for each thread.
_MAX_POINTWISE_INSTRUCTIONS = 2 * MAX_GROUP_INSTRUCTIONS


class _Reader(Struct, frozen=True):
    """One path by which a kernel reads a node."""

    group: int
    through: Node | None = None  # the nearest op on the path that moves elements
    repeated: bool = False  # each element is read many times
    by_tensor_cores: bool = False
    by_scores: bool = False  # as a bias or a mask, in the loop of a large attention


class _Copies(Struct, frozen=True):
    """The number of times that a kernel's code repeats a node, and an index on the path to that node."""

    node: int = 1
    index: int = 1


def fuse_pointwise(graph: Graph, context: Context) -> Graph:
    graph = _with_own_outputs(graph)
    groups: list[Group] = []
    readers: dict[Node, dict[_Reader, _Copies]] = {node: {} for node in graph.nodes}
    work: Counter[int] = Counter()  # the instructions of each group
    appending: int | None = None  # the group of the latest write to a KV cache
    for node in reversed(graph.nodes):
        if not node.inputs or isinstance(node.op, ops.Get):
            continue
        if isinstance(node.op, ops.Fused):
            multiplied = matrix_operands(node)
            groups.append(Group.of_kernel(graph, node))
            work[len(groups) - 1] = sum(map(instructions.of_node, node.op.body.nodes))
            queries = query_operands(node, context)
            biases = score_operands(node) - multiplied
            for operand in node.inputs:
                in_loop, is_bias = operand not in queries, operand in biases
                repeated = in_loop and node.op.anchor is Anchor.ATTENTION and not is_bias
                reader = _Reader(len(groups) - 1, None, repeated, in_loop and operand in multiplied, is_bias)
                readers[operand][reader] = _Copies()
            continue
        if _joins_last_append(graph, node, appending, readers[node], groups):
            assert appending is not None
            groups[appending].outputs.append(node)
            readers[node] = {_Reader(appending): _Copies()}
        elif node in graph.results or not _may_inline(node, readers[node], groups, work):
            context.rewrites["pointwise_kernel"] += 1
            groups.append(Group(Anchor.NONE, {node}, [node], node))
            readers[node] = {_Reader(len(groups) - 1): _Copies()}
            appending = len(groups) - 1 if isinstance(node.op, Append) else appending
        for reader, copies in readers[node].items():
            groups[reader.group].members.add(node)
            work[reader.group] += copies.node * instructions.of_node(node)
        _pass_on(node, readers)
    return outline(graph, groups)


def _joins_last_append(
    graph: Graph, node: Node, appending: int | None, readers: Collection[_Reader], groups: list[Group]
) -> bool:
    """Returns whether one kernel can write this cache and the next, as it can a layer's keys and values."""
    if appending is None or not isinstance(node.op, Append):
        return False
    group, positions = groups[appending], graph.positions
    is_alike = len(group.outputs) == 1 and group.last.inputs[1].shape == node.inputs[1].shape
    return is_alike and all(positions[groups[reader.group].last] > positions[group.last] for reader in readers)


def _pass_on(node: Node, readers: dict[Node, dict[_Reader, _Copies]]) -> None:
    """Records that the kernels which read this node also read its operands."""
    index_copies = views.index_copies(node.shape, node.inputs[0].shape) if isinstance(node.op, views.Reshape) else 1
    nesting = 2 if isinstance(node.op, views.Take) else 0  # this also limits chains of gathered indices
    for reader, copies in readers[node].items():
        for number, operand in enumerate(node.inputs):
            # Reads at the node's own position share one load. Each path through views needs its own.
            is_shared = isinstance(node.op, ops.Elementwise) or (isinstance(node.op, views.Take) and number == 1)
            path = reader if is_shared else _through(reader, node)
            known = readers[operand].get(path, _Copies(0, 0))
            if is_shared:
                readers[operand][path] = _Copies(max(known.node, copies.node), max(known.index, copies.index + nesting))
            else:
                readers[operand][path] = _Copies(known.node + copies.node, known.index + copies.index * index_copies)


def _may_inline(node: Node, readers: dict[_Reader, _Copies], groups: list[Group], work: Counter[int]) -> bool:
    """Returns whether the node should be computed inside the kernels that read it, instead of being stored."""
    if is_quantised_weight(node):
        return True  # a kernel of its own would store the weights as floats
    if isinstance(node.op, Recurrence | ScatterSum):
        return False
    if any(copies.index > _MAX_INDEX_COPIES for copies in readers.values()):
        return False
    if any(len(groups[reader.group].members) >= MAX_GROUP_NODES for reader in readers):
        return False
    if _transposes_shared_bias(node, readers):
        return False
    if isinstance(node.op, views.View | views.Pad | Bounded):
        return True
    if isinstance(node.op, views.Concat) and len(node.inputs) >= build.MAX_CONCAT_PARTS:
        return False  # its reader would get too many arguments
    if _widens_an_input(node) and not any(reader.by_tensor_cores for reader in readers):
        return True  # each reader then loads fewer bytes
    # Arithmetic is not repeated for a second reader. It would also stop loads for tensor cores from being pipelined.
    if len(readers) > 1:
        return all(reader.by_scores for reader in readers) and _joins_bias_and_mask(node)
    ((reader, copies),) = readers.items()
    limit = _MAX_POINTWISE_INSTRUCTIONS if groups[reader.group].anchor is Anchor.NONE else MAX_GROUP_INSTRUCTIONS
    if work[reader.group] + copies.node * instructions.of_node(node) > limit:
        return False
    if dequantises_bytes(node) and groups[reader.group].anchor is Anchor.ATTENTION:
        return True
    costly = _is_costly(node)
    if reader.by_scores:
        # A gather that several heads or sequences share is done once, and the loop then loads whole tiles of it.
        return not costly and not (reader.repeated and isinstance(node.op, views.Take))
    return not (reader.by_tensor_cores or (reader.repeated and costly))


def _is_costly(node: Node) -> bool:
    """Returns whether the node is too slow to repeat.

    A norm's 1 / sqrt counts whole, so that its result is stored. A pass adds a copy for the same purpose.
    """
    if ops.is_fn(node, Fn.DIV) and build.uniform_value(node.inputs[0]) is not None:
        node = node.inputs[1]
    return isinstance(node.op, ops.Pointwise) and node.op.fn in (*ops.TRANSCENDENTAL, Fn.COPY)


def _widens_an_input(node: Node) -> bool:
    """Returns whether the node casts a tensor in memory from a half type to float32, which a load does anyway."""
    source = views.under_views(node.inputs[0])
    return node.op == ops.Cast(DType.F32) and source.dtype.is_half and isinstance(source.op, ops.Input | ops.Get)


def _transposes_shared_bias(node: Node, readers: Collection[_Reader]) -> bool:
    """Returns whether the node puts the keys last in a bias that attention reads many times, and in whole rows."""
    moves_keys = isinstance(node.op, views.Transpose) and node.op.axes[-1] != node.rank - 1
    return moves_keys and all(reader.by_scores and reader.repeated for reader in readers)


def _joins_bias_and_mask(node: Node) -> bool:
    """Returns whether the node combines broadcast tensors in one instruction, and at most one of them is a matrix.

    A bias for each head and a padding mask for each sequence are such tensors. Together they are much smaller than
    the result, so each attention that reads the result had better compute it.
    """
    if not (ops.is_fn(node, Fn.ADD) or ops.is_fn(node, Fn.WHERE)):
        return False
    shapes = [_shape_before_broadcast(operand) for operand in node.inputs]
    matrices = [shape for shape in shapes if min(shape[-2:], default=1) > 1]
    return len(matrices) <= 1 and sum(map(math.prod, shapes)) < node.type.size


def _shape_before_broadcast(node: Node) -> Shape:
    if (value := ops.value_of(node)) is not None:
        return compact(value).shape
    return node.inputs[0].shape if isinstance(node.op, views.Broadcast) else node.shape


def _through(reader: _Reader, node: Node) -> _Reader:
    """Returns the path that continues through this node, which moves elements, to its operands."""
    # Each element of a concatenation computes all its parts, and then chooses one.
    has_many_parts = isinstance(node.op, views.Concat) and len(node.inputs) > _FEW_PARTS
    repeated = reader.repeated or has_many_parts or isinstance(node.op, views.Broadcast | views.Window | views.Take)
    return _Reader(reader.group, node, repeated, reader.by_tensor_cores, reader.by_scores)


def _with_own_outputs(graph: Graph) -> Graph:
    """Adds a copy for each output that is an input or a constant, so that a kernel writes every output."""
    copied = {name: node for name, node in graph.outputs.items() if not node.inputs and node.type.size}
    if not copied:
        return graph
    builder = GraphBuilder()
    for node in graph.nodes:
        builder.adopt(node)
    return builder.finish(
        graph.inputs, {**graph.outputs, **{name: build.apply(Fn.COPY, x) for name, x in copied.items()}}
    )
