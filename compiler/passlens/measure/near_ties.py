"""Finds the elements of a model's outputs that hinge on a near tie, which either side's rounding may decide.

The reference runs again with a little noise on the computed values that ArgMax, TopK, comparisons and the like read.
The noise is a function of the value, so equal values stay equal, and a true tie must still be broken rightly.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from passlens.frontend.describe import node_label
from passlens.ir.types import Array
from passlens.measure.model_copy import FLOAT_TYPES, ModelCopy, attributes_of
from passlens.measure.reference import Session

_CHOICES = {
    *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Shrink", "Sign", "ThresholdedRelu"),
    *("Ceil", "DynamicQuantizeLinear", "Floor", "Mod", "QuantizeLinear", "Round"),
}
# These pass their operands' very numbers on, so the noise goes in before them.
_PASSING = {
    *("Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    *("Gather", "GatherElements", "GatherND", "Pad", "Tile", "Where"),
    *("Abs", "Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu"),
}
_DEEPEST = 50  # of those, in a row
# The noise of each pair of trials, as a share of the limit on the error. The second of a pair has the other sign.
_SHARES = (0.25, 0.25, 1.0, 1.0, 2.0, 2.0)


class NearTies:
    """Edits the model."""

    def __init__(self, model: ModelCopy) -> None:
        self._model = model
        self.choices: list[str] = []  # the labels of the nodes that read noise
        self._computed = {value.name for value in model.graph.input} - model.weights.keys()
        self._producers: dict[str, onnx.NodeProto] = {}
        self._noisy: dict[str, str] = {}
        self._sizes: dict[str, str] = {}  # by tensor, the input that gives its typical size
        self._amplitude, self._frequency = self._scalar_input(), self._scalar_input()
        model.edit(self._change)

    def trials(self, inputs: Mapping[str, Array], limit: float) -> Iterator[dict[str, Array]]:
        """The model's outputs, under ever more noise."""
        self._model.expose(*self._sizes)
        session = Session(self._model)

        def run(amplitude: float, frequency: float, sizes: Mapping[str, float]) -> dict[str, Array]:
            scalars = {self._amplitude: amplitude, self._frequency: frequency, **sizes}
            return session.run({**inputs, **{name: np.array(x, np.float32) for name, x in scalars.items()}}).outputs

        plain = run(0, 0, dict.fromkeys(self._sizes.values(), 1.0))
        sizes = {name: _typical_size(plain[tensor]) for tensor, name in self._sizes.items()}
        for number, share in enumerate(_SHARES):
            for sign in (1, -1):
                yield run(sign * share * limit, (7 + number) / limit, sizes)

    def _change(self, node: onnx.NodeProto) -> None:
        if not self._computed.isdisjoint(node.input):
            self._computed.update(node.output)
            self._producers |= dict.fromkeys(node.output, copy.deepcopy(node))
        if _chooses(node) and (operands := [self._with_noise(name) for name in node.input]) != list(node.input):
            node.input[:] = operands
            self.choices.append(node_label(node))
        self._model.keep(node)

    def _with_noise(self, name: str, depth: int = 0) -> str:
        """Inputs and constants are the same for both sides, and get none."""
        model, producer = self._model, self._producers.get(name)
        if producer is None or model.types.get(name) not in FLOAT_TYPES:
            return name
        if name not in self._noisy and self._passes_on(producer) and depth < _DEEPEST:
            twin = copy.deepcopy(producer)
            twin.input[:] = [self._with_noise(operand, depth + 1) for operand in producer.input]
            if twin.input == producer.input:
                self._noisy[name] = name
            else:
                twin.output[:] = [model.new_name() for _ in producer.output]
                self._noisy |= zip(producer.output, twin.output, strict=True)
                model.keep(twin)
        if name not in self._noisy:
            self._noisy[name] = self._add_noise(name)
        return self._noisy[name]

    def _passes_on(self, node: onnx.NodeProto) -> bool:
        """A cast from floats passes on what it does not round, and one from integers is exact."""
        if node.op_type == "Cast":
            return self._model.types[node.output[0]] in (TensorProto.FLOAT, TensorProto.DOUBLE)
        return node.op_type in _PASSING

    def _add_noise(self, name: str) -> str:
        """x + (|x| + typical size) * amplitude * sin(frequency * x / typical size), and none on a whole number."""
        model, add = self._model, self._model.add
        x = add("Cast", name, to=TensorProto.FLOAT)
        size = self._sizes[x] = self._scalar_input()
        low, high = (model.constant(bound, TensorProto.FLOAT) for bound in (-1e4, 1e4))
        scaled = add("Min", add("Max", add("Div", x, size), low), high)
        wave = add("Mul", add("Sin", add("Mul", scaled, self._frequency)), self._amplitude)
        noise = add("Mul", add("Add", add("Mul", add("Abs", scaled), size), size), wave)
        has_fraction = add("Cast", add("Less", add("Floor", x), x), to=TensorProto.FLOAT)
        return add("Cast", add("Add", x, add("Mul", noise, has_fraction)), to=model.types[name])

    def _scalar_input(self) -> str:
        name = self._model.new_name()
        self._model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
        return name


def _chooses(node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return attributes_of(node)["to"] not in FLOAT_TYPES
    return node.op_type in _CHOICES or (node.op_type == "MaxPool" and len(node.output) > 1)


def _typical_size(array: Array) -> float:
    """The median, since a mask's -3.4e38 would swamp a mean."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    sizes = sizes[sizes < 1e30]
    return float(np.median(sizes)) if sizes.size else 1.0
