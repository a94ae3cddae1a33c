"""Finds what a large attention combines with its logits: biases, masks and the tables that they are gathered from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from passlens.ir import ops, views
from passlens.ir.graph import Node
from passlens.ir.ops import VECTOR_ELEMENTS, Fn
from passlens.ir.sensitivity import upstream
from passlens.ir.types import compact
from passlens.passes.analysis.fused_ops import computed_by, operands_of

_LEAST_SIDE = 128  # with fewer queries or keys, an attention has too few steps for its loop's loads to matter
_SMALL_BIAS = 16  # float16 rounds such a bias by at most 2^-8, as it does the operands of a logit of that size


def scores_of(kernel: Node) -> Node | None:
    """Returns the node whose softmax a fused op takes, if that op is an attention with many queries and keys."""
    assert isinstance(kernel.op, ops.Fused)
    if kernel.op.anchor is not ops.Anchor.ATTENTION:
        return None
    (scores,) = (node.inputs[0] for node in kernel.op.body.nodes if isinstance(node.op, ops.Softmax))
    return scores if min(scores.shape[-2:]) >= _LEAST_SIDE else None


def score_operands(kernel: Node) -> set[Node]:
    """Returns the operands of a large attention that its scores read beside the logits."""
    tensors = operands_of(kernel)
    return {tensors[node] for node in _beside_logits_if_large(kernel) if node in tensors}


def gather_indices(kernel: Node) -> Iterator[Node]:
    """Yields the operands of a large attention that hold the indices of a gathered bias."""
    tensors = operands_of(kernel)
    indices = (
        views.under_views(node.inputs[1]) for node in _beside_logits_if_large(kernel) if isinstance(node.op, views.Take)
    )
    return (tensors[node] for node in indices if node in tensors)


def small_biases(kernel: Node) -> Iterator[Node]:
    """Yields the operands that a large attention only adds to its scores, and whose values are known to be small."""
    assert isinstance(kernel.op, ops.Fused)
    if not (scores := scores_of(kernel)):
        return
    for parameter, tensor in operands_of(kernel).items():
        term = parameter
        while term is not scores and (user := kernel.op.body.sole_user(term)) and term in _terms(user):
            term = user
        # Triton pipelines loads of single float32 numbers, but needs aligned vectors of a half type.
        queries, keys = scores.shape[-2:]
        has_aligned_rows = tensor.shape[-2:] == (queries, keys + -keys % VECTOR_ELEMENTS)
        if term is scores and has_aligned_rows and _is_small(tensor):
            yield tensor


def beside_logits(attention: ops.Fused) -> set[Node]:
    """Returns the nodes from which an attention computes its scores, up to its matmuls."""
    scores = (node.inputs[0] for node in attention.body.nodes if isinstance(node.op, ops.Softmax))
    return upstream(scores, lambda node: () if isinstance(node.op, ops.Contraction) else node.inputs)


def _beside_logits_if_large(kernel: Node) -> set[Node]:
    assert isinstance(kernel.op, ops.Fused)
    return beside_logits(kernel.op) if scores_of(kernel) else set()


def _terms(node: Node) -> Sequence[Node]:
    """Returns the operands that the node adds up, chooses between or only moves."""
    if ops.is_fn(node, Fn.WHERE):
        return node.inputs[1:]
    return node.inputs if ops.is_fn(node, Fn.ADD) or isinstance(node.op, views.View) else ()


def _is_small(tensor: Node) -> bool:
    """Returns whether a tensor is a constant with small values, or is gathered from one."""
    if isinstance(tensor.op, ops.Get):
        moved = upstream([computed_by(tensor)], lambda node: node.inputs[:1] if _only_moves(node) else ())
        tensor = next((outer for inner, outer in operands_of(tensor.inputs[0]).items() if inner in moved), tensor)
    value = ops.value_of(tensor)
    return value is not None and bool(np.abs(compact(value)).max() <= _SMALL_BIAS)


def _only_moves(node: Node) -> bool:
    return isinstance(node.op, views.View | views.Take) or (isinstance(node.op, views.Pad) and node.op.fill == 0)
