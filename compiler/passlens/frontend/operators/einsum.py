"""Imports Einsum as a chain of matmuls, contracted from left to right."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from passlens.frontend.call import Call, operator
from passlens.ir import build
from passlens.ir.build import reshape
from passlens.ir.graph import Node
from passlens.ir.ops import ReduceOp, require

# An axis is labelled by its letter. An axis within an ellipsis is labelled by its negative position in the ellipsis.
Labels = list[str | int]
Term = tuple[Node, Labels]


@operator("Einsum")
def einsum(call: Call) -> Node:
    equation = call.attribute("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    subscripts = left.split(",")
    require(len(subscripts) == len(call.operands), f"'{equation}' does not fit {len(call.operands)} input(s)")
    terms = [(x, _labels(text, x.rank)) for x, text in zip(call.operands, subscripts, strict=True)]
    sizes: dict[str | int, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = build.common_shape((sizes.get(label, 1),), (size,))
    if not arrow:
        right = "..." + "".join(sorted(key for key, count in Counter(left).items() if count == 1 and key.isalpha()))
    ellipsis_rank = sum(isinstance(label, int) for label in sizes) if "..." in right else 0
    wanted = _labels(right, len(right.replace("...", "")) + ellipsis_rank)
    require(len(set(wanted)) == len(wanted) and set(wanted) <= set(sizes), f"'{equation}' has invalid output labels")

    terms = [_diagonal(build.broadcast(x, (sizes[label] for label in labels)), labels) for x, labels in terms]
    result = terms.pop(0)
    while terms:
        other = terms.pop(0)
        result = _contract(result, other, {*wanted, *(label for _, labels in terms for label in labels)})
    return _arranged(_summed(result, wanted), wanted)


def _labels(text: str, rank: int) -> Labels:
    """Returns the label of each axis of one term of the equation."""
    before, dots, after = text.partition("...")
    ellipsis_rank = rank - len(before) - len(after)
    fits = re.fullmatch("[A-Za-z]*", before + after) and (ellipsis_rank >= 0 if dots else ellipsis_rank == 0)
    require(bool(fits), f"the term '{text}' does not fit a tensor of rank {rank}")
    return [*before, *range(-ellipsis_rank, 0), *after]


def _diagonal(x: Node, labels: Labels) -> Term:
    """Takes the diagonal over each repeated label, so that the term has each label once."""
    for label, count in Counter(labels).items():
        if count > 1:
            size = x.shape[labels.index(label)]
            others = [axis for axis, name in enumerate(labels) if name != label]
            x = build.transpose(x, [*others, *(axis for axis, name in enumerate(labels) if name == label)])
            line = reshape(x, (*x.shape[: len(others)], size**count))
            x = build.slice_axis(line, len(others), 0, size, sum(size**power for power in range(count)))
            labels = [*(labels[axis] for axis in others), label]
    return x, labels


def _summed(term: Term, kept: Collection[str | int]) -> Term:
    """Sums the term over every axis whose label is not in `kept`."""
    x, labels = term
    total = build.reduce(ReduceOp.SUM, x, [axis for axis, label in enumerate(labels) if label not in kept])
    shape = [size for size, label in zip(x.shape, labels, strict=True) if label in kept]
    return reshape(total, shape), [label for label in labels if label in kept]


def _arranged(term: Term, order: Sequence[str | int]) -> Node:
    return build.transpose(term[0], map(term[1].index, order))


def _contract(first: Term, second: Term, needed: set[str | int]) -> Term:
    """Contracts two terms with one batched matmul, keeping the labels in `needed`."""
    a, b = _summed(first, needed | set(second[1])), _summed(second, needed | set(first[1]))
    sizes = dict(zip(a[1] + b[1], a[0].shape + b[0].shape, strict=True))
    batch = [label for label in a[1] if label in b[1] and label in needed]
    inner = [label for label in a[1] if label in b[1] and label not in needed]
    rows, columns = [label for label in a[1] if label not in b[1]], [label for label in b[1] if label not in a[1]]

    def matrices(term: Term, *sides: Labels) -> Node:
        shape = [*(sizes[label] for label in batch), *(math.prod(sizes[label] for label in side) for side in sides)]
        return reshape(_arranged(term, batch + sides[0] + sides[1]), shape)

    result = (build.matmul if inner else build.mul)(matrices(a, rows, inner), matrices(b, inner, columns))
    labels = batch + rows + columns
    return reshape(result, (sizes[label] for label in labels)), labels
