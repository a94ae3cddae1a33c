"""Measures the error that each kernel adds, and the error that has built up at its results.

One replay gives every kernel the reference's tensors as its inputs, so that only its own error shows. Another replaces
nothing. docs/internals/verification.md says how a result is paired with a tensor of the model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from passlens.frontend.describe import node_label
from passlens.ir import codes, ops
from passlens.ir.graph import Node
from passlens.ir.sensitivity import upstream
from passlens.ir.types import Array, DType
from passlens.kernels.naming import anchor_origins
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.passes.analysis.fused_ops import matrix_operands
from passlens.profile.record.precision import TensorError
from passlens.runtime.loader import LoadedProgram
from passlens.verify.distance import distance
from passlens.verify.example import Example
from passlens.verify.replay.comparable import Comparable, candidates, quantisations
from passlens.verify.replay.counterparts import Counterparts
from passlens.verify.replay.kernel_checks import largest
from passlens.verify.replay.padding import Padding
from passlens.verify.replay.stepping import Stepper
from passlens.verify.small_values import mask_of

# Returns the real values that these tensors should have. Any that it does not know are left out.
Expected = Callable[[Collection[str]], Mapping[str, Array]]
Reading = Sequence[Comparable]

_ALIKE = 0.25  # unrelated tensors differ by about 1.4


@dataclass(frozen=True)
class _Operand:
    """A matmul's operand that is too large for the type in which it is multiplied."""

    largest: float
    dtype: str
    range: float


