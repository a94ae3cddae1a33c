"""The edited copies of a model that the reference runs do no needless work, and hold no needless tensors."""

import numpy as np
import onnx
import pytest

from passlens.frontend.model_file import open_model
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.perturbation import NearTies
from passlens.verify.reference.session import Session
from passlens.verify.reference.upcasting import upcast
from tests.support.graphs import Model


@pytest.mark.parametrize(("dtype", "casts"), [(np.float32, 0), (np.float16, 2)])
def test_upcasting_converts_only_inputs_and_outputs(dtype, casts):
    m = Model(21)
    y = m.Tanh(m.Relu(m.Exp(m.input(value=(x := m.normal(4, 8, dtype=dtype))))))
    copy = ModelCopy(open_model(m.proto(y)))
    upcast(copy, to_double=False)
    assert sum(node.op_type == "Cast" for node in copy.graph.node) == casts
    np.testing.assert_allclose(Session(copy).run(m.feeds).outputs[y], np.tanh(np.exp(x)), rtol=2e-3)


def test_upcasting_keeps_what_only_a_subgraph_reads():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[3] x, bool c) => (float[3] y) {
            e = Exp (x)
            y = If (c) <
                then_branch = a () => (float[3] p) { p = Neg (e) }, else_branch = b () => (float[3] q) { q = Neg (x) }
            >
        }""")
    copy, x = ModelCopy(open_model(model)), np.float32([0, 1, 2])
    upcast(copy, to_double=True)
    np.testing.assert_allclose(Session(copy).run({"x": x, "c": np.array(True)}).outputs["y"], -np.exp(x), rtol=1e-6)


def test_perturbed_runs_flip_a_few_quantised_values_and_return_no_large_tensor(monkeypatch):
    m = Model(21)
    y = m.QuantizeLinear(m.input(512, 512), np.float32(0.05), np.int8(0))
    model, run, sizes = open_model(m.proto(y)), Session.run, []
    expected = Session(ModelCopy(model)).run(m.feeds).outputs[y]

    def recording(session, inputs):
        answer = run(session, inputs)
        sizes.extend(x.size for name, x in answer.outputs.items() if name != y)
        return answer

    monkeypatch.setattr(Session, "run", recording)
    flips = next(NearTies(ModelCopy(model)).runs(ModelCopy(model), m.feeds, 1e-2))[y].astype(int) - expected
    # The noise is 0.0025 * (|x| + 0.67) * sin(...), which averages 0.047 of a step.
    assert np.count_nonzero(flips) / flips.size == pytest.approx(0.047, rel=0.15)
    assert abs(flips.mean()) < 2e-3
    assert max(sizes) < expected.size / 8
