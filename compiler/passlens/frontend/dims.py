"""Gives every input a static shape. A size that neither the user nor the model gives is an error, never a guess."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from passlens.errors import InputError
from passlens.frontend.symbols import Symbols
from passlens.ir.types import Shape
from passlens.profile.record import TensorInfo
from passlens.profile.record.setting import default_sizes


def bind_dims(
    inputs: Sequence[TensorInfo], input_dims: Mapping[str, Shape], dim_params: Mapping[str, int]
) -> dict[str, Shape]:
    """Returns each input's static shape, or raises an InputError that lists the flags which are still needed."""
    symbols = Symbols(inputs)
    _check_names("input", input_dims, [value.name for value in inputs])
    _check_names("symbolic dimension", dim_params, symbols.names)
    sizes = dict(dim_params)
    for value in inputs:
        if value.name in input_dims:
            _match(value, input_dims[value.name], sizes)
    sizes = _with_defaults(inputs, symbols, sizes)

    shapes: dict[str, Shape] = {}
    flags: dict[str, None] = {}
    for value in (value for value in inputs if value.is_tensor):
        dims = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in value.dims or ()]
        if value.name in input_dims:
            shapes[value.name] = input_dims[value.name]
        elif value.dims is None or None in dims:
            example = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in dims) or "N,N,..."
            flags[f"--input-dim {shlex.quote(f'{value.name}={example}')}"] = None
        else:
            for dim in (dim for dim in dims if isinstance(dim, str)):
                missing = [name for name in symbols.basic(dim) if name not in sizes] or [dim]
                flags |= {f"--dim-param {shlex.quote(f'{name}=N')}": None for name in missing}
            if len(known := tuple(dim for dim in dims if isinstance(dim, int))) == len(dims):
                shapes[value.name] = known
    if flags:
        unsized = [x for x in inputs if x.is_tensor and x.name not in shapes]
        raise InputError(
            f"The model has dimensions with no size: {_signatures(unsized)}. "
            f"Add {' '.join(flags)} with the sizes that you will run (in Python: dim_params, input_dims)."
        )
    return shapes


def _with_defaults(inputs: Sequence[TensorInfo], symbols: Symbols, given: Mapping[str, int]) -> dict[str, int]:
    """Completes the sizes from formulas, and then from the model's defaults. It checks them against its limits."""
    stated = {name: dimension for value in inputs for name, dimension in value.dimensions.items()}
    sizes = symbols.completed(given)
    for name, size in default_sizes(inputs).items():
        if name not in sizes:
            sizes = symbols.completed(sizes | {name: size})
    for name in (name for name in stated if name in sizes):
        least, most = stated[name].least, stated[name].most
        if sizes[name] < least or (most is not None and sizes[name] > most):
            limit = f"at least {least}" if sizes[name] < least else f"at most {most}"
            raise InputError(f"'{name}' is {sizes[name]}, and the model was exported for {limit}. Give another size.")
    return sizes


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