class ErrorByKernel:
    """The replays that measure one program's errors. `limit` is the error that rounding alone may cause."""

    def __init__(
        self, loaded: LoadedProgram, example: Example, padding: Padding, expected: Expected, limit: float
    ) -> None:
        assert isinstance(loaded.linked, LinkedProgramWithGraph)
        self._loaded, self._graph, self._padding, self._limit = loaded, loaded.linked.graph, padding, limit
        self._example, self._counterparts = example, Counterparts(loaded.linked, example, padding)
        self._makers = {name: node for node in example.model.proto.graph.node for name in node.output}
        quantised = quantisations(example)
        found = {x: list(candidates(x, self._counterparts, example, quantised)) for x in self._counterparts.names}
        self._expected = expected({part.name for readings in found.values() for each in readings for part in each})
        self._readings = {x: list(filter(self._is_known, readings)) for x, readings in found.items()}
        self._paired: dict[Node, Reading] = {}
        self._operands: dict[Node, _Operand] = {}

    def measure(self, right_inputs: Mapping[str, Array], own_inputs: Mapping[str, Array]) -> list[TensorError]:
        """Returns the errors in launch order. The two sets of inputs differ only for a model's later segments."""
        with np.errstate(all="ignore"):
            added = self._pair(right_inputs)
            if false := self._false_pairs(right_inputs, added):
                for result in false:
                    self._readings[result].remove(self._paired[result])
                added = self._pair(right_inputs)
            return list(self._records(added, self._replay(own_inputs, ())))

    def _is_known(self, reading: Reading) -> bool:
        def size(part: Comparable) -> int:
            return math.prod(part.placement.lengths) if part.placement else self._example.values[part.name].type.size

        return all(x.name in self._expected and 0 < self._expected[x.name].size == size(x) for x in reading)

    def _steps(self, inputs: Mapping[str, Array]) -> Iterator[tuple[Stepper, Node]]:
        """Runs the program, and yields each result right after its kernel has run."""
        stepper = Stepper(self._loaded, {**inputs, **self._padding.lengths})
        for kernel in stepper.calls:
            stepper.run(kernel)
            yield from ((stepper, result) for result in self._graph.users[kernel])

    def _pair(self, inputs: Mapping[str, Array]) -> dict[Comparable, float]:
        """Pairs each result with the reading that it is closest to, replaces it, and returns the errors."""
        self._paired, self._operands, errors = {}, {}, dict[Comparable, float]()
        unseen: dict[Node, _Operand] = {}  # for unpaired results, as inside a function, the overflow that led to them
        for stepper, result in self._steps(inputs):
            (kernel,), whole = result.inputs, stepper.read(result)
            closest = self._closest(result, whole) if self._readings[result] else {}
            is_lost = math.inf in closest.values() if closest else not np.isfinite(whole).all()
            earlier = (unseen[x] for x in kernel.inputs if x in unseen)
            operand = (next(earlier, None) or _too_large(stepper, kernel)) if is_lost else None
            if is_lost and not (operand or closest or self._padding.lengths):
                operand = _overflowed(stepper, result)
            if operand:
                (self._operands if closest else unseen)[result] = operand
            if closest:
                self._paired[result] = list(closest)
                errors |= closest
                self._replace(stepper, result, whole)
        return errors

    def _closest(self, result: Node, whole: Array) -> dict[Comparable, float]:
        """Returns the errors of the closest reading, or else of the one that the result should equal, if any."""
        readings, tried = self._readings[result], list[dict[Comparable, float]]()
        for reading in readings:
            tried.append({part: self._error(part, whole) for part in reading})
            if max(tried[-1].values()) <= self._limit:
                return tried[-1]
        unlike = [min(x if x < math.inf else self._unlike(part, whole) for part, x in each.items()) for each in tried]
        if min(unlike) <= _ALIKE:
            # A small term may be all that tells two tensors apart, so the likelier one wins unless it is clearly worse.
            close = max(2 * min(unlike), self._limit)
            return next(each for each, apart in zip(tried, unlike, strict=True) if apart <= close)
        first = readings[0][0]
        dtype, shape = self._example.values[first.name].dtype, self._expected[first.name].shape
        is_likely = first.columns or self._counterparts.is_likely(result, first.name, dtype, shape)
        return tried[0] if is_likely else {}

    def _unlike(self, part: Comparable, whole: Array) -> float:
        """Returns how far a result that is not finite is from a tensor, which would overflow in the same places."""
        actual = part.read(whole)
        apart = distance(actual, self._expected[part.name].astype(actual.dtype))
        return apart.error + apart.misplaced / actual.size

    def _false_pairs(self, inputs: Mapping[str, Array], added: Mapping[Comparable, float]) -> list[Node]:
        """Returns the results that are not the tensors that they were paired with, such as one with a scale moved.

        Replacing a wrong result helps the kernels that read it. Replacing one of these harms them.
        """
        doubtful = [x for x, reading in self._paired.items() if any(self._limit < added[y] < math.inf for y in reading)]
        if not doubtful:
            return []
        left = self._replay(inputs, self._paired.keys() - doubtful)
        return [x for x in doubtful if any(left[y] < added[y] / 2 and added[y] > self._limit for y in self._next(x))]

    def _next(self, result: Node) -> list[Comparable]:
        """Returns the nearest paired tensors that are computed from a result."""
        users = self._graph.users
        reached = upstream(users[result], lambda node: () if node in self._paired else users[node])
        return [part for node in reached for part in self._paired.get(node, ())]

    def _replay(self, inputs: Mapping[str, Array], replaced: Collection[Node]) -> dict[Comparable, float]:
        errors: dict[Comparable, float] = {}
        for stepper, result in self._steps(inputs):
            if result in self._paired:
                whole = stepper.read(result)
                errors |= {part: self._error(part, whole) for part in self._paired[result]}
                if result in replaced:
                    self._replace(stepper, result, whole)
        return errors

    def _replace(self, stepper: Stepper, result: Node, whole: Array) -> None:
        for part in self._paired[result]:
            whole = part.written(whole, self._expected[part.name].reshape(-1))
        stepper.write(result, whole)

    def _error(self, part: Comparable, whole: Array) -> float:
        """Returns the relative L2 error without masks, or infinity if the result is not finite where it should be."""
        actual, expected = part.read(whole), self._expected[part.name].reshape(-1)
        apart = distance(actual, expected)
        if not apart.misplaced and (mask := mask_of(expected)) is not None:
            apart = distance(actual[~mask], expected[~mask])
        return math.inf if apart.misplaced else apart.error

    def _records(
        self, added: Mapping[Comparable, float], built_up: Mapping[Comparable, float]
    ) -> Iterator[TensorError]:
        users, overflowing = self._graph.users, set[Node]()
        for result, reading in self._paired.items():
            kernel = result.inputs[0]
            before = upstream([kernel], lambda node: () if node in self._paired else node.inputs)
            after_overflow = not overflowing.isdisjoint(before - {kernel})
            unpaired = (x for x in before if isinstance(x.op, ops.Fused) and self._paired.keys().isdisjoint(users[x]))
            earlier = sorted(unpaired, key=self._graph.positions.__getitem__)
            carried = list(dict.fromkeys(name for x in earlier for name in anchor_origins(x)))
            for part in reading:
                record = TensorError(
                    part.name,
                    node_label(self._makers[part.name]) if part.name in self._makers else part.name,
                    self._anchors(part),
                    None if after_overflow else _finite(added[part]),
                    _finite(built_up[part]),
                    _largest_value(self._expected[part.name], result.dtype),
                    str(part.quantisation.dtype if part.quantisation else result.dtype),
                    part.range,
                    after_overflow=after_overflow,
                    carried=carried,
                )
                if not part.quantisation and record.largest > record.range:
                    overflowing |= {result, kernel}  # its unpaired results may hold the same values
                    record.overflows = True
                elif not after_overflow and (x := self._operands.get(result)):
                    record.largest, record.dtype, record.range = x.largest, x.dtype, x.range
                    record.overflows = record.of_operand = True
                yield record

    def _anchors(self, part: Comparable) -> list[str]:
        """Returns the anchors of a tensor's kernel. Of merged matmuls, that is the one that computes the tensor."""
        kernel = part.result.inputs[0]
        if not part.columns:
            return anchor_origins(kernel)
        inside, sources = set(self._counterparts.computed[kernel]), {part.name}
        while new := {x for name in sources & inside for x in self._makers[name].input} - sources:
            sources |= new
        labels = {node_label(self._makers[name]) for name in sources & inside}
        return [name for name in anchor_origins(kernel) if name in labels] or [node_label(self._makers[part.name])]


