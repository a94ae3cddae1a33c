"""Builds the parts of a gated GEMM, whose columns alternate between several matmuls or convolutions."""

from __future__ import annotations

import math

from passlens.ir import build, ops, views
from passlens.ir.graph import GraphBuilder, Node
from passlens.ir.placement import column_axis

# With tensor cores, each thread holds part of every run of this many columns, so separating the runs costs nothing.
_TENSOR_CORE_RUN = 8


def run_length(rows: int, columns: int) -> int:
    """Returns how many neighbouring columns of one matmul stay together when the weights are interleaved."""
    return _TENSOR_CORE_RUN if rows > ops.GEMV_ROWS and columns % _TENSOR_CORE_RUN == 0 else 1


def interleaved_chunks(weights: Node, axis: int, count: int, run: int) -> Node:
    """Builds a view in which the `count` equal chunks of an axis alternate in runs."""
    shape = weights.shape
    runs = build.reshape(weights, (*shape[:axis], count, shape[axis] // count // run, run, *shape[axis + 1 :]))
    return build.reshape(build.move_axis(runs, axis, axis + 1), shape)


def add_pieces(new: GraphBuilder, product: Node, count: int, run: int) -> list[Node]:
    """Builds the result of each matmul or convolution that a gated GEMM computes.

    The pieces are added to the graph at once, since fusion needs all of them before any reader.
    """
    axis = column_axis(product)
    moved = build.move_axis(product, axis, -1)
    *rows, columns = moved.shape
    matrix = build.reshape(moved, (math.prod(rows), columns))
    pieces = [new.adopt(Node(views.Piece(at, count, run), [matrix]), product.origin or ()) for at in range(count)]
    return [build.move_axis(build.reshape(piece, (*rows, columns // count)), -1, axis) for piece in pieces]
