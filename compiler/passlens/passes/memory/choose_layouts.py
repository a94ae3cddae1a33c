"""Chooses memory layouts: channels-last (NHWC) for images and filters, and K-contiguous for weight matrices.

An image is a tensor that a convolution reads, or that is computed from a convolution or a pooling. Views may have moved
its channels to any axis, so the pass finds them by following elements back to their source. The model's inputs and
outputs stay row-major.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import ZERO, Index, Position, offset
from passlens.ir.lengths import Bounded, Lengths, under_bounds
from passlens.ir.ops import VECTOR_ELEMENTS, Fn
from passlens.ir.quantisation import Dequantise
from passlens.ir.recurrence import Recurrence
from passlens.ir.types import TensorType
from passlens.ir.views import under_gathers, under_views
from passlens.passes.analysis.fused_ops import fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.memory.retype import retype
from passlens.passes.rebuild import Rebuilder

_CHANNELS = 1
# Distances are averaged over a vector's worth of steps. After a pixel shuffle, the first step alone is short.
_STEPS = 7
_WORTH_A_TRANSPOSE, _LEAST_SCATTERED = 1 << 18, 8  # elements, and channels
_SKINNY_ROWS = 256  # the schedules for up to this many rows need weights that are contiguous along K


def choose_layouts(graph: Graph, context: Context) -> Graph:
    kernels = [(node, fused, operands_of(node)) for node, fused in fused_nodes(graph)]
    fixed = graph.results | set(graph.inputs.values())
    orderings = (node for node, fused, _ in kernels if fused.anchor in (ops.Anchor.SORT, ops.Anchor.SCATTER))
    fixed |= {result for node in orderings for result in graph.users[node]}
    types: dict[Node, TensorType] = {}
    images: set[Node] = set()

    def put_innermost(tensor: Node, axis: int | None) -> None:
        if axis is not None and tensor not in fixed:
            types.setdefault(tensor, tensor.type.with_innermost(axis))

    # The layouts that matmuls and convolutions need for their operands come first.
    for _, fused, operands in kernels:
        for tensor, axis in _matmul_operands(fused, operands, context.traits.has_tensor_cores):
            put_innermost(tensor, axis)
            if isinstance(tensor.op, ops.Get):
                images.add(tensor)
        for tensor, axis in _indirect_weights(fused, operands, context.traits.unpacks_along_k):
            put_innermost(tensor, axis)

    # A kernel that enlarges a tensor into a row-major one would read it many times across its layout.
    for node, fused, _ in reversed(kernels):
        if fixed.issuperset(graph.users[node]):
            fixed |= {x for x in _enlarged_operands(node, fused) if graph.sole_user(x) is node}

    # Every other tensor follows the largest tensor that it is computed from or combined with.
    for node, fused, operands in kernels:
        slides = any(isinstance(inner.op, ops.Conv | views.Window) for inner in fused.body.nodes)
        if not slides and images.isdisjoint(node.inputs):
            continue
        images.update(graph.users[node])
        transposes = any(isinstance(inner.op, views.Transpose) for inner in fused.body.nodes)
        if not (slides or transposes or any(types[x].order for x in node.inputs if x in images and x in types)):
            continue  # row-major throughout
        sources = _Sources(fused.body, operands, types)
        for result, output in zip(graph.users[node], fused.body.outputs.values(), strict=True):
            put_innermost(result, axis := sources.nearest_axis(output))
            if axis is not None and context.traits.has_tensor_cores and _would_scatter(graph, fused, result, axis):
                types[result] = result.type.with_innermost(axis)
        for operand, user in _constant_operands(fused.body, operands):
            if (axis := sources.nearest_axis(user)) is not None:
                put_innermost(operands[under_views(operand)], _axis_under_views(operand, axis))

    if reordered := sum(types[image].order is not None for image in images & types.keys()):
        context.rewrites["channels_last"] = reordered
    return _with_row_major_outputs(retype(graph, types))


def _would_scatter(graph: Graph, fused: ops.Fused, result: Node, axis: int) -> bool:
    """Returns whether a pooling or sampling kernel would write a large output of the model one element at a time.

    Its threads run along the channels of what it reads, and it has no tile that it could transpose.
    """
    reads_windows = fused.anchor is ops.Anchor.REDUCE and not fused.body.kinds.isdisjoint((views.Window, views.Take))
    is_large = result.type.size >= _WORTH_A_TRANSPOSE and result.shape[axis] >= _LEAST_SCATTERED
    return reads_windows and is_large and result in graph.results and not graph.users[result]


def _with_row_major_outputs(graph: Graph) -> Graph:
    """Adds a transposing copy for each output of the model that its kernel stores in another layout."""
    reordered = {x for x in graph.outputs.values() if isinstance(x.op, ops.Get) and x.type.order}
    if not reordered:
        return graph
    new = Rebuilder(graph)
    for result in new.walk(reordered):
        (kernel,) = result.inputs
        edited = EditedKernel(kernel, new.operands(kernel))
        copied = build.apply(Fn.COPY, edited.parameter(new.copy(result)))
        new.replace(result, edited.result_for(copied, result.type.ordered(None)), kernel.origin or ())
    return new.graph()


class _Sources:
    """A map from the elements of a kernel's nodes to the addresses that they come from.

    The result of a matmul or convolution counts as stored in the order of its tile. A residual keeps its layout
    through a matmul, even if that is transposed, since the norm after it reads along the same axis as the one before.
    """

    def __init__(self, body: Graph, operands: Mapping[Node, Node], types: Mapping[Node, TensorType]) -> None:
        self._stored: dict[Node, TensorType] = {}
        self._main_operand: dict[Node, Node] = {}
        weights: dict[Node, tuple[bool, int, bool]] = {}
        for node in body.nodes:
            if isinstance(node.op, ops.Contraction):
                innermost = _CHANNELS if isinstance(node.op, ops.Conv) else node.rank - 1
                self._stored[node], weights[node] = node.type.with_innermost(innermost), (True, 0, True)
                if isinstance(node.op, ops.Dot):
                    weights[node] = False, node.type.size - 1, True
            elif isinstance(node.op, Recurrence) or _copies_a_transpose(node):
                self._stored[node], weights[node] = node.type, (True, 0, False)
            elif (tensor := operands.get(node)) and not isinstance(tensor.op, ops.Constant | Lengths):
                stored = self._stored[node] = types.get(tensor, tensor.type)
                weights[node] = False, stored.size, stored.order is not None
            elif known := [operand for operand in node.inputs if operand in weights]:
                main = self._main_operand[node] = max(known, key=weights.__getitem__)
                weights[node] = weights[main]

    def nearest_axis(self, node: Node) -> int | None:
        """Returns the axis along which the node's elements lie closest together in its main source."""
        if node not in self._stored and node not in self._main_operand:
            return None
        origin, distances = self._address(node, _along(node, 0, 0)), []
        for axis, size in enumerate(node.shape):
            steps = min(size - 1, _STEPS)
            if steps > 0 and (distance := abs(self._address(node, _along(node, axis, steps)) - origin)):
                distances.append((distance / steps, -axis))
        return -min(distances)[1] if distances else None

    def _address(self, node: Node, position: Position) -> int:
        while node not in self._stored:
            node, position = self._main_operand[node], _source(node, self._main_operand[node], position)
        return offset(position, self._stored[node].strides).constant