def _too_large(stepper: Stepper, kernel: Node) -> _Operand | None:
    """Returns the kernel's largest matmul operand, if it is beyond the range of the type that it is multiplied in."""
    assert isinstance(kernel.op, ops.Fused)
    dtypes = [node.op.operands.dtype for node in kernel.op.body.nodes if isinstance(node.op, ops.Contraction)]
    if not (half := next((dtype for dtype in dtypes if dtype.is_half), None)):
        return None
    peak = max((largest(stepper.read(x)) for x in matrix_operands(kernel) if x.dtype.is_float), default=0.0)
    return _Operand(peak, str(half), codes.largest(half)) if peak > codes.largest(half) else None


def _overflowed(stepper: Stepper, result: Node) -> _Operand | None:
    """Returns the largest value of a result by NumPy, if it is beyond the range of the type that it is stored in."""
    if not result.dtype.is_half:
        return None
    (kernel,), limit = result.inputs, codes.largest(result.dtype)
    peak = largest(stepper.by_numpy(kernel, [stepper.read(x) for x in kernel.inputs])[result])
    return _Operand(peak, str(result.dtype), limit) if peak > limit else None


def _largest_value(expected: Array, stored: DType) -> float:
    """Returns the largest magnitude. In float32 a mask is left out, since its fill is often the type's very limit."""
    mask = mask_of(expected) if stored is DType.F32 else None
    return largest(expected if mask is None else expected[~mask])


def _finite(error: float) -> float | None:
    return None if error == math.inf else float(f"{error:.4g}")
