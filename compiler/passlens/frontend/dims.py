"""Gives every input a shape. A size that neither the user nor the model gives is an error, never a guess."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from passlens.errors import InputError
from passlens.flags.kinds import range_of
from passlens.frontend.symbols import Symbols
from passlens.ir.types import Shape
from passlens.profile.record import TensorInfo
from passlens.profile.record.setting import default_sizes


def bind_dims(
    inputs: Sequence[TensorInfo], input_dims: Mapping[str, Shape], dim_params: Mapping[str, int | str]
) -> dict[str, Shape]:
    """Returns each input's static shape, or raises an InputError that lists the flags which are still needed.

    A dimension with a range has the size that `input_dims` gives it, or else its largest.
    """
    return GivenSizes.of(inputs, input_dims, dim_params).shapes()


@dataclass(frozen=True)
class GivenSizes:
    """The shapes, sizes, ranges and ties that the user gave for a model's inputs."""

    inputs: Sequence[TensorInfo]
    input_dims: Mapping[str, Shape]
    fixed: Mapping[str, int]
    ranges: Mapping[str, range]
    ties: Mapping[str, str]  # for a dimension that must equal another, the other's name; that one is not tied itself

    @classmethod
    def of(
        cls, inputs: Sequence[TensorInfo], input_dims: Mapping[str, Shape], dim_params: Mapping[str, int | str]
    ) -> GivenSizes:
        names = Symbols(inputs).names
        _check_names("input", input_dims, [value.name for value in inputs])
        _check_names("symbolic dimension", dim_params, names)
        fixed = {name: size for name, size in dim_params.items() if isinstance(size, int)}
        ranges = {name: sizes for name, size in dim_params.items() if (sizes := range_of(size))}
        ties = {name: str(other) for name, other in dim_params.items() if name not in (*fixed, *ranges)}
        for name, other in ties.items():
            if other not in names or other == name:
                raise InputError(
                    f"The dimension '{name}' is given as '{other}', which is no other dimension of the model. "
                    "Give it a whole number, a range such as 1..512, or the name of a dimension that it equals."
                )
        return cls(inputs, input_dims, fixed, ranges, {}).tied(ties)

    @cached_property
    def _symbols(self) -> Symbols:
        return Symbols(self.inputs)

    def tied(self, ties: Mapping[str, str]) -> GivenSizes:
        """Returns these sizes with more ties. Two ranges that are tied keep the sizes that both have."""
        roots, ranges = dict(self.ties), dict(self.ranges)
        for pair in ties.items():
            name, root = (roots.get(each, each) for each in pair)
            if name != root:
                roots = {each: root if own == name else own for each, own in roots.items()} | {name: root}
                if own := ranges.pop(name, None):
                    other = ranges.get(root, own)
                    ranges[root] = range(max(own.start, other.start), min(own.stop, other.stop))
        return dataclasses.replace(self, ranges=ranges, ties=roots)

    def with_guessed_ranges(self) -> GivenSizes:
        """Gives a range to each dimension that might turn out to be tied to one.

        Such a dimension has no size, or only one from the example inputs, which a dimension with a range has too.
        """
        symbols, example = self._symbols, self._example_sizes()
        given = self._completed({**self.fixed, **{name: sizes[-1] for name, sizes in self.ranges.items()}})
        likely = {None, *(example.get(name) for name in self.ranges)}
        settled = {*given, *self.ties, *default_sizes(self.inputs)}
        free = [x for x in symbols.names if symbols.basic(x) == [x] and x not in settled]
        widest = range(min(x.start for x in self.ranges.values()), max(x.stop for x in self.ranges.values()))
        guessed = {name: widest for name in free if example.get(name) in likely}
        return dataclasses.replace(self, ranges={**self.ranges, **guessed})

    @property
    def has_example(self) -> bool:
        """Whether a given shape has a dimension with a range."""
        return not self.ranges.keys().isdisjoint(self._example_sizes())

    def shapes(self) -> dict[str, Shape]:
        """Returns each input's static shape, as `bind_dims` does."""
        sizes = self._example_sizes()
        for name, span in self.ranges.items():
            if sizes.setdefault(name, span[-1]) not in span:
                raise InputError(
                    f"The inputs give '{name}' the size {sizes[name]}, which is outside its range of "
                    f"{span[0]}..{span[-1]}. Widen the range, or give other inputs."
                )
        sizes = self._with_defaults(self._completed(sizes))
        _check_limits(self.inputs, sizes)
        for end in (0, -1):
            _check_limits(self.inputs, self._completed({name: span[end] for name, span in self.ranges.items()}))
        return self._bound(sizes)

    def shapes_for(self, sizes: Mapping[str, int]) -> dict[str, Shape]:
        """Returns the inputs' shapes where the dimensions with ranges have these sizes, which may be lengths."""
        known = self._completed({**self.fixed, **sizes})
        basic = self._symbols.basic
        for name, size in sorted(self._example_sizes().items(), key=lambda item: basic(item[0]) != [item[0]]):
            known = known if name in known else self._completed({**known, name: size})
        shapes = {
            value.name: tuple(
                known[dim] if isinstance(dim, str) else size for dim, size in zip(dims, shape, strict=True)
            )
            for value in self.inputs
            if (shape := self.input_dims.get(value.name)) is not None and (dims := value.dims)
        }
        return self._bound(self._with_defaults(known)) | shapes

    def axes(self) -> dict[str, tuple[int | str, ...]]:
        """Returns each input's axes: a dimension's name where the size varies, and otherwise the size."""
        varying = self._completed({**self.fixed, **{name: sizes[-1] for name, sizes in self.ranges.items()}})
        symbols, dims = self._symbols, {value.name: value.dims for value in self.inputs}
        names = varying.keys() - self._completed(self.fixed).keys()

        def axis(dim: int | str | None, size: int) -> int | str:
            return dim if isinstance(dim, str) and not names.isdisjoint([dim, *symbols.basic(dim)]) else size

        return {name: tuple(map(axis, dims[name] or shape, shape)) for name, shape in self.shapes().items()}

    def _example_sizes(self) -> dict[str, int]:
        """Returns the fixed sizes, with those that the given shapes show."""
        sizes = dict(self.fixed)
        for value in self.inputs:
            if value.name in self.input_dims:
                _match(value, self.input_dims[value.name], sizes)
        return self._completed(sizes)

    def _completed(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Returns the sizes, with all that follow from them by formulas and ties."""
        symbols = self._symbols
        known = symbols.completed(sizes)
        for name, root in self.ties.items():
            if name in known and known.setdefault(root, known[name]) != known[name]:
                raise InputError(
                    f"The dimensions '{name}' and '{root}' must be equal, but are {known[name]} and {known[root]}. "
                    "Give them one size."
                )
        tied = {name: known[root] for name, root in self.ties.items() if root in known}
        return symbols.completed(known | tied) if tied else known

    def _with_defaults(self, sizes: dict[str, int]) -> dict[str, int]:
        """Returns the sizes, with the model's defaults for those that are still missing."""
        for name, size in default_sizes(self.inputs).items():
            sizes = sizes if name in sizes else self._completed(sizes | {name: size})
        return sizes

    def _bound(self, sizes: Mapping[str, int]) -> dict[str, Shape]:
        symbols = self._symbols
        shapes: dict[str, Shape] = {}
        flags: dict[str, None] = {}
        for value in (value for value in self.inputs if value.is_tensor):
            dims = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in value.dims or ()]
            if value.name in self.input_dims:
                shapes[value.name] = self.input_dims[value.name]
            elif value.dims is None or None in dims:
                example = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in dims) or "N,N,..."
                flags[f"--input-dim {shlex.quote(f'{value.name}={example}')}"] = None
            else:
                for dim in (dim for dim in dims if isinstance(dim, str)):
                    missing = [self.ties.get(name, name) for name in symbols.basic(dim) if name not in sizes] or [dim]
                    flags |= {f"--dim-param {shlex.quote(f'{name}=N')}": None for name in missing}
                known = tuple(dim for dim in dims if dim is not None and not isinstance(dim, str))
                if len(known) == len(dims):
                    shapes[value.name] = known
        if flags:
            unsized = [x for x in self.inputs if x.is_tensor and x.name not in shapes]
            raise InputError(
                f"The model has dimensions with no size: {_signatures(unsized)}. "
                f"Add {' '.join(flags)} with the sizes that you will run (in Python: dim_params, input_dims)."
            )
        return shapes


