"""Splits long sums with few results over many blocks, which add their partial sums atomically.

Where a matmul or convolution feeds the sum, its epilogue does the adding. A maximum over an image, as in a global max
pool, takes two launches instead.

A variance needs its mean first, and blocks that run at the same time cannot wait for that. So it becomes a sum and a
sum of squares. Both are float64: in float32, their difference has no correct digits once the mean is a thousand times
the standard deviation.
"""

from __future__ import annotations

import math

from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.split_sum import split_sum
from passlens.ir.types import DType
from passlens.passes.base import Context, Traits
from passlens.passes.rebuild import Rebuilder
from passlens.passes.rewrite import Rewriter, rewrite, rule

# Splitting adds launches, so a sum must be this long. A sum over a channels-last image is strided, and gains sooner.
MIN_TERMS, MIN_TERMS_OF_IMAGE = 8192, 4096
_MAX_ROWS = 256  # with more results, splitting pays on no platform
# A GPU's block reads whole sectors of a channels-last image, so it takes at least this many channels' results.
_CHANNELS_IN_A_BLOCK = 8
_TERMS_PER_BLOCK = 2048
_MAX_EPILOGUE_DEPTH = 8


class _Sums(Struct, frozen=True):
    """A sum to be split, with the sum for its variance if there is one."""

    total: Node
    squares: Node | None  # the sum of squares about the mean, if there is one
    in_epilogue: bool
    is_channels_last: bool


def split_reduce(graph: Graph, context: Context) -> Graph:
    graph = rewrite(graph, context, extreme_of_blocks)
    if context.options.deterministic:
        return graph
    found: dict[Node, list[_Sums]] = {}
    claimed: set[Node | None] = set()
    for node in graph.nodes:
        if node not in claimed and (sums := _long_sums(graph, node, context.traits)):
            found.setdefault(_chain(node)[-1], []).append(sums)
            claimed.add(sums.squares)
    if not found:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(found):
        source = new.copy(node)
        # Each sum comes straight after its source, through its own views, so that it can join the source's kernel.
        for sums in found[node]:
            context.rewrites["mean_and_variance" if sums.squares else "sum"] += 1
            x = source
            for view in reversed(_chain(sums.total)[:-1]):
                x = Node(view.op, [x], view.origin)
            _split(sums, _by_pixels(x, source) if _reads_groups_of_channels(sums, source) else x, new)
    return new.graph().without_dead_nodes()


def _chain(total: Node) -> list[Node]:
    """Returns the sum's operand, followed by each node that it is a reshape or transpose of."""
    chain = [total.inputs[0]]
    while isinstance(chain[-1].op, views.Rearrangement):
        chain.append(chain[-1].inputs[0])
    return chain


def _long_sums(graph: Graph, node: Node, traits: Traits) -> _Sums | None:
    """Returns the sums to split, if the node is a float32 sum that is worth splitting."""
    if type(node.op) is not ops.Reduce or node.op.reduce_op is not ReduceOp.SUM or node.dtype is not DType.F32:
        return None
    rows, terms = node.type.size, node.inputs[0].type.size // node.type.size
    if terms < MIN_TERMS_OF_IMAGE or _follows_a_reduction(node):
        return None
    source, squares = _chain(node)[-1], _centred_squares(graph, node, terms)
    nearest = _matmul_before(source)
    producer = nearest and _epilogue_owner(graph, source)
    is_in_convolution = producer is not None and isinstance(producer.op, ops.Conv)
    is_over_pixels = traits.has_tensor_cores and _is_over_pixels(node)
    blocks = rows // _CHANNELS_IN_A_BLOCK if is_over_pixels else rows
    # A norm's own kernel would read the image three times, so the epilogue is better with any number of results.
    if blocks >= _MAX_ROWS and not (is_over_pixels and is_in_convolution and squares):
        return None
    if (terms < MIN_TERMS and not is_in_convolution) or (producer is None and blocks >= traits.enough_rows):
        return None
    follows_convolution = is_over_pixels or (nearest is not None and isinstance(nearest.op, ops.Conv))
    return _Sums(node, squares, producer is not None, follows_convolution)


@rule(ops.Reduce, "extreme_of_blocks")
def extreme_of_blocks(node: Node, op: ops.Reduce, rewriter: Rewriter) -> Node | None:
    """Takes the maximum or minimum of each block of an image's pixels, and then that of the blocks."""
    (x,), traits = node.inputs, rewriter.context.traits
    if op.reduce_op not in (ReduceOp.MAX, ReduceOp.MIN) or not (traits.has_tensor_cores and x.dtype.is_float):
        return None
    terms, has_few_blocks = x.type.size // node.type.size, node.type.size < _CHANNELS_IN_A_BLOCK * traits.enough_rows
    if terms < MIN_TERMS or not has_few_blocks or not _is_over_pixels(node):
        return None
    blocks = _in_blocks(x, op.axes, terms, op.reduce_op.identity(x.dtype))
    return build.reshape(build.reduce(op.reduce_op, build.reduce(op.reduce_op, blocks, [2]), [1]), node.shape)


def _is_over_pixels(node: Node) -> bool:
    """Returns whether a reduction is over the pixels of a channels-last image, for each channel or group of them."""
    assert isinstance(node.op, ops.Reduce)
    if node.op.axes != tuple(range(2, node.rank)):
        return False
    sources = _upstream(node.inputs[0], (ops.Elementwise, ops.Reduce, views.Reshape))
    return any(isinstance(source.op, ops.Conv | views.Window) for source in sources)


