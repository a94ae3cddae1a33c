"""Derives symbolic dimensions from each other, where an exporter names one by a formula such as `past_length + 1`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence

from passlens.profile.record import TensorInfo

_OPERATIONS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_PARTS = (ast.BinOp, ast.Name, ast.Load, *_OPERATIONS)
_LONGEST_FORMULA = 200
# Exporters of language models mean these formulas by these names. Each applies only if the model has all the names in
# its formula. Optimum calls the mask's length `past + 1` for any number of new tokens.
_CONVENTIONS = {
    "total_sequence_length": "past_sequence_length + sequence_length",
    "past_sequence_length + 1": "past_sequence_length + sequence_length",
    "past_decoder_sequence_length + 1": "past_decoder_sequence_length + decoder_sequence_length",
    "encoder_sequence_length_out": "encoder_sequence_length",
}


class Symbols:
    """The symbolic dimensions of a model's inputs."""

    def __init__(self, inputs: Sequence[TensorInfo]) -> None:
        dims = list(dict.fromkeys(dim for value in inputs for dim in value.dims or () if isinstance(dim, str)))
        formulas = {dim: _parsed(dim) for dim in dims}
        for dim in formulas.keys() & _CONVENTIONS.keys():
            if set(_names(meant := ast.parse(_CONVENTIONS[dim], mode="eval").body)) <= formulas.keys():
                formulas[dim] = meant
        self._formulas = {dim: formula for dim, formula in formulas.items() if formula}
        self.names = list(dict.fromkeys([*dims, *(name for dim in dims for name in self.basic(dim))]))

    def basic(self, dim: str) -> list[str]:
        """Returns the plain names from which this dimension's size is computed."""
        return _names(self._formulas[dim]) if dim in self._formulas else [dim]

    def completed(self, given: Mapping[str, int]) -> dict[str, int]:
        """Returns the given sizes, plus all that can be derived from them by evaluating or solving formulas."""
        sizes = dict(given)
        for _ in self.names:  # each round finds at least one more size, until none are left
            for dim, formula in self._formulas.items():
                unknown = [name for name in _names(formula) if name not in sizes]
                if dim not in sizes and not unknown and (size := _value(formula, sizes)) >= 0:
                    sizes[dim] = size
                elif dim in sizes and len(unknown) == 1:
                    sizes |= _solved(formula, sizes[dim], unknown[0], sizes)
        return sizes


def _parsed(dim: str) -> ast.expr | None:
    """Parses a formula of names, integers and + - * /. Returns None for a plain name, which includes `batch-size`."""
    is_hyphenated = all(word.isidentifier() for word in dim.split("-"))
    if is_hyphenated or len(dim) > _LONGEST_FORMULA:
        return None
    try:
        formula = ast.parse(dim, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    parts = ast.walk(formula)
    is_plain = all(isinstance(x, _PARTS) or (isinstance(x, ast.Constant) and type(x.value) is int) for x in parts)
    return formula if is_plain and isinstance(formula, ast.BinOp) else None


def _names(formula: ast.expr) -> list[str]:
    return list(dict.fromkeys(part.id for part in ast.walk(formula) if isinstance(part, ast.Name)))


def _value(formula: ast.expr, sizes: Mapping[str, int]) -> int:
    """Evaluates a formula. A division by zero gives 0."""
    if isinstance(formula, ast.BinOp):
        left, right = _value(formula.left, sizes), _value(formula.right, sizes)
        operation = _OPERATIONS[type(formula.op)]
        return 0 if operation is operator.floordiv and not right else operation(left, right)
    return sizes[formula.id] if isinstance(formula, ast.Name) else int(ast.literal_eval(formula))


def _solved(formula: ast.expr, size: int, name: str, sizes: Mapping[str, int]) -> dict[str, int]:
    """Solves a linear formula for its one unknown name. Returns an empty dict if it cannot."""
    if any(isinstance(part, ast.Div | ast.FloorDiv) for part in ast.walk(formula)):
        return {}
    start, second = (_value(formula, {**sizes, name: probe}) for probe in (0, 1))
    guess = (size - start) // (second - start) if second != start else -1
    return {name: guess} if guess >= 0 and _value(formula, {**sizes, name: guess}) == size else {}
