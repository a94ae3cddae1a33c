"""Decides which padded graphs cover the ranges that a model is compiled for.

The model is imported for whole ranges at once. Where it behaves differently within a range, the range is split. Where
it needs two dimensions to be equal, they are tied. Sizes at which it cannot run are left out. If it runs at sizes for
which padding cannot be shown to be right, nothing is padded.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from passlens.errors import ModelError, UnsupportedError
from passlens.frontend.dims import GivenSizes
from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import ModelFile
from passlens.frontend.ranges.capacities import PaddedModel, Region, capacities_of, divided, pad_model
from passlens.frontend.statics import Misfit
from passlens.ir import symbolic
from passlens.ir.symbolic import Length, NeedsExactSize, SizeError, Symbol, Table, Undecided
from passlens.ir.types import Shape
from passlens.profile.record import RangeInfo
from passlens.runtime.ranges import Ranges, shapes_at

_MAX_REGIONS = 4  # each takes programs of its own
_MAX_IMPORTS = 40
_CONDITIONS_TRIED = 4

Divide = Callable[[Region], Iterable[Region]]  # gives a region's part for each capacity


class RangePlan(Struct, frozen=True):
    """The padded graphs of a model, largest first. There are none if it must be compiled for each size."""

    ranges: Ranges
    padded: list[PaddedModel]
    shapes: dict[str, Shape]  # the inputs at the size to profile: that of the example inputs, or else the largest
    sizes: GivenSizes

    def record(self) -> RangeInfo:
        """Returns the plan as a profile holds it."""
        return range_record(self.sizes, self.ranges, self.shapes, [each.capacity.dimensions for each in self.padded])


def range_record(
    given: GivenSizes, ranges: Ranges, shapes: Mapping[str, Shape], regions: Sequence[Region]
) -> RangeInfo:
    """Returns a profile's record of ranges that have these capacities, and are profiled at these shapes."""
    limits = {name: (span[0], span[-1]) for name, span in given.ranges.items()}
    axes = (zip(ranges.inputs[name], shape, strict=True) for name, shape in shapes.items())
    sizes = dict(itertools.chain.from_iterable(axes))
    profiled = {name: sizes[name] for name in limits if name in sizes}
    capacities = [{name: int(own[-1]) for name, own in region.items()} for region in regions]
    return RangeInfo(limits, profiled, dict(ranges.ties), capacities, ranges.unpadded)


class _Failure(Struct, frozen=True):
    """An import that failed. `where` describes the node, if one is known."""

    where: str
    reason: str  # a sentence that names the node
    conditions: Sequence[Table] = ()  # those by which the region could be split, the likeliest first
    is_misfit: bool = False  # the model is not valid as it stands, but may be where a condition holds
    ties: Sequence[tuple[str, str]] = ()  # dimensions that it may need to be equal


def plan_ranges(model: ModelFile, sizes: GivenSizes, on_gpu: bool = False) -> RangePlan:
    """Plans the padded graphs. Raises InputError if a dimension has no size, and the model ties it to no other."""
    planner = _Planner(model, sizes)
    planner.tie_dimensions()
    sizes = planner.sizes
    shapes = sizes.shapes()
    capacities = capacities_of(whole_region(sizes), on_gpu)
    padded, reason = planner.pad(lambda region: divided(region, capacities))
    if padded and not any(each.capacity.point_of(shapes) is not None for each in padded):
        if sizes.has_example:
            padded = []
        else:
            shapes = shapes_at(padded[0].capacity.inputs, padded[0].capacity.last_point)
    return RangePlan(ranges_of(sizes, reason), padded, shapes, sizes)


def pad_regions(model: ModelFile, sizes: GivenSizes, divide: Divide) -> tuple[list[PaddedModel], str | None]:
    """Returns the padded graphs, largest first, and why any sizes have none. No dimensions are tied."""
    return _Planner(model, sizes).pad(divide)


