"""Decides which tensors an int8 or fp8 layer reads through Q/DQ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from onnx import helper, numpy_helper

from passlens.frontend.describe import operator_name
from passlens.ir.types import Array
from passlens.quantising.calibration import Activation, calibrate
from passlens.quantising.float_graph import Edit, FloatGraph
from passlens.quantising.layers import Layer
from passlens.quantising.options import Form
from passlens.quantising.qdq import quantised_activation, quantised_weights
from passlens.quantising.samples import Sample
from passlens.quantising.smoothing import smoothing_divisors

_MOST_HEADROOM = 2.0


class EightBits:
    """Calibrates a model, and then gives the edits that quantise each layer."""

    def __init__(
        self,
        graph: FloatGraph,
        layers: Sequence[Layer],
        form: Form,
        samples: Sequence[Sample],
        progress: Callable[[str], object],
    ) -> None:
        self._graph, self._layers, self._form = graph, layers, form
        self._shortcuts = _shortcuts(graph, layers) if form is Form.INT8 else {}
        by_channel = {layer.activation: False for layer in layers} | {x: False for x, _, _ in self._shortcuts.values()}
        if form is Form.INT8:
            by_channel |= {layer.activation: True for layer in layers if not layer.is_convolution}
        self._seen = calibrate(graph, by_channel, samples, progress)
        self._activations: dict[str, str] = {}
        self._weights: dict[tuple[str, int], str] = {}
        self._smoothed: dict[str, tuple[str, Array] | None] = {}
        uses = Counter(key for key, _ in {(layer.weights_key, layer.activation) for layer in layers})
        # Smoothing would need a copy of such weights for each activation.
        self._shared = {key for key, count in uses.items() if count > 1}

    def edits(self, layer: Layer) -> list[Edit]:
        weights, dtype = layer.weights, layer.weights.dtype
        if smoothed := None if layer.is_convolution else self._smoothing(layer):
            activation, factors = smoothed
            weights = (weights / np.expand_dims(factors, layer.output_axis)).astype(dtype)
        else:
            activation = self._quantised(layer.activation, self._seen[layer.activation], dtype)
        if layer.weights_key not in self._weights:
            name = quantised_weights(self._graph, layer.weights_name, weights, layer.output_axis, self._form)
            self._weights[layer.weights_key] = name
        edits = [Edit(layer.name, 0, activation), Edit(layer.name, 1, self._weights[layer.weights_key])]
        if layer.is_convolution and self._form is Form.INT8:
            edits += self._around_convolution(layer, activation)
        return edits

    def _quantised(self, tensor: str, seen: Activation, dtype: np.dtype[np.floating]) -> str:
        if tensor not in self._activations:
            largest = np.finfo(dtype).max
            span = (self._headroom(seen) * np.array([seen.low.min(), seen.high.max()])).clip(-largest, largest)
            self._activations[tensor] = quantised_activation(self._graph, tensor, span.astype(dtype), self._form)
        return self._activations[tensor]

    def _headroom(self, seen: Activation) -> float:
        """Returns the factor by which a range exceeds what calibration saw. Clipping costs far more than rounding.

        fp8 loses nothing by it. A matmul's int8 operand gets as much as its peak varied between the samples.
        """
        if self._form is Form.FP8:
            return _MOST_HEADROOM
        return min(seen.spread, _MOST_HEADROOM) if seen.low.ndim else 1.0

    def _smoothing(self, layer: Layer) -> tuple[str, Array] | None:
        """Returns the layer's smoothed and quantised activation with its factors, or None if it is not smoothed."""
        tensor, dtype = layer.activation, layer.weights.dtype
        if tensor not in self._smoothed:
            readers = [each for each in self._layers if each.activation == tensor and not each.is_convolution]
            seen, divisors = self._seen[tensor], None
            if self._form is Form.INT8 and self._shared.isdisjoint(each.weights_key for each in readers):
                divisors = smoothing_divisors(seen, [each.matrix for each in readers])
            self._smoothed[tensor] = None if divisors is None else self._scaled(tensor, (1 / divisors).astype(dtype))
        return self._smoothed[tensor]

    def _scaled(self, tensor: str, factors: Array) -> tuple[str, Array]:
        name, seen = self._graph.new_name(f"{tensor}_smoothed"), self._seen[tensor]
        node = helper.make_node("Mul", [tensor, f"{name}_factors"], [name], f"{name}_Mul")
        self._graph.add([node], [numpy_helper.from_array(factors, node.input[1])])
        scaled = Activation(seen.low * factors, seen.high * factors, seen.mean_square * factors**2, seen.spread)
        return self._quantised(name, scaled, factors.dtype), factors

    def _around_convolution(self, layer: Layer, activation: str) -> Iterator[Edit]:
        """Yields the edits with which the large images next to a convolution pass between kernels as int8."""
        graph, dtype = self._graph, layer.weights.dtype
        for reader in graph.readers[layer.activation]:
            if operator_name(reader) == "Add":  # a residual connection
                yield Edit(reader.name, list(reader.input).index(layer.activation), activation)
        pool = graph.producers.get(layer.activation)
        if pool and operator_name(pool) == "MaxPool" and len(graph.readers[pool.input[0]]) == 1:
            # With the range of the pooled image, this changes nothing that the convolution reads.
            yield Edit(pool.name, 0, self._quantised(pool.input[0], self._seen[layer.activation], dtype))
        if shortcut := self._shortcuts.get(layer.name):
            tensor, reader_name, position = shortcut
            yield Edit(reader_name, position, self._quantised(tensor, self._seen[tensor], dtype))


def _shortcuts(graph: FloatGraph, layers: Sequence[Layer]) -> dict[str, tuple[str, str, int]]:
    """Finds the sums of two convolutions. Returns for the later one its result, the Add, and the position there.

    The Add joins the earlier convolution's kernel, so only the later one's result is stored.
    """
    order = {layer.name: at for at, layer in enumerate(layers) if layer.is_convolution}
    found = {}
    for node in (node for node in graph.nodes if operator_name(node) == "Add"):
        sources = [graph.producers[name].name if name in graph.producers else "" for name in node.input]
        if all(source in order for source in sources):
            position = int(order[sources[1]] > order[sources[0]])
            found[sources[position]] = node.input[position], node.name, position
    return found
