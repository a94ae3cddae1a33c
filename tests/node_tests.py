"""ONNX's own node tests, run through `passlens.backend` and judged by ONNX's own comparison."""

import functools
import warnings

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from passlens import backend
from passlens.errors import UnsupportedError
from passlens.ir.types import DType

_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}


@functools.cache
def plain_tests():
    """By name, those whose inputs and outputs are tensors of bool, integers of 8 bits or more, and floats of 16."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    return {
        test.name.removeprefix("test_"): test
        for test in tests
        if all(x.type.tensor_type.elem_type in _TYPES for x in [*test.model.graph.input, *test.model.graph.output])
    }


def run(name, target, **options):
    """The outcome (passed, refused, differs or error) and its reason."""
    test = plain_tests()[name]
    try:
        prepared = backend.prepare(test.model, target=target, **options)
        for inputs, expected in test.data_sets:
            prepared.run(inputs)
            prepared.program.poison()
            outputs = prepared.run(inputs)
            prepared.program.close()
            prepared.program = None
            Runner.assert_similar_outputs(list(map(backend.as_array, expected)), outputs, test.rtol, test.atol)
    except UnsupportedError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "differs", " ".join(str(error).split())[:500]
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"[:2000]
    return "passed", ""
