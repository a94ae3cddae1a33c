"""ONNX's own node tests, run through `passlens.backend` and judged by ONNX's own comparison."""

import functools
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from passlens import backend
from passlens.errors import UnsupportedError
from passlens.ir.types import DType

_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType if not dtype.is_read_only}


@functools.cache
def all_tests():
    with warnings.catch_warnings(action="ignore"):
        return {test.name.removeprefix("test_"): test for test in load_model_tests(kind="node")}


@functools.cache
def plain_tests():
    """Returns, by name, the tests whose inputs and outputs are tensors of the types that Passlens has."""
    return {
        name: test
        for name, test in all_tests().items()
        if all(x.type.tensor_type.elem_type in _TYPES for x in [*test.model.graph.input, *test.model.graph.output])
    }


def _values(items):
    """Converts tensors to arrays. Sequences and absent optionals stay as they are."""
    return [item if item is None or isinstance(item, list) else backend.as_array(item) for item in items]


def feeds_of(test, inputs):
    return dict(zip((value.name for value in test.model.graph.input), _values(inputs), strict=False))


def needs_the_host(name):
    test = all_tests()[name]
    try:
        backend.with_shape_constants(test.model, feeds_of(test, test.data_sets[0][0]))
    except UnsupportedError:
        return True
    return False


def onnx_runtime_passes(name):
    test, settings = all_tests()[name], onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(test.model.SerializeToString(), settings)
        for inputs, expected in test.data_sets:
            Runner.assert_similar_outputs(
                _values(expected), session.run(None, feeds_of(test, inputs)), test.rtol, test.atol
            )
    except Exception:  # its errors share no base class
        return False
    return True


def run(name, target, fallback=False, **options):
    """Runs a node test, and returns its outcome (passed, refused, rounding, differs or error) and its reason."""
    test = all_tests()[name]
    expected = outputs = ()
    try:
        prepared = backend.prepare(test.model, target=target, fallback=fallback, **options)
        for inputs, expected in test.data_sets:
            prepared.run(inputs)
            prepared.program.poison()
            outputs = prepared.run(inputs)
            prepared.program.close()
            prepared.program = None
            expected = _values(expected)
            Runner.assert_similar_outputs(expected, outputs, test.rtol, test.atol)
    except UnsupportedError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "rounding" if _is_half_rounding(expected, outputs) else "differs", " ".join(str(error).split())[:500]
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"[:2000]
    return "passed", ""


def _is_half_rounding(expected, outputs):
    """Returns whether float16 results differ by at most two steps.

    ONNX allows about one step, though its expected values were rounded after every operation.
    """
    pairs = list(zip(expected, outputs, strict=False))
    if not pairs or not all(isinstance(x, np.ndarray) for pair in pairs for x in pair):
        return False
    if any((a.dtype, a.shape) != (np.float16, b.shape) or b.dtype != a.dtype for a, b in pairs):
        return False
    return all(np.allclose(b.astype(float), a.astype(float), rtol=2 * 2.0**-10, atol=0) for a, b in pairs)
