"""Measures the errors of a program's kernels, whether it is whole, padded or in segments."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from passlens.frontend.model_file import ModelFile
from passlens.ir import ops
from passlens.ir.types import Array
from passlens.options import Precision
from passlens.profile.record.precision import LayerErrors, TensorError
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.program import Program
from passlens.runtime.segments import SegmentedProgram
from passlens.verify.compare import default_limit, is_float
from passlens.verify.example import Example
from passlens.verify.reference.answers import References
from passlens.verify.replay.by_segment import run_segments, segment_references
from passlens.verify.replay.comparable import quantisations
from passlens.verify.replay.counterparts import as_stored
from passlens.verify.replay.error_by_kernel import ErrorByKernel
from passlens.verify.verification import part_that_ran


def measure_layer_errors(
    program: Program, example: Example, precision: Precision, float_model: ModelFile | None = None
) -> LayerErrors:
    """Compares each kernel's results with the reference's, or with those of a quantised model's float model.

    Raises NoReference if no reference can run the model.
    """
    references = References(example)
    in_float = References(Example(float_model, float_model, example.inputs, {})) if float_model else None
    _ = (in_float or references).first
    measure = _Measure(default_limit(precision, example.dtypes), in_float)
    tensors = list(measure.of(program, references, example.inputs))
    return LayerErrors(tensors, float_model.name if float_model else None, references.is_quantised)


class _Measure:
    def __init__(self, limit: float, in_float: References | None) -> None:
        self._limit, self._in_float = limit, in_float

    def of(self, program: Program, references: References, own_inputs: Mapping[str, Array]) -> Iterator[TensorError]:
        """Yields a program's errors. `own_inputs` are what the segments before it have really computed."""
        example = references.example
        part, padding = part_that_ran(program, example)
        own_inputs = _with_floats_of(example.inputs, own_inputs)
        if isinstance(part, SegmentedProgram):
            ours = run_segments(part, own_inputs)
            for _, segment, answers in segment_references(part, dict(example.inputs)):
                yield from self.of(segment, answers, ours)
        elif isinstance(part, CompiledProgram):
            right_inputs = _with_floats_of(example.inputs, self._float_values(example.inputs))
            with part.held() as loaded:
                replays = ErrorByKernel(loaded, example, padding, lambda x: self._expected(references, x), self._limit)
                yield from replays.measure(right_inputs, own_inputs)

    def _expected(self, references: References, names: Collection[str]) -> dict[str, Array]:
        """Returns the real values of these tensors. A quantised one stands for the float tensor around its Q/DQ."""
        quantised = quantisations(references.example)
        if self._in_float is None:
            found = references.inner_values(names)
            for name in found.keys() & quantised.keys():
                dtype = quantised[name].dtype
                found = found | {name: quantised[name].real(as_stored(found[name], dtype, dtype), dtype)}
            return found
        aliases = {x: each.float_names for name, each in quantised.items() for x in (name, *each.float_names)}
        wanted = {alias for name in names for alias in aliases.get(name, [name])}
        scaled = {name: each for name, each in _scaled_tensors(references.example).items() if name in wanted}
        found = self._float_values(wanted | {source for source, _ in scaled.values()})
        for name, (source, factors) in scaled.items():
            if name not in found and source in found:
                found[name] = found[source] * factors
        known = {name: [x for x in (name, *aliases.get(name, ())) if x in found] for name in names}
        return {name: found[own[0]] for name, own in known.items() if own}

    def _float_values(self, names: Collection[str]) -> dict[str, Array]:
        if self._in_float is None:
            return {}
        computed = {name for node in self._in_float.example.model.proto.graph.node for name in node.output}
        wanted = computed.intersection(names)
        return self._in_float.inner_values(wanted) if wanted else {}


def _scaled_tensors(example: Example) -> dict[str, tuple[str, Array]]:
    """Returns the source and the factors of each product with a constant. Smoothing adds such tensors to a model."""
    return {
        node.output[0]: (node.input[0], factors)
        for node in example.model.proto.graph.node
        if node.op_type == "Mul" and node.input[1] in example.values
        if (factors := ops.value_of(example.values[node.input[1]])) is not None
    }


def _with_floats_of(inputs: Mapping[str, Array], others: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the inputs, with each float one replaced by its namesake among `others` if that has its shape."""
    fitting = (name for name, x in inputs.items() if name in others and is_float(x))
    return {**inputs, **{name: others[name] for name in fitting if np.shape(others[name]) == inputs[name].shape}}
