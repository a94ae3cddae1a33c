"""Walks a program kernel by kernel beside the reference.

A kernel's result is paired with the results of its ONNX nodes that have as many elements. Fusion leaves some results
with no such twin. Those are judged by what becomes of them, and against NumPy's evaluation of the kernel's own IR.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from passlens.frontend.describe import node_label
from passlens.ir import ops
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import Node
from passlens.ir.levels import CountSteps
from passlens.ir.quantisation import Quantise
from passlens.ir.types import Array, DType
from passlens.ir.views import LookUp
from passlens.linking.linker import LinkedImage
from passlens.measure.compare import check_output
from passlens.measure.references import References
from passlens.measure.stepping import Stepper
from passlens.options import Precision
from passlens.profile.record import Divergence, Launch
from passlens.runtime.loader import LoadedImage

_TWINS = 6  # of a kernel's last ONNX nodes
_STEPS_OF_AN_INNER_FLIP = 4  # as for the elements of a float result
_FP16_LARGEST = 65504
_FP16_SMALLEST_NORMAL, _FP32_SMALLEST_NORMAL = 2.0**-14, 2.0**-126


class Walk:
    def __init__(self, loaded: LoadedImage, references: References, limit: float, precision: Precision) -> None:
        assert isinstance(loaded.image, LinkedImage)
        model, values, self._inputs = references.example.model, references.example.values, references.example.inputs
        self._loaded, self._graph, self._references = loaded, loaded.image.graph, references
        self._limit, self._precision = limit, precision
        self._node_limits: Mapping[str, float] = {}
        made: dict[str, list[str]] = {}
        for node in model.proto.graph.node:
            made.setdefault(node_label(node), []).extend(name for name in node.output if name in values)
        self._twins: dict[Node, list[str]] = {}
        # The kernel that completes each ONNX result. An earlier one has only a part, such as the sum of a mean.
        self._completed_by: dict[str, Node] = {}
        for kernel in loaded.image.step_numbers:
            names = [name for label in kernel.origin or () for name in made.get(label, ())]
            self._completed_by |= dict.fromkeys(names, kernel)
            for result in self._graph.users[kernel]:
                fitting = [name for name in names if _may_be_twins(result, values[name])]
                own = [name for name, node in self._graph.outputs.items() if node is result]
                self._twins[result] = own or fitting[::-1][:_TWINS]

    @cached_property
    def _reference(self) -> dict[str, Array]:
        return self._references.inner_values(name for names in self._twins.values() for name in names)

    def follow_reference(self, node_limits: Mapping[str, float] | None = None) -> tuple[dict[str, Array], int]:
        """The outputs when every result that agrees with its twin is replaced by it, and how many were.

        A kernel with an ONNX node in `node_limits` agrees within that limit too.
        """
        self._node_limits = node_limits or {}
        stepper, results, matched = Stepper(self._loaded, self._inputs), {}, 0
        for kernel in stepper.calls:
            stepper.run(kernel)
            for result, actual, twin, _ in self._results(stepper, kernel, follow_reference=True):
                matched += twin is not None
                if result in self._graph.results:
                    results[result] = actual
        return {
            name: results[x] if x in results else stepper.read(x) for name, x in self._graph.outputs.items()
        }, matched

    def first_divergence(
        self, failed: Sequence[str], launches: Sequence[Launch], follow_reference: bool
    ) -> Divergence | None:
        """The earliest kernel from which the results leading to a failed output stop agreeing with the reference."""
        stepper, graph = Stepper(self._loaded, self._inputs), self._graph
        suspects: dict[Node, str | None] = {}  # results with no agreeing twin, and how they differ from a likely one
        for kernel in stepper.calls:
            stepper.run(kernel)
            suspects |= {x: why for x, _, twin, why in self._results(stepper, kernel, follow_reference) if twin is None}
        trail = {graph.outputs[name] for name in failed} & suspects.keys()
        for kernel in reversed(list(stepper.calls)):
            if not trail.isdisjoint(graph.users[kernel]):
                trail |= suspects.keys() & kernel.inputs

        # NumPy is slow, so only now, and only on that trail, is each kernel held against its own IR.
        stepper, found = Stepper(self._loaded, self._inputs), None
        for kernel in stepper.calls:
            on_trail = [result for result in graph.users[kernel] if result in trail]
            operands = [stepper.read(operand) for operand in kernel.inputs] if on_trail else []
            stepper.run(kernel)
            if on_trail and (fault := self._fault(stepper, kernel, operands, on_trail, follow_reference)):
                found = kernel, fault
                break
            if found is None and (why := next(filter(None, map(suspects.get, on_trail)), None)):
                found = kernel, why  # unless a later kernel is wrong beyond doubt
            list(self._results(stepper, kernel, follow_reference) if follow_reference else ())
        if found is None:
            return None
        kernel, message = found
        owners = [node for node, calls in stepper.calls.items() for _ in calls]
        launch = [launch for launch, owner in zip(launches, owners, strict=True) if owner is kernel][-1]
        return Divergence(launch.name, launch.problem, launch.onnx_nodes, message)

    def _results(
        self, stepper: Stepper, kernel: Node, follow_reference: bool
    ) -> Iterator[tuple[Node, Array, str | None, str | None]]:
        """Each result of the kernel that has run: its value, and the twin that agrees or how a likely one differs."""
        limit = max([self._limit, *(self._node_limits.get(label, 0) for label in kernel.origin or ())])
        for result in self._graph.users[kernel]:
            actual, agreeing, why = stepper.read(result), None, None
            for name in (name for name in self._twins[result] if name in self._reference):
                own = self._references.example.values[name].dtype
                expected = _as_stored(self._reference[name].reshape(result.shape), own, result.dtype)
                problem = self._problem(actual, expected, limit, follow_reference, _steps_of_a_flip(kernel))
                if problem is None:
                    agreeing = name
                    if follow_reference:
                        stepper.write(result, expected)
                    break
                if name == self._twins[result][0] and self._is_likely_twin(result, name):
                    why = self._out_of_range(result, actual, expected) or f"its result '{name}' {problem}"
            yield result, actual, agreeing, why

    def _is_likely_twin(self, result: Node, name: str) -> bool:
        """Merged products, moved scales and zero points leave results that only look like an ONNX node's."""
        expected = self._reference[name]
        same_kind = DType.of(expected.dtype).is_float == result.dtype.is_float
        is_whole = self._completed_by.get(name) is result.inputs[0]
        return result in self._graph.results or (same_kind and is_whole and expected.shape[-1:] == result.shape[-1:])

    def _fault(
        self, stepper: Stepper, kernel: Node, operands: Sequence[Array], results: Sequence[Node], quantised: bool
    ) -> str | None:
        assert isinstance(kernel.op, ops.Fused)
        body = kernel.op.body
        arguments = {
            name: x.astype(node.dtype.numpy) for (name, node), x in zip(body.inputs.items(), operands, strict=True)
        }
        evaluated = dict(zip(self._graph.users[kernel], evaluate_graph(body, arguments).values(), strict=True))
        for result in results:
            actual, expected = stepper.read(result), evaluated[result]
            if problem := self._problem(actual, expected, self._limit, quantised, _steps_of_a_flip(kernel)):
                cause = self._out_of_range(result, actual, expected, operands)
                return cause or f"given its own inputs, its result {problem}"
        return None

    def _problem(self, actual: Array, expected: Array, limit: float, quantised: bool, steps: int) -> str | None:
        if actual.dtype != expected.dtype:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        return check_output("", actual, expected, limit, quantised, steps).problem

    def _out_of_range(self, result: Node, actual: Array, expected: Array, operands: Sequence[Array] = ()) -> str | None:
        return self._overflow(result, actual, expected, operands) or self._underflow(result, expected)

    def _underflow(self, result: Node, expected: Array) -> str | None:
        """Only a result that is subnormal throughout: a few small elements do not move a relative error."""
        largest = _largest(expected)
        if not largest or result.dtype is DType.F64:
            return None
        if largest < _FP32_SMALLEST_NORMAL:
            name, smallest, remedy = "float32", _FP32_SMALLEST_NORMAL, "Check the model's weights and inputs"
        elif largest < _FP16_SMALLEST_NORMAL and self._precision is Precision.FP16:
            name, smallest, remedy = "fp16", _FP16_SMALLEST_NORMAL, "Use --precision bf16"
        elif largest < _FP16_SMALLEST_NORMAL and result.dtype is DType.F16:
            name, smallest, remedy = "fp16", _FP16_SMALLEST_NORMAL, "Export the model in bf16 or float32"
        else:
            return None
        return (
            f"it underflows {name}: values reach only {largest:.3g}, "
            f"and {name} loses digits below {smallest:.2g}. {remedy}"
        )

    def _overflow(self, result: Node, actual: Array, expected: Array, operands: Sequence[Array]) -> str | None:
        if self._precision is not Precision.FP16 and result.dtype is not DType.F16:
            return None
        if np.isfinite(actual.astype(np.float64))[np.isfinite(expected.astype(np.float64))].all():
            return None
        largest = max(map(_largest, (expected, *operands)))
        if self._precision is not Precision.FP16:
            return f"it overflows fp16, which ends at {_FP16_LARGEST:,}. Export the model in bf16 or float32"
        if largest <= _FP16_LARGEST:
            return None
        return (
            f"it overflows fp16: values reach {largest:.3g}, and fp16 ends at {_FP16_LARGEST:,}. Use --precision bf16"
        )


