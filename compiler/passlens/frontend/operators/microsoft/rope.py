"""Imports rotary position embeddings (RoPE), which rotate pairs of a head's elements by position-dependent angles."""

from __future__ import annotations

from passlens.frontend.call import Call
from passlens.frontend.operators.microsoft import heads, microsoft
from passlens.ir import build
from passlens.ir.build import add, cast, mul, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import require
from passlens.ir.symbolic import equals, varies


def rotate(x: Node, positions: Node, tables: tuple[Node, Node], interleaved: bool) -> Node:
    """Applies RoPE to `x`, which is [batch, heads, sequence, size], at positions [batch or 1, sequence].

    The cosine and sine tables have a column for each pair. Elements beyond those pairs are unchanged.
    """
    pairs, compute_type = tables[0].shape[-1], x.dtype.compute
    require(2 * pairs <= x.shape[3], "the RoPE tables are wider than half a head", tables[0].type, x.type)
    # A pair is two neighbours if interleaved, or else the same position in each half. The axis `side` runs over a pair.
    paired, side = ((pairs, 2), 4) if interleaved else ((2, pairs), 3)

    def for_each_element(per_pair: Node) -> Node:
        rows = (positions.shape[0], 1, x.shape[2])
        once = reshape(per_pair, (*rows, pairs, 1) if interleaved else (*rows, 1, pairs))
        return reshape(build.broadcast(once, (*rows, *paired)), (*rows, 2 * pairs))

    cos, sin = (for_each_element(cast(build.take(table, positions, 0), compute_type)) for table in tables)
    signs = build.constant([-1, 1] * pairs if interleaved else [-1] * pairs + [1] * pairs, compute_type)
    own = build.slice_axis(x, 3, 0, 2 * pairs)
    partner = reshape(build.flip(reshape(own, (*x.shape[:3], *paired)), side), own.shape)
    rotated = cast(add(mul(cast(own, compute_type), cos), mul(cast(partner, compute_type), mul(sin, signs))), x.dtype)
    return build.concat([rotated, build.slice_axis(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)], 3)


def counted_from(first: Node, length: int) -> Node:
    """Returns consecutive positions [rows, length] that start at each row's `first`."""
    return add(reshape(first, (first.type.size, 1)), build.iota((1, length), 1))


def _with_columns(table: Node, pairs: int) -> Node:
    """Reads a table as rows of `pairs` elements, as ONNX Runtime does even if it is declared wider."""
    rows = table.shape[0]
    return reshape(build.slice_axis(reshape(table, (table.type.size,)), 0, 0, rows * pairs), (rows, pairs))


@microsoft("RotaryEmbedding")
def rotary_embedding(call: Call) -> Node:
    call.refuse_attributes(is_packed_batching=0, scale=1.0)
    x, positions, rotary_dim = call[0], call[1], call.attribute("rotary_embedding_dim", 0)
    if x.rank == 3:
        x = heads.split_heads(x, call.attribute("num_heads", 0) or x.shape[2] // (2 * call[2].shape[1]))
    is_for_each_token = varies(*positions.shape) and positions.shape == (x.shape[0], x.shape[2])
    if not is_for_each_token and equals(positions.type.size, 1):
        positions = counted_from(positions, x.shape[2])
    cos, sin = (_with_columns(table, (rotary_dim or x.shape[3]) // 2) for table in (call[2], call[3]))
    result = rotate(x, positions, (cos, sin), call.attribute("interleaved", 0))
    return heads.join_heads(result) if call[0].rank == 3 else result
