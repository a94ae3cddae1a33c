"""Generated lengths fit a GroupQueryAttention whose KV cache is a buffer with room to spare."""

import numpy as np
import pytest

from passlens.frontend.model_file import open_model
from passlens.inputs.example import example_inputs
from passlens.verify.reference.session import reference_outputs
from tests.support.graphs import Model


@pytest.mark.parametrize("new", [1, 4])
@pytest.mark.parametrize(("total", "length"), [("constant", 6), ("computed", 6), ("given", 6), ("generated", 16)])
def test_the_reference_takes_them(total, length, new):
    m, angles = Model(), np.ones((16, 8), np.float32)
    tensors = *(m.input(1, new, width) for width in (32, 16, 16)), m.input(1, 1, 16, 16), m.input(1, 1, 16, 16)
    last = m.input(value=np.int32([0]), name="seqlens_k")
    if total in ("given", "generated"):
        size = m.input(value=np.int32(6), name="total")
    else:
        size = np.int32(6) if total == "constant" else m.Add(np.int32(2), np.int32(4))
    heads = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    proto = m.proto(m.microsoft("GroupQueryAttention", *tensors, last, size, angles, angles, outputs=3, **heads)[0])
    given = {"total": m.feeds["total"]} if total == "given" else {}
    inputs = example_inputs(open_model(proto), {name: x.shape for name, x in m.feeds.items()}, given)
    assert inputs["seqlens_k"].tolist() == [length - 1]
    assert reference_outputs(proto, inputs)[0] == "ONNX Runtime"