def whole_region(sizes: GivenSizes) -> Region:
    """Returns every size in the ranges."""
    return {name: np.arange(span.start, span.stop) for name, span in sizes.ranges.items()}


def _symbols(region: Region) -> list[Symbol]:
    return [Symbol(name, values) for name, values in region.items()]


def ranges_of(sizes: GivenSizes, unpadded: str | None) -> Ranges:
    """Returns the shapes that a program for these sizes takes."""
    limits = {name: (span[0], span[-1]) for name, span in sizes.ranges.items()}
    axes = sizes.axes()
    try:
        shapes = sizes.shapes_for({symbol.name: symbol.size() for symbol in _symbols(whole_region(sizes))})
    except SizeError:
        shapes = {}  # a formula of the dimensions has too many values, so only the dimensions themselves are checked
    for name, shape in shapes.items():
        named = ((label, size) for label, size in zip(axes[name], shape, strict=True) if isinstance(label, str))
        limits |= {label: (symbolic.least(size), symbolic.largest(size)) for label, size in named}
    return Ranges(axes, limits, dict(sizes.ties), unpadded)


class _Planner:
    def __init__(self, model: ModelFile, sizes: GivenSizes) -> None:
        self._model, self.sizes = model, sizes
        self._imports = 0
        self._known: dict[Any, PaddedModel | _Failure] = {}

    def tie_dimensions(self) -> None:
        """Ties the dimensions that the model needs to be equal. One that was given no range may be tied to a range."""
        sizes = self.sizes.with_guessed_ranges()
        region = whole_region(sizes)
        while len(region) > 1 and isinstance(failure := self._import(sizes, region), _Failure):
            if tied := next(self._helpful_ties(sizes, region, failure), None):
                sizes, region = tied
            elif failure.conditions and self._imports < _MAX_IMPORTS // 2:
                parts = self._split(sizes, region, failure)[: 1 if failure.is_misfit else 2]
                region = max(parts, key=lambda part: sum(map(len, part.values())))
            else:
                break
        self.sizes = self.sizes.tied(sizes.ties)

    def _helpful_ties(self, sizes: GivenSizes, region: Region, at: _Failure) -> Iterator[tuple[GivenSizes, Region]]:
        """Yields the ties that get the import past the node at which it failed."""
        for pair in at.ties:
            kept, tied = sorted(pair, key=list(region).index)
            fewer = {name: x for name, x in region.items() if name != tied}
            fewer[kept] = np.intersect1d(region[kept], region[tied])
            result = self._import(with_tie := sizes.tied({tied: kept}), fewer)
            if not isinstance(result, _Failure) or result.where != at.where:
                yield with_tie, fewer
            elif self._imports < _MAX_IMPORTS // 2:
                yield from self._helpful_ties(with_tie, fewer, result)

    def pad(self, divide: Divide) -> tuple[list[PaddedModel], str | None]:
        """Returns the padded graphs, and why any sizes have none."""
        regions, invalid, pending = [], None, [whole_region(self.sizes)]
        if all(isinstance(self._import(self.sizes, part), PaddedModel) for part in divide(pending[0])):
            regions, pending = pending, []  # most models need no split, and so no import for the whole ranges
        while pending:
            result = self._import(self.sizes, region := pending.pop())
            if not isinstance(result, _Failure):
                regions.append(region)
                continue
            if result.conditions and self._imports < _MAX_IMPORTS:
                holds, region = self._split(self.sizes, region, result)
                pending.append(holds)
                if not result.is_misfit:
                    pending.append(region)
                    if len(regions) + len(pending) <= _MAX_REGIONS:
                        continue
                    return [], result.reason
            if not result.is_misfit or self._is_valid(region):
                return [], result.reason
            invalid = invalid or f"The model does not run at every size. {result.reason}"
        padded = []
        for part in itertools.chain.from_iterable(map(divide, regions)):
            if isinstance(result := self._import(self.sizes, part), _Failure):
                return [], result.reason
            padded.append(result)
        return sorted(padded, key=lambda each: -each.volume), invalid

    def _split(self, sizes: GivenSizes, region: Region, failure: _Failure) -> list[Region]:
        """Splits a region by the first condition that gets the import past its failure, or else by the likeliest."""
        splits = [_split(region, condition) for condition in failure.conditions[:_CONDITIONS_TRIED]]
        for parts in splits if len(splits) > 1 else ():
            result = self._import(sizes, parts[0])
            if not isinstance(result, _Failure) or result.where != failure.where:
                return parts
        return splits[0]

    def _is_valid(self, region: Region) -> bool:
        """Returns whether the model is valid at the largest size of a region."""
        try:
            import_graph(self._model, self.sizes.shapes_for({name: int(x[-1]) for name, x in region.items()}))
        except UnsupportedError:
            return True
        except ModelError:
            return False
        return True

    def _import(self, sizes: GivenSizes, region: Region) -> PaddedModel | _Failure:
        key = tuple(sizes.ties.items()), *((name, values.tobytes()) for name, values in region.items())
        if key not in self._known:
            self._imports += 1
            symbols = _symbols(region)
            try:
                self._known[key] = pad_model(self._model, symbols, sizes.shapes_for)
            except SizeError as error:
                self._known[key] = _failure(error, symbols)
            except UnsupportedError as error:
                self._known[key] = _Failure("", f"{str(error).partition('. ')[0].rstrip('.')}.")
        return self._known[key]


