"""Compares each kernel's results with the reference's intermediate tensors.

An error in a result that has no counterpart among them shows in the kernels that read it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from passlens.frontend.describe import node_label
from passlens.ir import ops
from passlens.ir.fast_quantise import RoundToSteps
from passlens.ir.graph import Node
from passlens.ir.quantisation import Quantise
from passlens.ir.slices import tensors_read
from passlens.ir.types import Array, DType
from passlens.ir.views import LookUp
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.runtime.loader import LoadedProgram
from passlens.verify.compare import check_output, far_elements, is_float
from passlens.verify.distance import root_mean_square
from passlens.verify.reference.answers import References
from passlens.verify.reference.perturbation import NearTies
from passlens.verify.replay.counterparts import Counterparts, as_stored
from passlens.verify.replay.padding import Padding
from passlens.verify.replay.stepping import Stepper

# The share of a kernel's elements that may flip, or the limit if that is larger. Values of about 30 steps that are
# within float32's limit cross a boundary this often.
_FLIPPED_SHARE = 3e-3
_FEW_ELEMENTS = 1 << 16  # in a smaller tensor that share says too little, so each flip is checked
_STEPS_OF_AN_INNER_FLIP = 4  # one step of a Q/DQ pair inside a kernel may be several steps of its result
_COARSEST_STEP = 0.15  # relative to the largest value: that of float8 and int4
_SPREAD_FLIPS = 0.25  # the share of a result that a few flips before a sum may reach
_ANGLE_ERROR = 4 * 2.0**-24  # relative: a few roundings in float32


class Replace(Enum):
    """Selects the kernel results that are replaced by the reference's tensors, if they agree with them."""

    NONE = auto()
    AT_CHOICES = auto()  # the tensors that a kernel with a choice or a quantisation reads or writes
    EVERYWHERE = auto()  # all tensors, even doubtful ones; this can clear a kernel, but never passes a program


@dataclass(frozen=True)
class Result:
    """A kernel's result, and how it compares with its counterparts."""

    node: Node
    actual: Array
    agrees: bool = False
    expected: Array | None = None  # the counterpart that agrees, or else a likely one
    problem: str | None = None  # how it differs from a likely counterpart


