"""Gives any test model a symbolic dimension, and compares its padded graphs with its import at each single size."""

import numpy as np
import onnx

from passlens.errors import Error
from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import open_model
from passlens.ir.evaluate import evaluate_graph
from tests.support.padding import evaluate_padded, optimised, plan_of


def variants(proto, feeds):
    """Yields the model with `n` in place of one size of its first input, and that size.

    `n` stands either for every input axis of that size, or only for the first input's. Vectors of int64 become
    constants, since they are mostly shapes and axes.
    """
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    first = next(iter(feeds.values()), np.zeros(()))
    names = [name for name, x in feeds.items() if x is first or x.dtype != np.int64 or x.ndim > 1]
    choices = {
        tuple((name, at) for name in names for at, own in enumerate(feeds[name].shape) if own == size): size
        for size in first.shape
    }
    for axis, size in enumerate(first.shape):
        alike = [name for name in names if feeds[name].shape[axis : axis + 1] == (size,)]
        choices |= {tuple((name, axis) for name in chosen): size for chosen in (alike, alike[:1])}
    for axes, size in choices.items():
        model = onnx.ModelProto()
        model.CopyFrom(proto)
        graph = model.graph
        for value in [x for x in graph.input if x.name in feeds and x.name not in names]:
            graph.initializer.append(onnx.numpy_helper.from_array(feeds[value.name], value.name))
            graph.input.remove(value)
        for value in graph.input:
            for at in (at for name, at in axes if name == value.name):
                value.type.tensor_type.shape.dim[at].dim_param = "n"
        for value in graph.output:
            value.type.tensor_type.ClearField("shape")
        del graph.value_info[:]
        yield model, {name: feeds[name] for name in names}, axes, size


def count_agreeing_sizes(proto, feeds, target=None):
    """Asserts that wherever a variant is padded, it gives the result of its import at that size. Counts those sizes.

    With a target, the padded graphs go through its passes first.
    """
    count = 0
    for model, given, axes, size in variants(proto, feeds):
        if not size:
            continue
        plan = plan_of(model, {"n": f"1..{size + 3}"})
        plan = optimised(plan, target) if target else plan
        for n in sorted({1, 2, 3, size // 2 + 1, max(size - 1, 1), size, size + 1, size + 3}):
            inputs = dict(given)
            for name, axis in axes:
                inputs[name] = inputs[name].take(np.arange(n) % size, axis)
            shapes = {name: x.shape for name, x in inputs.items()}
            if all(each.capacity.point_of(shapes) is None for each in plan.padded):
                continue
            try:
                expected = evaluate_graph(import_graph(open_model(model), shapes), inputs)
            except Error as error:
                raise AssertionError(f"{axes} is padded at {n}, where the model is refused: {error}") from error
            for name, actual in evaluate_padded(plan, inputs).items():
                _assert_close(actual, expected[name], f"{name} with {axes} at {n}")
            count += 1
    return count


def _assert_close(actual, expected, where):
    """Allows only for sums in another order."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    tolerance = 0 if actual.dtype.kind in "iub" else 1e-4 if actual.itemsize > 2 else 1e-2
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), tolerance, tolerance, err_msg=where
    )
