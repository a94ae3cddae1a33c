"""A PyTorch model in the form that Passlens works with: named tensors in, and named tensors out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy

BATCH, SEQUENCE, PAST = sympy.symbols("batch sequence past_sequence")
HEIGHT, WIDTH, SAMPLES = sympy.symbols("height width samples")


@dataclass(frozen=True)
class Input:
    """One tensor that a model takes."""

    dims: Sequence[Any]  # integers, and SymPy expressions of the named dimensions
    make: Callable[[list[int]], Any]  # returns a valid tensor of a given shape

    def shape(self, sizes: Mapping[str, int]) -> list[int]:
        return [int(sympy.S(dim).subs({sympy.Symbol(name): sizes[name] for name in sizes})) for dim in self.dims]


@dataclass
class Model:
    """A loaded model. Its inputs and outputs have the names and the order of those of its ONNX export."""

    module: Any  # a torch.nn.Module on the CPU: `module(*tensors)` returns a tuple of tensors
    inputs: dict[str, Input]
    outputs: list[str]
    sizes: dict[str, int]  # the default size of each named dimension
    program: Any = None  # the ExportedProgram of a .pt2
    warnings: list[str] = field(default_factory=list)
    refusal: str | None = None  # why no ONNX model would compute what the module does

    def example(self, sizes: Mapping[str, int] | None = None) -> dict[str, Any]:
        """Returns valid inputs of these sizes. A dimension that is not given has its default size."""
        chosen = {**self.sizes, **(sizes or {})}
        return {name: each.make(each.shape(chosen)) for name, each in self.inputs.items()}


def as_array(tensor: Any) -> Any:
    """Converts a tensor to NumPy. A float type that NumPy lacks becomes float32, which holds it exactly."""
    with contextlib.suppress(TypeError):
        return tensor.numpy(force=True)
    return tensor.float().numpy(force=True)
