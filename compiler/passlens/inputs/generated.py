"""Generates random inputs that are valid for the way the model uses them."""

from __future__ import annotations

import numpy as np

from passlens.frontend.statics import StaticValues
from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.ordering import Scatter
from passlens.ir.sensitivity import angle_operands, linear_operands, upstream
from passlens.ir.types import Array, DType
from passlens.ir.views import under_views
from passlens.passes.rewrite import either_order

_LAST_POSITION, _LAST_TIME_STEP = 4095, 1000
MOST_DRAWN = 1_000_003  # a prime, so that no two rows or images come out equal
_MOST_FREQUENCIES = 4096  # a larger operand is a layer's weights, not a table of frequencies


def generate_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Returns seeded random values for the graph's inputs.

    Floats are normally distributed, indices stay within their tables, and masks are ones followed by padding zeros.
    Positions and time steps that become angles are as large as in real use, since small ones hide rounding errors.
    """
    random = np.random.default_rng(seed)
    arrays = {}
    for name, node in graph.inputs.items():
        values: Array
        if "mask" in name.lower() or node.dtype is DType.BOOL:
            values = _padded_mask(node.shape, random)
        elif node.dtype.is_float and (frequency := _highest_frequency(graph, node)):
            values = np.asarray(random.uniform(0.5, 1, node.shape)) * _LAST_TIME_STEP / max(frequency, 1)
        elif node.dtype.is_float:
            values = _normal(node, random)
            values = np.abs(values) + 0.1 if _must_be_positive(graph, node) else values
        else:
            values = _integers(graph, node, random)
        arrays[name] = np.asarray(values).astype(node.dtype.numpy, order="C")
    return arrays


def generate_tokens(graph: Graph, name: str, shape: tuple[int, ...], seed: int) -> Array:
    """Returns seeded values for an input at any shape: indices into its table, or normal floats."""
    node, random = graph.inputs[name], np.random.default_rng(seed)
    if node.dtype.is_float:
        return np.asarray(random.standard_normal(shape, np.float32).astype(node.dtype.numpy))
    return np.asarray(random.integers(0, _index_end(graph, node) or 2, shape).astype(node.dtype.numpy))


def _normal(node: Node, random: np.random.Generator) -> Array:
    """Draws normal values. A large tensor, such as a KV cache, repeats them, since drawing all would take seconds."""
    if node.type.size <= MOST_DRAWN:
        return np.asarray(random.standard_normal(node.shape, np.float32))
    return np.resize(random.standard_normal(MOST_DRAWN, np.float32).astype(node.dtype.numpy), node.shape)


def _padded_mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if not shape or shape[-1] < 2:
        return np.ones(shape)
    kept = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1))
    return np.asarray(np.arange(shape[-1]) < kept)


def _carriers(graph: Graph, source: Node) -> set[Node]:
    """Returns the nodes that hold the source's values, moved or converted but otherwise unchanged."""
    found, pending = {source}, [source]
    while pending:
        node = pending.pop()
        for user in graph.users[node]:
            moves = isinstance(user.op, views.View | views.Pad | views.Concat | ops.Cast)
            picks = isinstance(user.op, views.Take) and user.inputs[0] is node
            # Importers and exporters wrap negative indices with an addition and a choice.
            wraps = not node.dtype.is_float and user.dtype is node.dtype and ops.is_fn(user, Fn.WHERE)
            if (moves or picks or wraps) and user not in found:
                found.add(user)
                pending.append(user)
    return found


def _must_be_positive(graph: Graph, source: Node) -> bool:
    uses = ((node, user) for node in _carriers(graph, source) for user in graph.users[node])
    return any(_needs_positive(user) and user.inputs[0] is node for node, user in uses)


def _needs_positive(node: Node) -> bool:
    return ops.is_fn(node, Fn.LOG) or ops.is_fn(node, Fn.SQRT) or ops.is_fn(node, Fn.POW)


def _integers(graph: Graph, source: Node, random: np.random.Generator) -> Array:
    """Draws integers that suit their use. The default is 0 and 1, valid as a mask, a segment id or most indices."""
    uses = [(node, user) for node in _carriers(graph, source) for user in graph.users[node]]
    if any(ops.is_fn(user, fn) and user.inputs[1] is node for node, user in uses for fn in (Fn.DIV, Fn.REM)):
        return np.asarray(random.integers(1, 8, source.shape))
    end = _index_end(graph, source)
    if end is None and (frequency := _highest_frequency(graph, source)):
        return _positions(source, frequency)
    if end and end >= source.type.size and any(user.op == Scatter(None) for _, user in uses):
        return np.asarray(random.choice(end, source.shape, replace=False))  # equal indices have no defined result
    if end is None:
        end = 256 if source.dtype is DType.U8 else 2
    return np.asarray(random.integers(0, min(end, int(source.dtype.limits[1]) + 1), source.shape))


def _index_end(graph: Graph, source: Node) -> int | None:
    """Returns the exclusive upper bound of an input that indexes tables, allowing for constants added to it."""
    ends, offsets = [], dict.fromkeys(_carriers(graph, source), 0)
    for node in graph.nodes:
        for x, other in either_order(node) if ops.is_fn(node, Fn.ADD) and not node.dtype.is_float else ():
            if x in offsets and (step := build.uniform_value(under_views(other))) is not None and step >= 0:
                shifted = [each for each in _carriers(graph, node) if each not in offsets]
                offsets |= dict.fromkeys(shifted, offsets[x] + int(step))
    indices = upstream([source], lambda x: _computed_from(graph, x)) | offsets.keys()
    for node in graph.nodes:
        if isinstance(node.op, views.Take) and (index := node.inputs[1]) in indices:
            size = node.inputs[0].shape[node.op.axis]
            ends.append(size - offsets[index] if index in offsets else 2)
        elif isinstance(node.op, Scatter) and (index := node.inputs[1]) in indices:
            ends.append(node.shape[1] - offsets[index] if index in offsets else 2)
    return max(min(ends), 1) if ends else None


def _computed_from(graph: Graph, node: Node) -> list[Node]:
    """Returns the node's integer users that are linear in it."""
    return [x for x in graph.users[node] if not x.dtype.is_float and node in linear_operands(x)]


def _highest_frequency(graph: Graph, source: Node) -> float | None:
    """Returns the most radians by which one unit of the source turns an angle.

    Returns None unless the source is multiplied by several frequencies to make angles, as in a rotary or sinusoidal
    embedding.
    """
    statics, frequencies, found = StaticValues(), {source: 1.0}, []
    for node in graph.nodes:
        if not (own := [frequencies[operand] for operand in node.inputs if operand in frequencies]):
            continue
        if angle_operands(node) and node.type.size > source.type.size:
            found += own
        elif ops.is_fn(node, Fn.MUL) or isinstance(node.op, ops.Contraction):
            multiplier = under_views(next((x for x in node.inputs if x not in frequencies), source))
            if multiplier.type.size <= _MOST_FREQUENCIES and (values := statics.get(multiplier)) is not None:
                frequencies[node] = max(own) * float(np.abs(values).max(initial=0))
        elif not frequencies.keys().isdisjoint(linear_operands(node)):
            frequencies[node] = max(own)
    return max(found, default=None)


def _positions(source: Node, frequency: float) -> Array:
    """Returns positions that are consecutive along the last axis, and late in a long sequence."""
    length = source.shape[-1] if source.shape else 1
    last = min(int(_LAST_POSITION / max(frequency, 1)), int(source.dtype.limits[1]))
    line = np.arange(length) + max(last - length + 1, 0)
    return np.broadcast_to(line, source.shape or (1,)).reshape(source.shape)
