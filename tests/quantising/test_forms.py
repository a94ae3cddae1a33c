"""The files that quantising writes: what they hold, and how Passlens and ONNX Runtime run them."""

import numpy as np
import onnx
import pytest

import passlens
from passlens.frontend.float_model import float_model_of
from passlens.frontend.model_file import open_model
from passlens.ir.text import to_text
from passlens.profile.record import Verdict
from passlens.quantising import writing
from passlens.verify.verification import verify_program
from tests.quantising.models import (
    attention_block,
    error_on_onnx_runtime,
    quantised,
    residual_net,
    samples_for,
    saved,
)
from tests.support.graphs import Model
from tests.support.harness import TARGETS
from tests.support.passes import after

LIMITS = {"int8": 0.06, "fp8": 0.1, "int4": 0.25}


class Written:
    """Lets `after` take a file in place of a builder."""

    def __init__(self, path):
        self.proto = lambda: onnx.load(path)


@pytest.mark.parametrize("form", LIMITS)
@pytest.mark.parametrize(
    ("build", "opset"), [(residual_net, 9), (residual_net, 21), (attention_block, 11), (attention_block, 18)]
)
def test_a_valid_file_whose_error_is_as_reported(build, opset, form, tmp_path):
    m, y = build(opset)
    model, data = saved(tmp_path, m, y)
    result = quantised(model, data, out := tmp_path / "out.onnx", form)
    onnx.shape_inference.infer_shapes(proto := onnx.load(out), check_type=True, strict_mode=True)
    assert {node.domain for node in proto.graph.node} == {""}
    assert {node.name for node in onnx.load(model).graph.node} <= {node.name for node in proto.graph.node}
    assert 0 < result.error < LIMITS[form]
    held_out = {"x": np.load(data)["x"][slice(None) if form == "int4" else slice(3, None, 4)]}
    # ONNX Runtime's own 4-bit kernel also rounds the activations.
    assert error_on_onnx_runtime(out, model, held_out) == pytest.approx(
        result.error, rel=0.3 if form == "int4" else 0.1
    )
    assert result.bytes == out.stat().st_size < result.float_bytes


@pytest.mark.parametrize(("form", "operands"), [("int8", "i8"), ("fp8", "f8e4m3fn")])
@pytest.mark.parametrize(("build", "layers", "matmuls"), [(residual_net, 5, 5), (attention_block, 4, 2)])
def test_tensor_cores_take_every_quantised_layer(build, layers, matmuls, form, operands, tmp_path):
    """Attention's three projections become one matmul."""
    result = quantised(*saved(tmp_path, *build()), out := tmp_path / "out.onnx", form)
    assert result.quantised_layers == layers
    text = to_text(after(Written(out), [], dim_params={"batch": 2}, precision="fp16"))
    assert text.count(f"operands={operands}") == matmuls
    assert text.count("operands=") == matmuls + 2 * (build is attention_block)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("build", "form"), [(residual_net, "int8"), (attention_block, "fp8"), (attention_block, "int4")]
)
def test_passlens_runs_and_verifies_it(build, form, target, tmp_path):
    quantised(*saved(tmp_path, *build()), out := tmp_path / "out.onnx", form)
    program = passlens.compile(out, target=target, mode="eager", dim_params={"batch": 2}, fallback=False)
    assert verify_program(out, program, None, {})[0].status is Verdict.PASSED
    if form == "int8":
        texts = program.profile.artifacts
        assert sum(each.uses for each in program.profile.runs[0].problems if "operands=i8" in texts[each.ir]) == 5


@pytest.mark.parametrize("form", ["int8", "fp8"])
def test_onnx_runtime_keeps_the_clamps_before_a_q(form, tmp_path):
    m = Model()
    x = m.Clip(m.MatMul(m.input(1, 4, 16, declared=["batch", 4, 16]), m.weights(16, 16)), 0.0, 6.0)
    x = m.Reshape(m.Transpose(m.Relu(m.MatMul(x, m.weights(16, 16))), perm=[0, 2, 1]), [0, 64])
    model, data = saved(tmp_path, m, m.MatMul(x, m.weights(64, 16)))
    quantised(model, data, out := tmp_path / "out.onnx", form)
    assert error_on_onnx_runtime(out, model, samples_for(m, seed=2)) < LIMITS[form]


