"""A small builder of ONNX models for tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Model:
    """A builder of one ONNX model.

    `m.Relu(m.input(2, 3))` adds a node and returns its output's name. Arrays and numbers become initializers.
    """

    def __init__(self, opset=17, seed=0, prefix=""):
        """A subgraph needs a `prefix` for its names."""
        self.opset, self._prefix = opset, prefix
        self.random = np.random.default_rng(seed)
        self.feeds = {}
        self._nodes, self._inputs, self._initializers = [], [], []

    def normal(self, *shape, scale=1.0, dtype=np.float32):
        return np.asarray(self.random.standard_normal(shape) * scale).astype(dtype)

    def weights(self, *shape):
        """Returns filters [K, C, ...] or a matrix [K, N], scaled to keep activations near 1."""
        fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
        return self.normal(*shape, scale=fan_in**-0.5)

    def input(self, *shape, value=None, name=None, declared=None):
        value = self.normal(*shape) if value is None else np.asarray(value)
        name = name or f"x{len(self._inputs)}"
        dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, dtype, declared or value.shape))
        self.feeds[name] = value
        return name

    def constant(self, value):
        if not isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value)
            value = value.astype(np.float32) if value.dtype == np.float64 else value
        name = f"{self._prefix}c{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add(*inputs, outputs=1, domain=None, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            label = f"{op_type}_{len(self._nodes)}"
            results = [f"{self._prefix}{label}_{number}" for number in range(outputs)]
            self._nodes.append(helper.make_node(op_type, names, results, label, domain=domain, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def microsoft(self, op_type, *inputs, **attributes):
        """Adds a node of the domain com.microsoft. None stands for an input that is left out."""
        inputs = ["" if x is None else x for x in inputs]
        return getattr(self, op_type)(*inputs, domain="com.microsoft", **attributes)

    def linear(self, x, rows, columns):
        return self.Add(self.MatMul(x, self.weights(rows, columns)), self.normal(columns, scale=0.5))

    def in_a_branch(self, build):
        """Adds an If, both of whose branches compute `build` of a model of their own."""
        models = (Model(self.opset, prefix=prefix) for prefix in "ab")
        first, second = (inner.proto(build(inner)).graph for inner in models)
        return self.If(np.array(True), then_branch=first, else_branch=second)

    def proto(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "test", self._inputs, results, self._initializers)
        versions = {node.domain: 1 for node in self._nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, path, *outputs, **options):
        onnx.save(self.proto(*outputs), path, **options)
        return str(path)
