"""Runs the reference with a little noise, to measure how far rounding can move its outputs.

Like rounding, the noise is a function of the value. Equal values therefore stay equal, and a true tie stays a tie.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from passlens.frontend.describe import attributes_of, node_label
from passlens.frontend.functions import names_read, with_nested
from passlens.frontend.model_file import STANDARD_DOMAINS
from passlens.ir.types import Array
from passlens.verify.reference.model_copy import FLOAT_TYPES, ModelCopy
from passlens.verify.reference.session import Session
from passlens.verify.reference.upcasting import upcast

_CHOICES = {
    *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Shrink", "Sign", "ThresholdedRelu"),
    *("Ceil", "Floor", "Mod", "Round"),
}
_ROUTING = ("MoE", "QMoE")  # they choose experts by their second input
_QUANTISING = ("DynamicQuantize", "QGemm", "QLinear", "QuantizeLinear")  # how their names start
# Operators that read quantised values get the noise on a scale. That is their second input, except for these.
_SCALES = {"QLinearConcat": 0, "QLinearWhere": 2}
# These copy their operands' values unchanged, so the noise is added before them.
_PASSING = {
    *("Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    *("Gather", "GatherElements", "GatherND", "Pad", "Tile", "Where"),
    *("Abs", "Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu"),
}
_DEEPEST = 50  # the longest chain of such operators that is followed
# The noise in each pair of runs, as a share of the error limit. The second run of a pair has the opposite sign.
_SHARES = (0.25, 0.25, 1.0, 1.0, 2.0, 2.0)

# These sum their operands or amplify their errors, as do all operators of other domains.
_ARITHMETIC = {
    *("Add", "AveragePool", "CumSum", "GlobalAveragePool", "Mean", "ReduceMean", "ReduceSum", "Sub", "Sum"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    *("Attention", "DFT", "GRU", "GridSample", "LSTM", "RNN", "Resize", "RotaryEmbedding", "STFT"),
    *("Cos", "Erf", "Exp", "Gelu", "Log", "LogSoftmax", "Mish", "Mul", "Sigmoid", "Sin", "Softmax", "Softplus", "Tan"),
    *("HardSigmoid", "HardSwish", "Loop", "ReduceLogSumExp", "Scan"),
}
_MATMULS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}  # their small weights get noise too
# The tails of these functions are differences of numbers near 1, so even tiny results have float32's error at 1.
_SATURATING = {
    *("Celu", "Elu", "Erf", "Gelu", "Log", "LogSoftmax", "Mish", "Selu", "Sigmoid", "Softplus", "Swish", "Tanh"),
    *("BiasGelu", "FastGelu", "QuickGelu", "GRU", "LSTM", "RNN"),
}
_TAIL_ERROR = 2.0**-22
_NOISY_RUNS = 4
_SAMPLE = 1 << 14  # about this many of a large tensor's elements give its typical size


def quantises(node: onnx.NodeProto) -> bool:
    """Returns whether the node rounds its result to a quantised type."""
    return node.op_type.startswith(_QUANTISING)


class RoundingNoise:
    """A model edited so that its arithmetic reads operands as if they had been stored in a lower precision."""

    def __init__(self, model: ModelCopy) -> None:
        self._model = model
        self._computed = {value.name for value in model.graph.input} - model.weights.keys()
        self._noisy: dict[str, str] = {}
        self._error, self._underflow, self._tail, self._frequency = (_scalar_input(model) for _ in range(4))
        model.edit(self._change)
        upcast(model, to_double=False)

    def runs(self, inputs: Mapping[str, Array], error: float, underflow: float) -> Iterator[dict[str, Array]]:
        """Yields the outputs without noise, and then those of each noisy run."""
        session = Session(self._model)
        for number in range(_NOISY_RUNS + 1):
            sizes = {self._error: error, self._underflow: underflow, self._tail: _TAIL_ERROR}
            scalars = {name: size * bool(number) for name, size in sizes.items()} | {
                self._frequency: 1e3 * (7 + number)
            }
            yield session.run({**inputs, **_as_feeds(scalars)}).outputs

    def _change(self, node: onnx.NodeProto) -> None:
        model = self._model
        if self._computed.isdisjoint(names_read(node)) or node.op_type in ("Shape", "Size"):
            model.keep(node)
            return
        self._computed.update(node.output)
        for reader in with_nested([node]):
            self._round_operands(reader)
        results = [name for name in node.output if node.op_type in _SATURATING and model.types.get(name) in FLOAT_TYPES]
        exact = {name: model.new_name() for name in results}
        node.output[:] = [exact.get(name, name) for name in node.output]
        model.keep(node)
        for name in results:
            value = model.add("Cast", exact[name], to=TensorProto.FLOAT)
            noise = model.add("Mul", self._wave(value), self._tail)
            model.add("Cast", model.add("Add", value, noise), output=name, to=model.types[name])

    def _round_operands(self, node: onnx.NodeProto) -> None:
        """Makes arithmetic read the noisy versions of the main graph's tensors. A subgraph's own tensors get none."""
        model = self._model
        if node.op_type in _ARITHMETIC | _MATMULS or node.domain not in STANDARD_DOMAINS:
            for at, name in enumerate(node.input):
                is_rounded = name in self._computed or (node.op_type in _MATMULS and name not in model.weights)
                if is_rounded and model.types.get(name) in FLOAT_TYPES and not (node.op_type == "Resize" and at):
                    node.input[at] = self._rounded(name)

    def _rounded(self, name: str) -> str:
        """Returns x + (|x| * error + underflow) * wave. The values 0 and 1 stay exact, since masks consist of them."""
        if name not in self._noisy:
            add = self._model.add
            x = self._model.cast(name, TensorProto.FLOAT)
            size = add("Add", add("Mul", self._magnitude(x), self._error), self._underflow)
            is_large = add("Less", self._model.constant(1, TensorProto.FLOAT), add("Abs", x))
            affected = add("Max", _has_fraction(self._model, x), add("Cast", is_large, to=TensorProto.FLOAT))
            noise = add("Mul", add("Mul", size, self._wave(x)), affected)
            self._noisy[name] = _plus(self._model, x, noise, like=name)
        return self._noisy[name]

    def _wave(self, x: str) -> str:
        """Returns a value between -1 and 1 that varies quickly with the magnitude of x."""
        add = self._model.add
        return _sine(self._model, add("Log", self._magnitude(x)), self._frequency)

    def _magnitude(self, x: str) -> str:
        low, high = (self._model.constant(bound, TensorProto.FLOAT) for bound in (1e-37, 1e37))
        return self._model.add("Min", self._model.add("Max", self._model.add("Abs", x), low), high)


class NearTies:
    """A model edited so that its choices (ArgMax, TopK, comparisons, quantisation and the like) read noisy values."""

    def __init__(self, model: ModelCopy) -> None:
        self._model = model
        self.choices: list[str] = []  # the labels of the nodes that read noise
        self.routers: set[str] = set()  # those of them that go on to compute with what they chose
        self._computed = {value.name for value in model.graph.input} - model.weights.keys()
        self._producers: dict[str, onnx.NodeProto] = {}
        self._noisy: dict[str, str] = {}
        self._sizes: dict[str, str] = {}  # for each noisy tensor, the input that gives its typical size
        self._amplitude, self._frequency = _scalar_input(model), _scalar_input(model)
        model.edit(self._change)

    def runs(self, unedited: ModelCopy, inputs: Mapping[str, Array], limit: float) -> Iterator[dict[str, Array]]:
        """Yields the model's outputs under more and more noise. `unedited` is another copy of the model."""
        typical = _typical_sizes(unedited, list(self._sizes), inputs)
        sizes = {self._sizes[tensor]: size for tensor, size in typical.items()}
        upcast(self._model, to_double=False)
        session = Session(self._model)
        for number, share in enumerate(_SHARES):
            for sign in (1, -1):
                scalars = {self._amplitude: sign * share * limit, self._frequency: (7 + number) / limit, **sizes}
                yield session.run({**inputs, **_as_feeds(scalars)}).outputs

    def _change(self, node: onnx.NodeProto) -> None:
        if is_computed := not self._computed.isdisjoint(node.input):
            self._computed.update(node.output)
            self._producers |= dict.fromkeys(node.output, copy.deepcopy(node))
        if is_computed and quantises(node):
            self._perturb_quantisation(node)
        elif node.op_type in _ROUTING and (logits := self._with_noise(node.input[1])) != node.input[1]:
            node.input[1] = logits
            self.choices.append(node_label(node))
            self.routers.add(node_label(node))
        elif _chooses(node) and (operands := [self._with_noise(name) for name in node.input]) != list(node.input):
            node.input[:] = operands
            self.choices.append(node_label(node))
        self._model.keep(node)

    def _perturb_quantisation(self, node: onnx.NodeProto) -> None:
        """Adds noise to a quantising node, even on a model input, since dividing by the scale can round either way."""
        model = self._model
        if node.op_type.startswith(("QGemm", "QLinear")):
            scale = node.input[at := _SCALES.get(node.op_type, 1)]
            node.input[at] = model.add("Add", scale, model.add("Mul", scale, self._amplitude))
        elif model.types.get(node.input[0]) in FLOAT_TYPES:
            node.input[0] = self._add_noise(node.input[0], on_whole_numbers=True)
        self.choices.append(node_label(node))

    def _with_noise(self, name: str, depth: int = 0) -> str:
        """Returns a noisy version of a tensor. Inputs and constants get none, since the program has them exactly."""
        model, producer = self._model, self._producers.get(name)
        if producer is None or model.types.get(name) not in FLOAT_TYPES:
            return name
        if name not in self._noisy and self._passes_on(producer) and depth < _DEEPEST:
            noisy_node = copy.deepcopy(producer)
            noisy_node.input[:] = [self._with_noise(operand, depth + 1) for operand in producer.input]
            if noisy_node.input == producer.input:
                self._noisy[name] = name
            else:
                noisy_node.output[:] = [model.new_name() for _ in producer.output]
                self._noisy |= zip(producer.output, noisy_node.output, strict=True)
                model.keep(noisy_node)
        if name not in self._noisy:
            self._noisy[name] = self._add_noise(name)
        return self._noisy[name]

    def _passes_on(self, node: onnx.NodeProto) -> bool:
        """Returns whether the node copies its operands' values unrounded, as a cast to float32 or float64 does."""
        if node.op_type == "Cast":
            return self._model.types[node.output[0]] in (TensorProto.FLOAT, TensorProto.DOUBLE)
        return node.op_type in _PASSING

    def _add_noise(self, name: str, on_whole_numbers: bool = False) -> str:
        """Returns x + (|x| + typical size) * amplitude * sin(frequency * x / typical size)."""
        model, add = self._model, self._model.add
        x = model.cast(name, TensorProto.FLOAT)
        if name not in self._sizes:
            self._sizes[name] = _scalar_input(model)
        size = self._sizes[name]
        low, high = (model.constant(bound, TensorProto.FLOAT) for bound in (-1e4, 1e4))
        scaled = add("Min", add("Max", add("Div", x, size), low), high)
        height = add("Add", add("Abs", scaled), model.constant(1, TensorProto.FLOAT))
        noise = add("Mul", add("Mul", height, add("Mul", size, self._amplitude)), _sine(model, scaled, self._frequency))
        noise = noise if on_whole_numbers else add("Mul", noise, _has_fraction(model, x))
        return _plus(model, x, noise, like=name)


