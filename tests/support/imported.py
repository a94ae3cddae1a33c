"""Checks of an importer alone. NumPy evaluates its IR, which takes milliseconds where a compile takes a second."""

import numpy as np
import pytest

from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import open_model
from passlens.ir.evaluate import evaluate_graph
from passlens.verify.reference.session import reference_outputs
from tests.support.graphs import Model


def each(*variants):
    """Runs a test once for each dict of options."""
    return pytest.mark.parametrize("options", variants, ids=lambda options: ",".join(options) or "plain")


def built(build, *arguments, opset=21, **options):
    """Returns the model that a function builds, and its inputs."""
    m = Model(opset)
    outputs = build(m, *arguments, **options)
    return m.proto(*([outputs] if isinstance(outputs, str) else outputs)), m.feeds


def evaluated(proto, feeds):
    graph = import_graph(open_model(proto), {name: value.shape for name, value in feeds.items()})
    return evaluate_graph(graph, feeds)


def assert_same(actual, expected, tolerance=2e-5):
    for (name, ours), theirs in zip(actual.items(), expected.values(), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance, err_msg=name)


def assert_as_onnx_runtime(proto, feeds, tolerance=2e-5):
    reference, expected = reference_outputs(proto, feeds)
    assert reference == "ONNX Runtime"
    assert_same(evaluated(proto, feeds), expected, tolerance)