def _failure(error: SizeError, symbols: Sequence[Symbol]) -> _Failure:
    where = error.where or "An input"
    if not isinstance(error, Misfit):
        conditions = [error.condition] if isinstance(error, Undecided) and len(error.condition.symbols) == 1 else []
        return _Failure(where, f"{where} {error}.", conditions)
    pairs = [pair for symbol in symbols for pair in reversed(symbol.unequal)]
    ties = list(dict.fromkeys(tie for pair in pairs if (tie := tie_of(*pair))))
    distinct = {(table.symbols, table.values.tobytes()): table for table in _conditions(pairs)}
    conditions = sorted(distinct.values(), key=lambda table: -table.values.mean())
    return _Failure(where, f"{where} {error}.", conditions, is_misfit=True, ties=ties)


def _conditions(pairs: Sequence[tuple[Length, Any]]) -> Iterator[Table]:
    """Yields, for each pair of sizes that are equal at some sizes of one dimension, which sizes those are."""
    for a, b in pairs:
        try:
            condition = symbolic.combine(np.equal, *_without_common_factors(a, b)).simplified()
        except NeedsExactSize:
            continue
        if len(condition.symbols) == 1:
            yield condition


def tie_of(first: Length, second: Any) -> tuple[str, str] | None:
    """Returns two dimensions, if the sizes are equal wherever those are."""
    a, b = _without_common_factors(first, second)
    if not (isinstance(a, Length) and isinstance(b, Length)) or len(a.symbols) > 1 or len(b.symbols) > 1:
        return None
    (one,), (other,) = a.symbols, b.symbols
    shared, in_one, in_other = np.intersect1d(one.values, other.values, return_indices=True)
    agree = np.array_equal(a.table().values[in_one], b.table().values[in_other])
    return (
        (min(one.name, other.name), max(one.name, other.name)) if one is not other and shared.size and agree else None
    )


def _without_common_factors(a: Length, b: Any) -> tuple[Any, Any]:
    others = b.factors if isinstance(b, Length) else ()
    common = tuple(x for x in a.factors if x.limits[0] > 0 and any(map(x.matches, others)))
    return (a // Length(1, common), b // Length(1, common)) if common else (a, b)


def _split(region: Region, condition: Table) -> list[Region]:
    """Returns the part of a region where a condition on one dimension holds, and the rest."""
    (symbol,), holds = condition.symbols, condition.values.astype(bool)
    return [{**region, symbol.name: symbol.values[chosen]} for chosen in (holds, ~holds)]