def _plus(model: ModelCopy, x: str, noise: str, like: str) -> str:
    """Adds two float32 tensors, and gives the sum the type of `like`."""
    total, code = model.add("Add", x, noise), model.types[like]
    return total if code == TensorProto.FLOAT else model.add("Cast", total, to=code)


def _sine(model: ModelCopy, x: str, frequency: str) -> str:
    """Approximates sin(frequency * x) by parabolas. ONNX Runtime's Sin uses one thread, and is slow on large angles."""
    add = model.add
    turn, half, height = (model.constant(value, TensorProto.FLOAT) for value in (2 * math.pi, 0.5, 16))
    turns = add("Mul", x, add("Div", frequency, turn))
    phase = add("Sub", half, add("Sub", turns, add("Floor", turns)))
    return add("Mul", add("Mul", phase, height), add("Sub", half, add("Abs", phase)))


def _has_fraction(model: ModelCopy, x: str) -> str:
    return model.add("Cast", model.add("Less", model.add("Floor", x), x), to=TensorProto.FLOAT)


def _scalar_input(model: ModelCopy) -> str:
    name = model.new_name()
    model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
    return name


def _as_feeds(scalars: Mapping[str, float]) -> dict[str, Array]:
    return {name: np.array(x, np.float32) for name, x in scalars.items()}