def _copies_a_transpose(node: Node) -> bool:
    """Returns whether the node is a copy whose purpose is its own order, such as the one before an FFT."""
    return ops.is_fn(node, Fn.COPY) and isinstance(node.inputs[0].op, views.Transpose)


def _enlarged_operands(kernel: Node, fused: ops.Fused) -> Iterator[Node]:
    """Yields the results of other kernels from which a kernel gathers more elements than they have.

    The kernel is pointwise, or reduces the channels, as the ArgMax or softmax at the end of a segmentation model does.
    """
    reduced = {node.op.axes for node in fused.body.nodes if isinstance(node.op, ops.Reduce | ops.Softmax)}
    if fused.anchor is ops.Anchor.NONE or (fused.anchor is ops.Anchor.REDUCE and reduced == {(_CHANNELS,)}):
        operands = operands_of(kernel)
        for gather in (node for node in fused.body.nodes if isinstance(node.op, views.Take)):
            source = operands.get(gather.inputs[0])
            if source and isinstance(source.op, ops.Get) and source.type.size < gather.type.size:
                yield source


def _matmul_operands(
    fused: ops.Fused, operands: Mapping[Node, Node], has_tensor_cores: bool
) -> Iterator[tuple[Node, int | None]]:
    """Yields convolution operands and matmul weights, each with the summed axis that should be innermost."""
    for inner in fused.body.nodes:
        if isinstance(inner.op, ops.Conv):
            for operand in inner.inputs:
                if tensor := operands.get(under_bounds(operand)):
                    yield tensor, _axis_under_views(operand, _CHANNELS)
        elif isinstance(inner.op, ops.Dot) and fused.anchor is ops.Anchor.MATMUL:
            weights = operands.get(inner.inputs[1])
            if weights and isinstance(weights.op, ops.Constant):
                yield weights, inner.rank - (1 if has_tensor_cores and _has_vectors_only_along_n(inner) else 2)