def _upstream(node: Node, through: tuple[type, ...]) -> list[Node]:
    """Returns the nearest nodes at or before this one whose ops are not of the classes in `through`."""
    found, layer = [], [node]
    for _ in range(_MAX_EPILOGUE_DEPTH):
        found += [each for each in layer if not isinstance(each.op, through)]
        layer = list({x: None for each in layer if isinstance(each.op, through) for x in each.inputs})
    return found


def _matmul_before(node: Node) -> Node | None:
    sources = _upstream(node, (ops.Elementwise, views.Rearrangement))
    return next((source for source in sources if isinstance(source.op, ops.Contraction)), None)


def _epilogue_owner(graph: Graph, source: Node) -> Node | None:
    """Returns a matmul whose epilogue can compute the source. An epilogue ends where an earlier reduction reads it."""

    def is_reduced_earlier(node: Node) -> bool:
        return any(
            isinstance(user.op, ops.Reduce) or (isinstance(user.op, views.Rearrangement) and is_reduced_earlier(user))
            for user in graph.users[node]
            if graph.positions[user] < graph.positions[source]
        )

    layer = [source]
    for _ in range(_MAX_EPILOGUE_DEPTH):
        if matmul := next((node for node in layer if isinstance(node.op, ops.Contraction)), None):
            return matmul
        passed = (node for node in layer if isinstance(node.op, ops.Elementwise | views.Rearrangement))
        layer = list({x: None for node in passed for x in node.inputs if not is_reduced_earlier(x)})
    return None


def _follows_a_reduction(node: Node) -> bool:
    """Returns whether the sum shares a kernel with another reduction before it, as in a log-softmax."""
    sources = _upstream(node.inputs[0], (ops.Elementwise, views.Broadcast))
    return any(
        isinstance(source.op, ops.Reduce) and source.shape == node.shape and source.op.reduce_op is not ReduceOp.SUM
        for source in sources
    )


def _centred_squares(graph: Graph, total: Node, terms: int) -> Node | None:
    """Returns the node that computes sum((x - total / terms)^2) over the same axes, if there is one."""
    x = total.inputs[0]

    def readers(nodes: list[Node], fn: Fn) -> list[Node]:
        return [user for node in nodes for user in graph.users[node] if ops.is_fn(user, fn)]

    means = [node for node in readers([total], Fn.DIV) if build.uniform_value(node.inputs[1]) == terms]
    means += [node for node in readers([total], Fn.MUL) if build.uniform_value(node.inputs[1]) == 1 / terms]
    broadcasts = [user for mean in means for user in graph.users[mean] if isinstance(user.op, views.Broadcast)]
    centred = [node for node in readers(broadcasts, Fn.SUB) if node.inputs[0] is x]
    squares = [node for node in readers(centred, Fn.MUL) if node.inputs[0] is node.inputs[1]]
    return next((user for node in squares for user in graph.users[node] if user.op == total.op), None)


def _split(sums: _Sums, x: Node, new: Rebuilder) -> None:
    """Replaces the sums with split sums of x."""
    assert isinstance(sums.total.op, ops.Reduce)
    axes, origin = sums.total.op.axes, joined_origin(filter(None, (sums.total, sums.squares)))
    terms = math.prod(x.shape[axis] for axis in axes)
    if not sums.in_epilogue:
        x = _in_blocks(x, axes, terms)
    widened = build.cast(x, DType.F64) if sums.squares else x
    parts = []
    for term in (widened, build.mul(widened, widened))[: 2 if sums.squares else 1]:
        part = split_sum(term, axes) if sums.in_epilogue else split_sum(build.reduce(ReduceOp.SUM, term, [2]), [1])
        parts.append(build.reshape(new.adopt(part, origin), sums.total.shape))
    results = {sums.total: parts[0]}
    if sums.squares:
        about_mean = build.sub(parts[1], build.mul(build.mul(parts[0], parts[0]), 1 / terms))
        results[sums.squares] = build.apply(Fn.RELU, about_mean)
    for old, result in results.items():
        new.replace(old, build.cast(result, DType.F32), origin)


def _reads_groups_of_channels(sums: _Sums, image: Node) -> bool:
    """Returns whether a kernel of its own sums groups of a channels-last image's channels, as for a group norm."""
    assert isinstance(sums.total.op, ops.Reduce)
    x, *views_before = _chain(sums.total)
    is_grouped = x.rank == 3 and sums.total.op.axes == (2,) and image is not x and x.shape[0] == image.shape[0]
    only_reshapes = all(isinstance(view.op, views.Reshape) for view in (x, *views_before)[:-1])
    return (
        sums.is_channels_last
        and not sums.in_epilogue
        and is_grouped
        and only_reshapes
        and not image.shape[1] % x.shape[1]
    )


def _by_pixels(groups: Node, image: Node) -> Node:
    """Returns each group's terms pixel by pixel, which is their order in memory."""
    channels = image.shape[1] // groups.shape[1]
    apart = build.reshape(image, (*groups.shape[:2], channels, groups.shape[2] // channels))
    return build.reshape(build.transpose(apart, (0, 1, 3, 2)), groups.shape)


def _in_blocks(x: Node, axes: tuple[int, ...], terms: int, fill: float = 0) -> Node:
    """Returns x as [results, blocks, terms of a block], padded with `fill`."""
    rows = build.reshape(
        build.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes]),
        (x.type.size // terms, terms),
    )
    padded = build.pad(rows, (0, 0), (0, -terms % _TERMS_PER_BLOCK), fill)
    return build.reshape(padded, (rows.shape[0], padded.shape[1] // _TERMS_PER_BLOCK, _TERMS_PER_BLOCK))
