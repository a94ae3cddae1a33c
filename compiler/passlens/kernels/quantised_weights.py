"""Finds int4 and int8 matmul weights that a schedule can load as whole words and scale one group at a time."""

from __future__ import annotations

import math

from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.index import Digit, Index, Position, Var
from passlens.ir.quantisation import Dequantise, Unpack
from passlens.ir.types import DType
from passlens.kernels.dataflow import indices_under
from passlens.kernels.description import Convert, Kernel, Load, Matmul, QuantisedWeights
from passlens.kernels.scalars import Scalars

VECTOR_BYTES, WORD_BITS = 16, 32
_QUANTISED_TYPES = DType.U4, DType.I4, DType.U8, DType.I8


def describe_quantised_weights(scalars: Scalars, weights: Node, position: Position) -> QuantisedWeights | None:
    """Returns the parts of the weight at a position, or None unless it is dequantised from integers in memory."""
    weights, position = views.source_of(weights, position)
    if isinstance(weights.op, views.Take):
        weights, position = views.source_of(weights.inputs[0], scalars.gathered(weights, position))
    if not isinstance(weights.op, Dequantise) or weights.inputs[0].dtype not in _QUANTISED_TYPES:
        return None
    integers, scale, zero = weights.inputs
    source, place = views.source_of(integers, position)
    if isinstance(source.op, Unpack):
        source, place = views.source_of(source.inputs[0], (*place[:-1], place[-1] // source.op.per_byte))
    if not isinstance(source.op, ops.Input) or source.dtype.bits != 8:
        return None
    centre = scalars.element(zero, position)
    if scalars.values[centre].dtype is not DType.F32:
        centre = scalars.add(Convert(DType.F32, DType.F32, centre))
    has_zero = build.uniform_value(zero) != 0
    byte = scalars.element(source, place)
    return QuantisedWeights(integers.dtype, byte, scalars.element(scale, position), centre if has_zero else None)


def terms_in_a_vector(quantised: QuantisedWeights) -> int:
    """Returns how many weights one 16-byte vector load holds."""
    return VECTOR_BYTES * 8 // quantised.dtype.bits


def terms_in_a_run(kernel: Kernel, core: Matmul) -> int | None:
    """Returns how many consecutive weights along K share a scale and a zero point, at most a vector's worth.

    Returns None unless each column's weights are whole aligned vectors along K, and such a run is whole words.
    """
    quantised = core.quantised
    if quantised is None or core.k.extent % (terms := terms_in_a_vector(quantised)):
        return None
    load, per_byte = kernel.values[quantised.byte], 8 // quantised.dtype.bits
    assert isinstance(load, Load)
    vector, byte = Var("vector", core.k.extent // terms), Var("byte", VECTOR_BYTES)
    offset = Index.of(vector) * VECTOR_BYTES + Index.of(byte)
    start = load.index.substitute({core.k: offset * per_byte}) - Index.of(byte)
    if load.guard or byte in start.atoms() or (start % VECTOR_BYTES).high:
        return None
    run = terms
    for index in indices_under(kernel, [number for number in (quantised.scale, quantised.zero) if number is not None]):
        for atom, _ in index.terms:
            if core.k in Index.of(atom).atoms():
                run = math.gcd(run, atom.divisor if isinstance(atom, Digit) and atom.base == Index.of(core.k) else 1)
    return run if run * quantised.dtype.bits >= WORD_BITS else None