class KernelChecker:
    """Steps through a program, and compares or replaces the kernels' results."""

    def __init__(self, loaded: LoadedProgram, references: References, limit: float, padding: Padding) -> None:
        assert isinstance(loaded.linked, LinkedProgramWithGraph)
        self._loaded, self._graph, self._references, self._limit = loaded, loaded.linked.graph, references, limit
        self.padding, kernels = padding, loaded.linked.step_numbers
        self.may_add_atomically = any(len(launches) > 1 for launches in kernels.values())  # after a zero-fill
        ties = NearTies(references.canonical_copy())
        choices = set(ties.choices) - ties.routers
        # Of a mixture of experts, only the sort chooses. A few wrong tokens in its other kernels are no flips.
        self._routed = {x for x in kernels if not ties.routers.isdisjoint(x.origin or ())}
        self._choosing = {x for x in kernels if _count_quantisations(x) or not choices.isdisjoint(x.origin or ())}
        self._choosing |= {x for x in self._routed if isinstance(x.op, ops.Fused) and x.op.anchor is ops.Anchor.SORT}
        self._before_choices = {tensor for kernel in self._choosing for tensor in tensors_read(kernel)}
        self.has_choices = bool(self._choosing)
        self._counterparts = Counterparts(loaded.linked, references.example, padding)
        self._own: set[Node] = set()  # the results of this run that have not been replaced

    def stepper(self) -> Stepper:
        """Starts a run."""
        self._own = set(self._counterparts.names)
        return Stepper(self._loaded, {**self._references.example.inputs, **self.padding.lengths})

    def outputs(self, replace: Replace) -> dict[str, Array]:
        """Runs the program, and returns its outputs."""
        stepper = self.stepper()
        for kernel in stepper.calls:
            stepper.run(kernel)
            if any(self._is_replaced(result, replace) for result in self._graph.users[kernel]):
                list(self.results(stepper, kernel, replace))
        return {name: self.padding.output(name, stepper.read(node)) for name, node in self._graph.outputs.items()}

    def results(self, stepper: Stepper, kernel: Node, replace: Replace) -> Iterator[Result]:
        """Compares each result of the kernel that has just run with its counterparts, and applies `replace`."""
        for node in self._graph.users[kernel]:
            result = Result(node, whole := stepper.read(node))
            for name in (name for name in self._counterparts.names[node] if name in self._reference):
                own = self._references.example.values[name].dtype
                placement, reference = self._counterparts.placement(node, name), self._reference[name]
                actual = placement.read(whole).reshape(reference.shape) if placement else whole
                expected = as_stored(reference.reshape(actual.shape), own, node.dtype)
                is_likely = self._counterparts.is_likely(node, name, DType.of(reference.dtype), reference.shape)
                problem = self.problem(kernel, actual, expected, replace)
                if problem is None and self._looks_at_each_flip(kernel, replace):
                    problem = self._needless_flips(name, actual, expected)
                if problem is None or (
                    is_likely and replace is Replace.EVERYWHERE and self._is_in_doubt(kernel, actual, expected)
                ):
                    result = Result(node, actual, True, expected)
                    if self._is_replaced(node, replace):
                        stepper.write(node, placement.written(whole, expected) if placement else expected)
                        self._own.discard(node)
                    break
                if is_likely:
                    result = Result(node, actual, False, expected, f"its result '{name}' {problem}")
            yield result

    def problem(self, kernel: Node, actual: Array, expected: Array, replace: Replace, small: bool = True) -> str | None:
        """Describes how a result differs, or returns None. A few flips in the kernel itself do not count.

        Without `small`, no small part of the result is checked on its own scale.
        """
        if actual.dtype != expected.dtype:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        # Small values count in the model's outputs, which are judged in full unless they are replaced.
        problem = check_output("", actual, expected, self._limit, small=small and replace is Replace.NONE).problem
        if problem and replace is not Replace.NONE and kernel in self._choosing:
            return None if self._differs_by_flips(kernel, actual, expected) else problem
        return problem

    def _is_replaced(self, result: Node, replace: Replace) -> bool:
        if replace is Replace.AT_CHOICES:
            return result.inputs[0] in self._choosing or result in self._before_choices
        return replace is Replace.EVERYWHERE

    def _differs_by_flips(self, kernel: Node, actual: Array, expected: Array) -> bool:
        """Returns whether only a few elements differ, each by no more than a flipped quantisation moves it."""
        far = far_elements(actual, expected, self._limit)
        if far.all() or np.count_nonzero(far) > math.ceil(max(self._limit, _FLIPPED_SHARE) * far.size):
            return False
        if quantisations := _count_quantisations(kernel):
            apart = np.abs(actual[far].astype(np.float64) - expected[far].astype(np.float64))
            steps = _STEPS_OF_AN_INNER_FLIP if quantisations > 1 else 1
            if not (apart <= (_COARSEST_STEP * largest(expected) if is_float(expected) else steps)).all():
                return False
        return check_output("", np.where(far, expected, actual), expected, self._limit, small=False).passed

    def _looks_at_each_flip(self, kernel: Node, replace: Replace) -> bool:
        """Returns whether each flipped value must lie near a rounding boundary.

        With `Replace.EVERYWHERE`, an earlier flip may be the cause, unless the kernel reads only replaced tensors.
        """
        if replace is Replace.NONE or _count_quantisations(kernel) != 1:
            return False
        return replace is Replace.AT_CHOICES or self._own.isdisjoint(tensors_read(kernel))

    def _needless_flips(self, name: str, actual: Array, expected: Array) -> str | None:
        """Returns a message if quantised values differ where the reference's were not near a rounding boundary."""
        if is_float(actual) or not (flipped := (actual != expected).reshape(-1)).any() or name not in self._unrounded:
            return None
        steps = self._unrounded[name].reshape(-1)
        error = self._limit * (np.abs(steps[flipped]) + root_mean_square(steps[np.isfinite(steps)]))
        count = np.count_nonzero(np.abs(steps[flipped] % 1 - 0.5) > error)
        return f"differs in {count} elements that are near no rounding boundary" if count else None

    def _is_in_doubt(self, kernel: Node, actual: Array, expected: Array) -> bool:
        """Returns whether flips that spread inside the kernel, or a sine's large angle, may explain a difference."""
        limit = max([self._limit, *(self._sine_limits.get(label, 0) for label in kernel.origin or ())])
        if is_float(actual):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            if limit > self._limit and check_output("", actual, expected, limit, small=False).passed:
                return True
        if kernel not in self._choosing and kernel not in self._routed:
            return False
        if not is_float(actual) and not _count_quantisations(kernel):
            return True
        if np.count_nonzero(far_elements(actual, expected, self._limit)) > _SPREAD_FLIPS * actual.size:
            return False
        error = check_output("", actual, expected, self._limit, small=False).relative_l2
        return not _count_quantisations(kernel) or (is_float(actual) and error is not None and error <= _FLIPPED_SHARE)

    @cached_property
    def _reference(self) -> dict[str, Array]:
        return self._references.inner_values(name for names in self._counterparts.names.values() for name in names)

    @cached_property
    def _unrounded(self) -> dict[str, Array]:
        """The reference's values before rounding, in steps, for each small QuantizeLinear result with one scale."""
        values, counterparts = (
            self._references.example.values,
            {name for names in self._counterparts.names.values() for name in names},
        )
        nodes = [
            node
            for node in self._references.example.model.proto.graph.node
            if node.op_type == "QuantizeLinear"
            and node.output[0] in counterparts
            and values[node.output[0]].type.size <= _FEW_ELEMENTS
        ]
        found = self._references.inner_values(name for node in nodes for name in node.input[:2]) if nodes else {}
        operands = {node.output[0]: (found[node.input[0]], found[node.input[1]]) for node in nodes if found}
        return {name: x.astype(np.float64) / scale.item() for name, (x, scale) in operands.items() if scale.size == 1}

    @cached_property
    def _sine_limits(self) -> dict[str, float]:
        """The error limit of each Sin and Cos node. It is the rounding error of the largest angle, in radians."""
        sines = [node for node in self._references.example.model.proto.graph.node if node.op_type in ("Sin", "Cos")]
        angles = self._references.inner_values(node.input[0] for node in sines) if sines else {}
        return {node_label(x): _ANGLE_ERROR * largest(angles[x.input[0]]) for x in sines if x.input[0] in angles}


def _count_quantisations(kernel: Node) -> int:
    """Counts the roundings to a quantised type in the kernel."""
    nodes = kernel.op.body.nodes if isinstance(kernel.op, ops.Fused) else ()
    return sum(isinstance(node.op, Quantise | RoundToSteps | LookUp) for node in nodes)


def largest(array: Array) -> float:
    """Returns the largest finite magnitude."""
    sizes = np.abs(array.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))