def test_outlier_channels_are_smoothed_and_the_residual_stays_in_float(tmp_path, monkeypatch):
    files, out = saved(tmp_path, *attention_block()), tmp_path / "out.onnx"
    smoothed = quantised(*files, out).error
    nodes = onnx.load(out).graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    assert {node.op_type for node in nodes if dequantised & set(node.input)} == {"MatMul"}
    monkeypatch.setattr("passlens.quantising.eight_bits.smoothing_divisors", lambda *_: None)
    assert quantised(*files, out).error > 5 * smoothed


@pytest.mark.parametrize("form", LIMITS)
def test_a_float16_model(form, tmp_path):
    m, y = attention_block(dtype=np.float16)
    model, data = saved(tmp_path, m, y)
    error = quantised(model, data, out := tmp_path / "out.onnx", form).error
    assert error < LIMITS[form]
    assert error_on_onnx_runtime(out, model, samples_for(m, seed=2)) == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("form", LIMITS)
def test_weights_as_exporters_leave_them(form, tmp_path):
    """They are shared, behind other nodes or also read by a subgraph, and the nodes are unnamed and unsorted."""
    m, branch = Model(), Model(prefix="branch")
    x, shared, stored = m.input(1, 48, declared=["n", 48]), m.constant(m.weights(48, 48)), m.weights(48, 48)
    x = m.MatMul(m.MatMul(m.MatMul(x, shared), shared), m.Transpose(m.Identity(shared)))
    x = m.MatMul(x, m.Constant(value=onnx.numpy_helper.from_array(stored)))
    x = m.MatMul(x, m.Cast(stored.T.astype(np.float16), to=onnx.TensorProto.FLOAT))
    body = branch.proto(branch.MatMul(x, shared)).graph
    proto = m.proto(m.If(np.array(True), then_branch=body, else_branch=body))
    for node in proto.graph.node:
        node.name = ""
    proto.graph.node.reverse()
    onnx.save(proto, model := tmp_path / "float.onnx")
    np.savez(data := tmp_path / "data.npz", **samples_for(m))
    result = quantised(model, data, out := tmp_path / "out.onnx", form)
    assert result.quantised_layers == 5
    assert error_on_onnx_runtime(out, model, samples_for(m, seed=2)) < 2 * LIMITS[form]
    matrices = [each.data_type for each in onnx.load(out).graph.initializer if each.dims == [48, 48]]
    assert (len(matrices), matrices.count(onnx.TensorProto.FLOAT)) == (5, 1)


def test_metadata_survives_a_new_opset(tmp_path):
    m, y = attention_block()
    proto = m.proto(y)
    for holder in (proto, proto.graph.input[0], *proto.graph.node):
        holder.metadata_props.add(key="namespace", value="block")
    onnx.save(proto, model := tmp_path / "float.onnx")
    quantised(model, None, out := tmp_path / "out.onnx", "int4")
    written = onnx.load(out)
    kept = [written, written.graph.input[0], *(x for x in written.graph.node if x.op_type != "DequantizeLinear")]
    assert {holder.metadata_props[0].value for holder in kept} == {"block"}


@pytest.mark.parametrize("is_large", [False, True])
def test_external_data_gives_the_same_model_and_is_never_touched(is_large, tmp_path, monkeypatch):
    (source := tmp_path / "source").mkdir()
    m, y = residual_net()
    plain = quantised(*saved(tmp_path, m, y), tmp_path / "plain.onnx")
    files = saved(source, m, y, save_as_external_data=True, location="weights.bin", size_threshold=0)
    before = {path: path.read_bytes() for path in source.iterdir()}
    if is_large:
        monkeypatch.setattr(writing, "LARGEST_FILE", 1000)
    result = quantised(*files, out := tmp_path / "out.onnx")
    assert result.error == plain.error
    assert {path: path.read_bytes() for path in source.iterdir()} == before
    assert len(list(tmp_path.glob("out-*.data"))) == is_large
    assert error_on_onnx_runtime(out, tmp_path / "plain.onnx", m.feeds) == 0
    for own in before:
        with pytest.raises(passlens.Error, match="which it is made from"):
            quantised(*files, own)


def test_the_file_names_its_float_model_by_the_hash_of_its_runs(tmp_path):
    m, y = attention_block()
    model, data = saved(tmp_path, m, y, save_as_external_data=True)
    quantised(model, data, out := tmp_path / "out.onnx")
    program = passlens.compile(model, target="cpu", mode="eager", dim_params={"batch": 1})
    program.hashing.result()
    assert float_model_of(open_model(out)).digest()[0] == program.profile.runs[0].model.sha256
    assert str(tmp_path).encode() not in out.read_bytes()
    saved(tmp_path, *residual_net())
    assert float_model_of(open_model(out)) is None
