"""Bounds the attention scores under a finite mask, so that a kernel can check at run time that it may skip them.

A mask of -65,504 hides a key only while the logits are much smaller than that. A logit is at most the sum of its
query's magnitudes times the largest magnitude among the keys, which a small kernel finds first.
"""

from __future__ import annotations

import functools

from msgspec import Struct
from msgspec.structs import replace

from passlens.ir.index import Index, Var, unflatten
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import indices_under, values_under
from passlens.kernels.description import (
    AnchorResult,
    Apply,
    Attention,
    Buffer,
    Convert,
    Kernel,
    Literal,
    Load,
    Reduced,
    Reduction,
    Store,
    Value,
)
from passlens.kernels.substitution import substituted

_INCREASING = Fn.ADD, Fn.MAX, Fn.MIN, Fn.TANH  # in every argument
_ROUNDING_MARGIN = 2.0  # covers the rounding of the operands and of their sum
_MAX_PARTS, _KEYS_IN_A_PART = 16, 64


class ScoreBound(Struct, frozen=True):
    """The values from which a schedule computes, for each query, a number that no masked score exceeds."""

    ceiling: int
    query_size: int | None = None  # the schedule supplies it: the sum of a query's magnitudes
    maxima_kernel: Kernel | None = None  # runs first, and fills the last buffer with maxima over the keys


def bound_score(
    kernel: Kernel, core: Attention, score: int, largest_key: float | None
) -> tuple[Kernel, ScoreBound] | None:
    """Returns the kernel with the bound's values added, and the bound. Returns None if the score has no cheap bound.

    `largest_key` is a known limit on the keys' elements, which saves reading them.
    """
    builder = _BoundBuilder(kernel, core, largest_key)
    if (ceiling := builder.ceiling(score)) is None:
        return None
    kernel = replace(kernel, values=tuple(builder.values))
    query_size = builder.query_size if builder.query_size in values_under(kernel, [ceiling]) else None
    if not builder.maxima:
        return kernel, ScoreBound(ceiling, query_size)
    size = len(builder.maxima) * core.batch.extent * builder.parts
    kernel = replace(kernel, buffers=(*kernel.buffers, Buffer("maxima", DType.F32, size)))
    return kernel, ScoreBound(ceiling, query_size, _maxima_kernel(kernel, core, builder.maxima, builder.parts))


class _BoundBuilder:
    """Bounds a score by applying its increasing functions, rounding included, to bounds of their inputs."""

    def __init__(self, kernel: Kernel, core: Attention, largest_key: float | None) -> None:
        self._kernel, self._core, self._largest_key = kernel, core, largest_key
        self.values = list(kernel.values)
        self.maxima: list[int] = []  # the values whose maxima over the keys are loaded
        self.parts = min(ceil_div(core.key.extent, _KEYS_IN_A_PART), _MAX_PARTS)
        self.query_size = self._add(AnchorResult(DType.F32, "query size"))
        self.ceiling = functools.cache(self._ceiling)

    def _ceiling(self, number: int) -> int | None:
        kernel, core = self._kernel, self._core
        if kernel.values[number].dtype is not DType.F32:
            return None
        if number == core.logit:
            return self._logit_ceiling()
        if core.logit in values_under(kernel, [number]):
            return self._from_arguments(number)
        variables = {atom for index in indices_under(kernel, [number]) for atom in index.atoms()}
        if core.key not in variables:
            return number
        ceiling = self._from_arguments(number)
        return self._maximum(number) if ceiling is None and core.query not in variables else ceiling

    def _from_arguments(self, number: int) -> int | None:
        match value := self.values[number]:
            case Convert(to=to, argument=argument) if to.is_float:
                ceiling = self.ceiling(argument)
                return None if ceiling is None else self._add(replace(value, argument=ceiling))
            case Apply(fn=Fn.WHERE, arguments=(_, first, second)):
                return self._of_ceilings(Fn.MAX, first, second)
            case Apply(fn=fn, arguments=arguments) if fn in _INCREASING or self._scales_up_or_down(value):
                return self._of_ceilings(fn, *arguments)
        return None

    def _scales_up_or_down(self, value: Apply) -> bool:
        """Returns whether the value multiplies or divides by a positive literal."""
        candidates = {Fn.MUL: value.arguments, Fn.DIV: value.arguments[1:]}.get(value.fn, ())
        return any(isinstance(each := self.values[number], Literal) and each.value > 0 for number in candidates)

    def _of_ceilings(self, fn: Fn, *arguments: int) -> int | None:
        ceilings = [ceiling for ceiling in map(self.ceiling, arguments) if ceiling is not None]
        return self._apply(fn, *ceilings) if len(ceilings) == len(arguments) else None

    def _logit_ceiling(self) -> int:
        if self._largest_key is None:
            largest = self._maximum(self._apply(Fn.ABS, self._core.k))
        else:
            largest = self._add(Literal(DType.F32, self._largest_key))
        with_margin = self._apply(Fn.MUL, largest, self._add(Literal(DType.F32, _ROUNDING_MARGIN)))
        return self._apply(Fn.MUL, self.query_size, with_margin)

    def _maximum(self, number: int) -> int:
        batch, buffer = self._core.batch, len(self._kernel.buffers)
        first = (Index.of(batch) + len(self.maxima) * batch.extent) * self.parts
        self.maxima.append(number)
        loads = [self._add(Load(DType.F32, buffer, first + part)) for part in range(self.parts)]
        return functools.reduce(functools.partial(self._apply, Fn.MAX), loads)

    def _apply(self, fn: Fn, *arguments: int) -> int:
        return self._add(Apply(DType.F32, fn, arguments))

    def _add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1


def _maxima_kernel(kernel: Kernel, core: Attention, numbers: list[int], parts: int) -> Kernel:
    """Describes the reduction that stores each value's maximum over each part of a head's keys."""
    keys = ceil_div(core.key.extent, parts)
    row, column = Var("row", core.batch.extent * parts), Var("column", keys * core.depth.extent)
    batch, part = unflatten(Index.of(row), (core.batch.extent, parts))
    key, depth = unflatten(Index.of(column), (keys, core.depth.extent))
    # The last part wraps around to the first keys.
    position = {core.batch: batch, core.key: (part * keys + key) % core.key.extent, core.depth: depth}
    values = substituted(kernel, position).values
    reduced_values = [Reduced(DType.F32, ReduceOp.MAX, number, keeps_nan=False) for number in numbers]
    stores = [
        Store(len(kernel.buffers) - 1, Index.of(row) + at * row.extent, len(values) + at)
        for at in range(len(reduced_values))
    ]
    return Kernel(
        f"{kernel.name}_key_maxima", Reduction(row, column), kernel.buffers, (*values, *reduced_values), tuple(stores)
    )
