"""Rotary position embeddings: pairs of a head's elements are turned by angles that depend on the token's position."""

from __future__ import annotations

from passlens.frontend.call import Call
from passlens.frontend.operators.microsoft import heads, microsoft
from passlens.ir import build
from passlens.ir.build import add, cast, mul, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import require


def rotate(x: Node, positions: Node, tables: tuple[Node, Node], interleaved: bool) -> Node:
    """x is [batch, heads, sequence, size], and the positions are [batch or 1, sequence].

    The tables of cosines and sines have a column for each pair. Elements beyond those pairs stay as they are.
    """
    pairs, wide = tables[0].shape[-1], x.dtype.compute
    require(2 * pairs <= x.shape[3], "the tables are wider than half a head", tables[0].type, x.type)
    # A pair is two neighbours, or the same place in each half. The first of a pair is at 0 of the axis `side`.
    paired, side = ((pairs, 2), 4) if interleaved else ((2, pairs), 3)

    def for_each_element(per_pair: Node) -> Node:
        rows = (positions.shape[0], 1, x.shape[2])
        once = reshape(per_pair, (*rows, pairs, 1) if interleaved else (*rows, 1, pairs))
        return reshape(build.broadcast(once, (*rows, *paired)), (*rows, 2 * pairs))

    cos, sin = (for_each_element(cast(build.take(table, positions, 0), wide)) for table in tables)
    signs = build.constant([-1, 1] * pairs if interleaved else [-1] * pairs + [1] * pairs, wide)
    own = build.slice_axis(x, 3, 0, 2 * pairs)
    partner = reshape(build.flip(reshape(own, (*x.shape[:3], *paired)), side), own.shape)
    turned = cast(add(mul(cast(own, wide), cos), mul(cast(partner, wide), mul(sin, signs))), x.dtype)
    return build.concat([turned, build.slice_axis(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)], 3)


def counted_from(first: Node, length: int) -> Node:
    """The positions [rows, length] that follow each row's first."""
    return add(reshape(first, (first.type.size, 1)), build.iota((1, length), 1))


def _with_columns(table: Node, pairs: int) -> Node:
    """ONNX Runtime starts a new row after each `pairs` elements, also of a table that is declared wider."""
    rows = table.shape[0]
    return reshape(build.slice_axis(reshape(table, (table.type.size,)), 0, 0, rows * pairs), (rows, pairs))


@microsoft("RotaryEmbedding")
def rotary_embedding(call: Call) -> Node:
    call.refuse_attributes(is_packed_batching=0, scale=1.0)
    x, positions, turned = call[0], call[1], call.attribute("rotary_embedding_dim", 0)
    if x.rank == 3:
        x = heads.split_heads(x, call.attribute("num_heads", 0) or x.shape[2] // (2 * call[2].shape[1]))
    if positions.type.size == 1:
        positions = counted_from(positions, x.shape[2])
    cos, sin = (_with_columns(table, (turned or x.shape[3]) // 2) for table in (call[2], call[3]))
    result = rotate(x, positions, (cos, sin), call.attribute("interleaved", 0))
    return heads.join_heads(result) if call[0].rank == 3 else result