def _as_stored(value: Array, own: DType, stored: DType) -> Array:
    """A tensor of the model's `own` type, in the form in which kernels keep its levels."""
    if own.is_coded and value.dtype == np.uint8:
        value = value.view(own.numpy)  # ONNX Runtime gives a float8 as its code
    if (own, stored) == (DType.U8, DType.I8):
        return (value ^ 128).view(np.int8)
    if (own, stored) == (DType.F8E4M3FN, DType.F8E4M3FNUZ):
        return (value.astype(np.float32) / 2).astype(stored.numpy)
    return value


def _steps_of_a_flip(kernel: Node) -> int:
    """How far one flip may move a level that the kernel stores. An inner quantiser's step may be several of those."""
    assert isinstance(kernel.op, ops.Fused)
    rounding = [node for node in kernel.op.body.nodes if isinstance(node.op, Quantise | CountSteps | LookUp)]
    return _STEPS_OF_AN_INNER_FLIP if len(rounding) > 1 else 1


def _may_be_twins(result: Node, value: Node) -> bool:
    """Levels are held against levels only, which spares the reference several float tensors for each."""
    return value.type.size == result.type.size and (result.dtype.size > 1 or value.dtype.size == 1)


def _largest(array: Array) -> float:
    sizes = np.abs(array.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))