def _check_limits(inputs: Sequence[TensorInfo], sizes: Mapping[str, int]) -> None:
    """Checks sizes against the limits that the model was exported for."""
    stated = {name: dimension for value in inputs for name, dimension in value.dimensions.items()}
    for name in (name for name in stated if name in sizes):
        least, most = stated[name].least, stated[name].most
        if sizes[name] < least or (most is not None and sizes[name] > most):
            limit = f"at least {least}" if sizes[name] < least else f"at most {most}"
            raise InputError(f"'{name}' is {sizes[name]}, and the model was exported for {limit}. Give another size.")


def _signatures(inputs: Sequence[TensorInfo]) -> str:
    """Lists inputs for a message. Many inputs of one shape, such as a KV cache, are shortened to the first."""
    alike: dict[str, list[TensorInfo]] = {}
    for value in inputs:
        alike.setdefault(repr(value.dims), []).append(value)
    return "; ".join(
        f"{signature(group[0])} and {len(group) - 1} like it" if len(group) > 3 else "; ".join(map(signature, group))
        for group in alike.values()
    )


def signature(value: TensorInfo) -> str:
    """Formats an input's name and declared dimensions, such as `x [batch, 3]`."""
    dims = "..." if value.dims is None else ", ".join("?" if dim is None else str(dim) for dim in value.dims)
    return f"{value.name} [{dims}]"


def _check_names(kind: str, given: Mapping[str, object], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            others = f"Use one of: {', '.join(known)}." if known else "It has none; leave the option out."
            raise InputError(f"The model has no {kind} named '{name}'. {others}{_mistake_hint(name)}")


def _mistake_hint(name: str) -> str:
    if "=" in name:
        return " Repeat the flag for each name."
    if re.fullmatch(r"arr_\d+", name):
        return " NumPy gives that name to an array without one: write numpy.savez(file, NAME=array)."
    return ""


def _match(value: TensorInfo, shape: Shape, sizes: dict[str, int]) -> None:
    """Checks a given shape against the declared one, and adds the sizes of its symbolic dimensions to `sizes`."""
    if value.dims is None:
        return
    mismatch = f"The shape {list(shape)} does not fit the input {signature(value)}"
    if len(shape) != len(value.dims):
        raise InputError(f"{mismatch}: give {len(value.dims)} dimensions.")
    for axis, (size, dim) in enumerate(zip(shape, value.dims, strict=True)):
        if isinstance(dim, int) and dim != size:
            raise InputError(
                f"{mismatch}: the model fixes dimension {axis} at {dim}. Use that, or export it as dynamic."
            )
        if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
            raise InputError(f"{mismatch}: '{dim}' is {size} here and {sizes[dim]} elsewhere. Give it one size.")
