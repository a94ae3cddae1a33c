"""The reference gets a model's large weights without a copy of them, and gives the same answer."""

import numpy as np
import onnx
import pytest

from passlens.frontend.model_file import open_model
from passlens.verify.reference import model_copy
from passlens.verify.reference.session import Session
from tests.support.graphs import Model


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_large_weights_stay_outside_the_copy(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(model_copy, "_MOST_COPIED_ELEMENTS", 1000)
    m, columns, depth = Model(21), 4096, 256
    quantised = m.random.integers(0, 16, (columns, depth // 16, 16), np.uint8)
    scales, x = m.normal(columns, depth // 16, 1, scale=0.01, dtype=dtype), m.normal(2, depth, dtype=dtype)
    packed, sizes = (
        quantised[..., ::2] | quantised[..., 1::2] << 4,
        {"K": depth, "N": columns, "bits": 4, "block_size": 16},
    )
    proto = m.proto(y := m.MatMulNBits(m.input(value=x), packed, scales.reshape(-1), domain="com.microsoft", **sizes))
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights")

    copy = model_copy.ModelCopy(open_model(tmp_path / "m.onnx"))
    assert copy.proto.ByteSize() < 1000
    weights = ((quantised - 8.0) * scales).reshape(columns, depth)
    np.testing.assert_allclose(Session(copy).run(m.feeds).outputs[y], x @ weights.T, atol=5e-3)
