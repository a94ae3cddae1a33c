"""Has the kernels before a concatenation store their results in its slices, which leaves it nothing to copy.

    fused(concat(a, b))  ->  assembled(a, b), where a and b have the strides of the whole

Other readers of a part read it in the slice. If one part is no kernel's result, the concatenation's kernel stays, and
computes only that part. A matmul reads the parts of a concatenation that is still left (`read_parts`).
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import lengths_of
from passlens.ir.ops import Anchor, Fn
from passlens.ir.slices import Assembled, SliceType
from passlens.ir.split_sum import AtomicSum
from passlens.ir.types import TensorType
from passlens.passes.analysis.fused_ops import computed_by, fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.memory.read_parts import read_parts
from passlens.passes.memory.retype import retype
from passlens.passes.rebuild import Rebuilder

_SECTOR_BYTES = 32  # slices that shared a sector of the cache would lose their vector loads, and write it twice
_LEAST_OPERANDS = 3  # choosing between two loads costs a kernel little
_LEAST_SAVED = 0.25  # a kernel that still computes one part is changed only if it saves this share of its result


class _Concat(Struct, frozen=True):
    """A kernel that only concatenates. `placed` has the tensor behind each part that can be stored in place."""

    node: Node  # in the kernel's body
    axis: int
    whole: TensorType
    parts: list[Node]
    placed: list[Node | None]

    def slice_for(self, part: Node) -> SliceType:
        return SliceType(self.whole.dtype, part.shape, self.whole.order, self.whole.shape)


def concat_in_place(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    if lengths_of(graph) is None:
        graph = _join_operands(_replace_copies(graph, context), context)
    return read_parts(graph, context)


def _replace_copies(graph: Graph, context: Context) -> Graph:
    """Replaces the kernels that only concatenate."""
    found: dict[int, _Concat] = {}  # by the kernel's position, which retyping keeps
    types: dict[Node, TensorType] = {}
    taken: set[Node] = set()
    for kernel, fused in fused_nodes(graph):
        if concat := _match(graph, kernel, fused, taken):
            found[graph.positions[kernel]] = concat
            pairs = zip(concat.placed, concat.parts, strict=True)
            types |= {tensor: concat.slice_for(part) for tensor, part in pairs if tensor}
            taken.update(filter(None, concat.placed), graph.users[kernel])
    if not found:
        return graph
    context.rewrites["store_in_slice"] = len(types)
    positions = {tensor: graph.positions[tensor] for tensor in types}
    graph = retype(graph, types)
    concats = {graph.nodes[position]: concat for position, concat in found.items()}
    new = Rebuilder(graph)
    for kernel in new.walk(concats):
        concat, parts = concats[kernel], []
        for tensor, part in zip(concat.placed, concat.parts, strict=True):
            if tensor:
                parts.append(new.replaced[graph.nodes[positions[tensor]]])
                writer = parts[-1].inputs[0]
                writer.origin = tuple(dict.fromkeys([*(writer.origin or ()), *(concat.node.origin or ())]))
            else:
                computed = part if part.inputs else build.apply(Fn.COPY, part)
                parts.append(EditedKernel(kernel, new.operands(kernel)).result_for(computed, concat.slice_for(part)))
        new.replace(graph.users[kernel][0], Node(Assembled(concat.axis), parts), kernel.origin or ())
    return new.graph().without_dead_nodes()


def _join_operands(graph: Graph, context: Context) -> Graph:
    """Gives a kernel that concatenates many operands, and computes with them, one operand in their place.

    The longest concatenations are laid out first. A shorter one may then be a run of their parts, as in a DenseNet.
    """
    sites = [
        (kernel, node, node.op.axis, [operands[part] for part in node.inputs])
        for kernel, fused in fused_nodes(graph)
        if fused.anchor in (Anchor.NONE, Anchor.REDUCE) and (operands := operands_of(kernel))
        for node in fused.body.nodes
        if isinstance(node.op, views.Concat) and node not in fused.body.results and operands.keys() >= {*node.inputs}
    ]
    types: dict[Node, TensorType] = {}
    following: dict[tuple[Node, int], Node] = {}  # the part that lies after each part, along an axis
    joined: dict[int, list[tuple[Node, int]]] = {}  # by the kernel's position
    for kernel, node, axis, parts in sorted(sites, key=lambda site: -site[1].type.size):
        whole = TensorType(parts[0].dtype, node.shape, parts[0].type.order)
        is_new = len(parts) >= _LEAST_OPERANDS and len({*parts} - types.keys()) == len(parts)
        if is_new and _are_aligned(parts, whole, axis) and all(_may_be_a_slice(graph, x, whole) for x in parts):
            types |= {part: SliceType(whole.dtype, part.shape, whole.order, whole.shape) for part in parts}
            following |= {(part, axis): after for part, after in itertools.pairwise(parts)}
        if all(following.get((part, axis)) is after for part, after in itertools.pairwise(parts)):
            joined.setdefault(graph.positions[kernel], []).append((node, axis))
    if not joined:
        return graph
    context.rewrites["join_operands"] = sum(map(len, joined.values()))
    graph = retype(graph, types)
    new = Rebuilder(graph)
    for kernel in new.walk({graph.nodes[position] for position in joined}):
        edited, operands = EditedKernel(kernel, new.operands(kernel)), operands_of(kernel)
        for node, axis in joined[graph.positions[kernel]]:
            parts = [new.replaced[operands[part]] for part in node.inputs]
            edited.replace(node, edited.parameter(Node(Assembled(axis), parts), node.dtype))
        new.replace(kernel, edited.node(), kernel.origin or ())
    return new.graph()


def _are_aligned(parts: Sequence[Node], whole: TensorType, axis: int) -> bool:
    return all(part.shape[axis] * whole.strides[axis] * whole.dtype.size % _SECTOR_BYTES == 0 for part in parts)


def _match(graph: Graph, kernel: Node, fused: ops.Fused, taken: Container[Node]) -> _Concat | None:
    """Describes a kernel if it ends in a concatenation, and at most one of its parts needs a kernel."""
    (result, *others), node = graph.users[kernel], next(iter(fused.body.outputs.values()))
    if fused.anchor is not Anchor.NONE or others or not isinstance(node.op, views.Concat):
        return None
    whole, axis = result.type, node.op.axis
    parts = _rejoined(node.inputs, axis)
    # The caller may place a model's output outside the arena.
    if result in graph.results or not _are_aligned(parts, whole, axis):
        return None
    operands = operands_of(kernel)
    placed: list[Node | None] = []
    for part in parts:
        tensor = operands.get(part)
        is_free = tensor is not None and tensor not in taken and tensor not in placed
        placed.append(tensor if tensor and is_free and _may_be_a_slice(graph, tensor, whole) else None)
    saved = sum(tensor.type.size for tensor in placed if tensor)
    if placed.count(None) > 1 or (None in placed and saved < _LEAST_SAVED * whole.size):
        return None
    return _Concat(node, axis, whole, parts, placed)


def _rejoined(parts: Sequence[Node], axis: int) -> list[Node]:
    """Returns the parts, with a tensor in the place of neighbours that are all its slices in order."""
    found: list[Node] = []
    for source, run in itertools.groupby(parts, lambda x: x.inputs[0] if isinstance(x.op, views.Slice) else None):
        slices = list(run)
        sizes = [part.shape[axis] for part in slices]
        starts = itertools.accumulate(sizes, initial=0)
        in_order = all(x.op == views.Slice(axis, at, 1, x.shape[axis]) for x, at in zip(slices, starts, strict=False))
        found += [source] if source and in_order and sum(sizes) == source.shape[axis] else slices
    return found


def _may_be_a_slice(graph: Graph, tensor: Node, whole: TensorType) -> bool:
    """Returns whether a tensor is a kernel's result in the whole's type and layout, and need not be dense."""
    if not isinstance(tensor.op, ops.Get) or tensor in graph.results or isinstance(computed_by(tensor).op, AtomicSum):
        return False
    kernels = (node.op for node in (*tensor.inputs, *graph.users[tensor]))
    if not all(isinstance(op, ops.Fused) and op.anchor not in (Anchor.SORT, Anchor.SCATTER) for op in kernels):
        return False
    own, wanted = ([axis for axis in each.axes if tensor.shape[axis] > 1] for each in (tensor.type, whole))
    return tensor.dtype is whole.dtype and own == wanted