def _has_vectors_only_along_n(matmul: Node) -> bool:
    """Returns whether a large matmul in a half type has an unaligned K, which `align_products` has left as it is."""
    assert isinstance(matmul.op, ops.Dot)
    rows, depth, columns = *matmul.inputs[0].shape[-2:], matmul.shape[-1]
    return (
        matmul.op.operands.dtype.is_half
        and rows > _SKINNY_ROWS
        and depth % VECTOR_ELEMENTS > 0
        and columns % VECTOR_ELEMENTS == 0
    )


def _indirect_weights(
    fused: ops.Fused, operands: Mapping[Node, Node], along_k: bool
) -> Iterator[tuple[Node, int | None]]:
    """Yields the constants behind gathered or quantised weights, each with the axis that it is read along."""
    for inner in (node for node in fused.body.nodes if isinstance(node.op, ops.Contraction)):
        source = under_gathers(inner.inputs[1])
        is_constant = source in operands and isinstance(operands[source].op, ops.Constant)
        if isinstance(source.op, Dequantise) or (is_constant and source is not under_views(inner.inputs[1])):
            summed, columns = (_CHANNELS, 0) if isinstance(inner.op, ops.Conv) else (inner.rank - 2, inner.rank - 1)
            yield from _parameters_along(inner.inputs[1], summed if along_k else columns, operands)


def _parameters_along(node: Node, axis: int, operands: Mapping[Node, Node]) -> Iterator[tuple[Node, int | None]]:
    """Yields the kernel operands that a node is computed from, each with its axis that maps to `axis`."""
    source, moved = under_views(node), _axis_under_views(node, axis)
    if source in operands:
        yield operands[source], moved
    elif moved is not None:
        for operand in source.inputs[:1] if isinstance(source.op, views.Take) else source.inputs:
            yield from _parameters_along(operand, moved, operands)


def _constant_operands(body: Graph, operands: Mapping[Node, Node]) -> Iterator[tuple[Node, Node]]:
    """Yields views of constants with several long axes, such as depthwise filters, each with its reader."""
    for user in body.nodes:
        for operand in user.inputs if isinstance(user.op, ops.Elementwise) else ():
            tensor = operands.get(under_views(operand))
            if tensor and isinstance(tensor.op, ops.Constant) and tensor.type.size > max(tensor.shape, default=1):
                yield operand, user


def _axis_under_views(node: Node, axis: int) -> int | None:
    """Returns the innermost axis of the underlying tensor that changes with a step along this view's axis."""
    if node.shape[axis] < 2:
        return None
    ends = [_along(node, axis, steps) for steps in (0, 1)]
    while isinstance(node.op, views.View | views.Pad | Bounded):
        node, ends = node.inputs[0], [_source(node, node.inputs[0], end) for end in ends]
    return max((axis for axis, (start, end) in enumerate(zip(*ends, strict=True)) if start != end), default=None)


def _source(node: Node, operand: Node, position: Position) -> Position:
    """Maps a position in the node to one in its operand.

    This is exact for a view. Any other op is taken to keep its operand's axes, which is enough to find a direction.
    """
    if isinstance(node.op, views.View):
        return node.op.source(position, operand.shape)
    if node.shape == operand.shape:
        return position
    return tuple(Index.of(min(at.constant, size - 1)) for at, size in zip(position, operand.shape, strict=True))


def _along(node: Node, axis: int, steps: int) -> Position:
    """Returns the position that lies `steps` from the origin along one axis."""
    return tuple(Index.of(steps) if each == axis else ZERO for each in range(node.rank))