def _chooses(node: onnx.NodeProto) -> bool:
    """Returns whether the node turns floats into a discrete result, other than by quantising."""
    if node.op_type == "Cast":
        return attributes_of(node)["to"] not in FLOAT_TYPES
    return node.op_type in _CHOICES or (node.op_type == "MaxPool" and len(node.output) > 1)


def _typical_sizes(model: ModelCopy, names: list[str], inputs: Mapping[str, Array]) -> dict[str, float]:
    """Returns the typical magnitude of each tensor. Only a sample of each leaves ONNX Runtime, which bounds memory."""
    if not names:
        return {}
    samples = {name: model.new_name() for name in names}

    def sample(name: str) -> None:
        flat = model.add("Reshape", model.cast(name, TensorProto.FLOAT), model.constant([-1]))
        if model.opset < 10:  # Slice has no steps yet
            model.add("Identity", flat, output=samples[name])
            return
        # The step is odd, so that it visits every channel of the usual sizes.
        count = model.add("Shape", flat)
        half_step = model.add("Div", count, model.constant([2 * _SAMPLE]))
        step = model.add("Add", model.add("Add", half_step, half_step), model.constant([1]))
        model.add("Slice", flat, model.constant([0]), count, model.constant([0]), step, output=samples[name])

    pending = set(names)

    def change(node: onnx.NodeProto) -> None:
        for name in dict.fromkeys(node.input):
            if name in pending:
                pending.remove(name)
                sample(name)
        model.keep(node)

    model.edit(change)
    model.expose(*samples.values())
    upcast(model, to_double=False)
    outputs = Session(model).run(inputs).outputs
    return {name: _typical_size(outputs[samples[name]]) for name in names}


def _typical_size(array: Array) -> float:
    """Returns the median nonzero magnitude. A mask's -3.4e38 would swamp a mean."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    sizes = sizes[sizes < 1e30]
    return float(np.median(sizes)) if sizes.size else 1.0
