"""Names the first kernel whose result differs from the reference's, or from NumPy's evaluation of its own IR."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.slices import tensors_read
from passlens.ir.types import Array, DType
from passlens.options import Precision
from passlens.profile.record import Divergence
from passlens.runtime.compiled_program import CompiledProgram
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.replay.kernel_checks import KernelChecker, Replace, largest
from passlens.verify.replay.padding import Padding
from passlens.verify.replay.stepping import Stepper

_FP16_LARGEST = 65504
_FP16_SMALLEST_NORMAL, _FP32_SMALLEST_NORMAL = 2.0**-14, 2.0**-126
_ROUNDED = (ops.Operands.TF32, ops.Operands.F16, ops.Operands.BF16)


def first_divergence(
    program: CompiledProgram, failed: Sequence[str], error_limit: ErrorLimit, padding: Padding
) -> Divergence | None:
    """Returns the first kernel that goes wrong on the way to a failed output, or None if none is found."""
    launches = program.profile.runs[-1].launches
    with program.held() as loaded:
        checker = KernelChecker(loaded, error_limit.references, error_limit.limit, padding)
        search = _Search(checker, Replace.AT_CHOICES if checker.has_choices else Replace.NONE, error_limit.precision)
        if (found := search.first(failed)) is None:
            return None
        owners = [node for node, calls in checker.stepper().calls.items() for _ in calls]
    kernel, message = found
    launch = [launch for launch, owner in zip(launches, owners, strict=True) if owner is kernel][-1]
    return Divergence(launch.name, launch.problem, launch.onnx_nodes, message)


class _Search:
    """The search for the first diverging kernel."""

    def __init__(self, checker: KernelChecker, replace: Replace, precision: Precision) -> None:
        self._checker, self._replace, self._precision = checker, replace, precision
        self._overflows: list[Node] = []  # the results that are too large for --precision fp16, in order

    def first(self, failed: Sequence[str]) -> tuple[Node, str] | None:
        """Returns the kernel, and a description of what is wrong with its result."""
        suspects = self._suspects(stepper := self._checker.stepper())
        graph = stepper.graph
        trail = {graph.outputs[name] for name in failed if name in graph.outputs} & suspects.keys()
        for kernel in reversed(list(stepper.calls)):
            if not trail.isdisjoint(graph.users[kernel]):
                trail |= suspects.keys() & tensors_read(kernel)

        # An overflow that the reference's own values explain outranks a few lost digits before it.
        if overflowing := next((result for result in self._overflows if result in trail), None):
            return overflowing.inputs[0], suspects[overflowing] or ""

        # NumPy is slow, so only the kernels that lead to a failed output are compared with their own IR.
        stepper, found = self._checker.stepper(), None
        for kernel in stepper.calls:
            on_trail = [result for result in graph.users[kernel] if result in trail]
            is_evaluated = on_trail and not self._checker.padding.lengths  # what lies beyond a length is undefined
            operands = [stepper.read(operand) for operand in kernel.inputs] if is_evaluated else []
            stepper.run(kernel)
            if is_evaluated and (fault := self._fault(stepper, kernel, operands, on_trail)):
                return kernel, fault
            if found is None and (why := next(filter(None, map(suspects.get, on_trail)), None)):
                found = kernel, why  # unless a later kernel is wrong beyond doubt
            if self._replace is not Replace.NONE:
                list(self._checker.results(stepper, kernel, self._replace))
        return found

    def _suspects(self, stepper: Stepper) -> dict[Node, str | None]:
        """Returns the kernel results that agree with no reference tensor, each with a description if there is one."""
        suspects: dict[Node, str | None] = {}
        for kernel in stepper.calls:
            stepper.run(kernel)
            for x in (x for x in self._checker.results(stepper, kernel, self._replace) if not x.agrees):
                cause = None if x.expected is None else self._out_of_range(x.node, x.actual, x.expected)
                suspects[x.node] = cause or x.problem
                if (
                    cause
                    and self._precision is Precision.FP16
                    and x.expected is not None
                    and largest(x.expected) > _FP16_LARGEST
                ):
                    self._overflows.append(x.node)
        return suspects

    def _fault(self, stepper: Stepper, kernel: Node, operands: Sequence[Array], results: Sequence[Node]) -> str | None:
        """Describes how a kernel's results differ from NumPy's evaluation of its IR on the same operands."""
        assert isinstance(kernel.op, ops.Fused)
        body, evaluated = kernel.op.body, stepper.by_numpy(kernel, operands)
        # NumPy does not round a matmul's operands, so a right kernel differs from it in the sums that nearly cancel.
        rounds = any(isinstance(x.op, ops.Contraction) and x.op.operands in _ROUNDED for x in body.nodes)
        for result in results:
            actual, expected = stepper.read(result), evaluated[result]
            if problem := self._checker.problem(kernel, actual, expected, self._replace, small=not rounds):
                cause = self._out_of_range(result, actual, expected, operands)
                return cause or f"given its own inputs, its result {problem}"
        return None

    def _out_of_range(self, result: Node, actual: Array, expected: Array, operands: Sequence[Array] = ()) -> str | None:
        precision = self._precision
        return _overflow(precision, result, actual, expected, operands) or _underflow(precision, result, expected)


def _underflow(precision: Precision, result: Node, expected: Array) -> str | None:
    """Describes an underflow if the whole result is subnormal. A few tiny elements do not move a relative error."""
    peak = largest(expected)
    if not peak or result.dtype is DType.F64:
        return None
    if peak < _FP32_SMALLEST_NORMAL:
        name, smallest, remedy = "float32", _FP32_SMALLEST_NORMAL, "Check the model's weights and inputs"
    elif peak < _FP16_SMALLEST_NORMAL and precision is Precision.FP16:
        name, smallest, remedy = "fp16", _FP16_SMALLEST_NORMAL, "Use --precision bf16"
    elif peak < _FP16_SMALLEST_NORMAL and result.dtype is DType.F16:
        name, smallest, remedy = "fp16", _FP16_SMALLEST_NORMAL, "Export the model in bf16 or float32"
    else:
        return None
    return f"it underflows {name}: values reach only {peak:.3g}, and {name} loses digits below {smallest:.2g}. {remedy}"


def _overflow(
    precision: Precision, result: Node, actual: Array, expected: Array, operands: Sequence[Array]
) -> str | None:
    """Describes an overflow of fp16, if that is why the result is not finite."""
    if precision is not Precision.FP16 and result.dtype is not DType.F16:
        return None
    if np.isfinite(actual.astype(np.float64))[np.isfinite(expected.astype(np.float64))].all():
        return None
    peak = max(map(largest, (expected, *operands)))
    if precision is not Precision.FP16:
        return f"it overflows fp16, which ends at {_FP16_LARGEST:,}. Export the model in bf16 or float32"
    if peak <= _FP16_LARGEST:
        return None
    remedy = "Use --keep-float32 auto, or --precision bf16"
    return f"it overflows fp16: values reach {peak:.3g}, and fp16 ends at {_FP16_LARGEST:,}. {remedy}"
