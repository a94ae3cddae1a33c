"""Weights that the device converts have the very bytes that the host would give them."""

import numpy as np
import pytest

from passlens.codegen.artifacts import BuildLog, BuildOptions
from passlens.codegen.triton import converter
from passlens.driver import conversion
from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.joined import JoinedWeights
from passlens.ir.types import DType, TensorType
from passlens.linking.weights import as_stored
from passlens.platforms import back_end_of
from passlens.platforms.candidate import compile_source
from passlens.runtime.device import Resources
from passlens.runtime.targets import find_target

GUARD = 64


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def weight(value, dtype, order=None):
    return Node(ops.Constant(value, TensorType(dtype, value.shape, order)))


EXTREMES = np.array([65519, 65520, -1e9, np.inf, -0.0, 3e-8, 1e-7, 1 + 2**-11, 1 + 3 * 2**-11], np.float32)
CONVERTED = {
    "in order": weight(numbers(70, 33), DType.F16),
    "at the ends of the range": weight(EXTREMES, DType.F16),
    "transposed": weight(numbers(70, 33), DType.BF16, (1, 0)),
    "transposed in the file": weight(numbers(33, 70).T, DType.F16),
    "only moved": weight(numbers(70, 33, dtype=np.float16), DType.F16, (1, 0)),
    "bytes": weight((numbers(70, 90) * 30).astype(np.int8), DType.I8, (1, 0)),
    "channels last": weight(numbers(24, 10, 3, 3), DType.F16, (0, 2, 3, 1)),
    "with unit axes": weight(numbers(40, 30, 1, 1, 1), DType.F16, (1, 2, 3, 4, 0)),
    "side by side": weight(JoinedWeights((numbers(40, 24), numbers(9, 40).T)), DType.F16, (1, 0)),
    "interleaved": weight(JoinedWeights((numbers(40, 32), numbers(32, 40).T), run=8), DType.F16, (1, 0)),
}
LEFT_TO_THE_HOST = {
    "as the file has it": weight(numbers(70, 33), DType.F32),
    "broadcast": weight(np.broadcast_to(numbers(33), (70, 33)), DType.F16),
    "sliced": weight(numbers(70, 33)[:, :20], DType.F16),
    "reversed": weight(numbers(70, 33)[::-1], DType.F16),
    "with five axes": weight(numbers(2, 3, 4, 5, 6), DType.F16),
    "with a row longer than a strip": weight(numbers(2, 2000), DType.F16),
    "double": weight(numbers(70, 33, dtype=np.float64), DType.F16),
}


@pytest.fixture(autouse=True)
def small_figures(monkeypatch):
    monkeypatch.setattr(conversion, "_STRIP_BYTES", 4096)
    monkeypatch.setattr(conversion, "_LEAST_FOR_A_WEIGHT", 1)
    monkeypatch.setattr(conversion, "_LEAST_FOR_A_CONVERTER", 1)


@pytest.mark.parametrize("name", CONVERTED)
def test_the_device_converts_as_the_host_does(name):
    node, back_end = CONVERTED[name], back_end_of(find_target("interpreter").arch)
    (types,) = conversion.worth_converting([node])
    binary = compile_source(converter.generate(*types), BuildOptions(back_end.arch, ""), BuildLog())
    device, found = back_end.open_device(), np.empty(node.type.bytes + 2 * GUARD, np.uint8)
    resources = Resources(device)
    address = resources.put(np.full_like(found, 255))
    conversion.convert(device, binary, {node: address + GUARD})
    device.download(address, found)
    resources.release()
    assert found.tobytes() == b"\xff" * GUARD + as_stored(node.op.value, node.type).tobytes() + b"\xff" * GUARD


@pytest.mark.parametrize("name", LEFT_TO_THE_HOST)
def test_what_no_converter_takes_is_left_to_the_host(name):
    assert conversion.worth_converting([LEFT_TO_THE_HOST[name]]) == {}
