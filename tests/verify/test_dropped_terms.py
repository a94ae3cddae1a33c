"""A compiler that drops a bias, a mask or the attention scale must not pass verification, even in fp16."""

import numpy as np
import onnx
import pytest

import passlens
from passlens.driver.loading import load
from passlens.inputs.generated import generate_inputs
from passlens.options import Options, Precision
from passlens.profile.recorder import Recorder
from passlens.verify.compare import compare, default_limit, problems
from passlens.verify.reference.session import reference_outputs
from passlens_app import resources

# Each fault turns the last node of this kind whose second operand fits into an Identity.
FAULTS = {
    "none": lambda node, value: False,
    "bias": lambda node, value: node.op_type == "Add" and value is not None and value.shape == (512,),
    "mask": lambda node, value: node.op_type == "Add" and node.input[0].startswith("Div") and value is None,
    "scale": lambda node, value: node.op_type == "Div" and node.input[0].startswith("MatMul"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_dropped_term_fails(fault):
    model = onnx.load(resources.ROOT / "samples" / "transformer.onnx")
    inputs = generate_inputs(load(model, Options(), Recorder(Options()))[2])
    assert set(np.unique(inputs["attention_mask"])) == {0, 1}
    assert 0 <= inputs["input_ids"].min() < 400 < inputs["input_ids"].max() < 500
    _, expected = reference_outputs(model, inputs)

    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in [node for node in model.graph.node if FAULTS[fault](node, values.get(node.input[-1]))][-1:]:
        node.op_type = "Identity"
        del node.input[1:]
    outputs = passlens.compile(model, target="cpu", mode="eager", precision="fp16").run(inputs)
    assert bool(problems(compare(outputs, expected, default_limit(Precision.FP16)))) is (fault != "none")
