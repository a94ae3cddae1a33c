"""`passlens quantize`: its calibration data, its error limit and what it refuses."""

import json

import numpy as np
import onnx
import pytest

from passlens.errors import InputError
from passlens.frontend.model_file import open_model
from passlens.quantising.samples import read_samples
from tests.quantising.models import attention_block, error_on_onnx_runtime, quantised, residual_net, samples_for, saved
from tests.support.graphs import Model


@pytest.fixture
def files(tmp_path):
    return *saved(tmp_path, *attention_block()), tmp_path / "out.onnx"


def test_it_says_what_it_did(files, command):
    model, data, out = files
    status, text, _ = command("quantize", model, "--form", "int8", "--calibration", data, "-o", out)
    assert status == 0
    assert "Quantised 4 layers to int8, calibrated on 24 samples." in text
    assert "on 8 held-out samples." in text
    status, _, error = command("quantize", out, "--form", "int4", "-o", out.with_name("again.onnx"))
    assert (status, "already in int8. Quantise its float model, float.onnx" in error) == (2, True)


def test_it_names_the_layers_that_the_form_does_not_cover(tmp_path):
    model, data = saved(tmp_path, *residual_net())
    depthwise = [node.name for node in onnx.load(model).graph.node if node.op_type == "Conv"][-1]
    sentences = quantised(model, data, tmp_path / "int8.onnx").sentences()
    assert f"Left in float, since Passlens cannot quantise them to int8: {depthwise}." in sentences
    assert not quantised(model, data, tmp_path / "int4.onnx", "int4").uncovered


def test_it_names_the_experts_that_it_leaves_in_float(tmp_path):
    """They are nearly all of such a model's weights."""
    m = Model(21)
    x = m.input(6, 32)
    logits = m.MatMul(x, m.weights(32, 4))
    mixed = m.microsoft("MoE", x, logits, m.normal(4, 32, 32), None, m.normal(4, 32, 32), None)
    weights = m.Transpose(m.Gather(m.normal(4, 32, 32), m.ArgMax(logits, axis=1, keepdims=0)), perm=[0, 2, 1])
    model = m.save(tmp_path / "experts.onnx", m.MatMul(m.Unsqueeze(mixed, [1]), weights))
    assert quantised(model, None, tmp_path / "int4.onnx", "int4").uncovered == ["MoE_1", "MatMul_6"]


def test_few_samples_are_warned_of(files):
    model, data, out = files
    assert not quantised(model, data, out).warnings
    np.savez(data, x=np.load(data)["x"][:8])
    assert "so few samples" in quantised(model, data, out).warnings[0]


def test_calibration_never_sees_the_samples_of_the_error(files):
    model, data, out = files
    x = np.load(data)["x"]
    usual, written = quantised(model, data, out).error, out.read_bytes()
    x[3::4] *= 10
    np.savez(data, x=np.concatenate([x, x[3:4]]))  # nor does a second copy of one
    assert quantised(model, data, out).error > 10 * usual
    assert out.read_bytes() == written


def test_a_folder_gives_the_same_file(files, tmp_path):
    model, data, out = files
    quantised(model, data, out)
    (folder := tmp_path / "folder").mkdir()
    x = np.load(data)["x"]
    for number, part in enumerate([x[0], x[1:20], x[20:]]):
        np.savez_compressed(folder / f"{number}.npz", x=part.astype(np.float64), labels=np.array(["cat", None]))
    (folder / "._0.npz").write_text("a resource fork")
    (folder / "README").write_text("notes")
    quantised(model, folder, other := tmp_path / "other.onnx")
    assert other.read_bytes() == out.read_bytes()


@pytest.mark.parametrize(
    ("declared", "given", "count", "shapes"),
    [
        ([[1, 4], [3]], [(6, 4), (3,)], 6, [(1, 4), (3,)]),
        ([[2, 4], [2]], [(6, 4), (6,)], 3, [(2, 4), (2,)]),
        ([[2, 4], [3]], [(5, 2, 4), (3,)], 5, [(2, 4), (3,)]),
        ([["time", "batch", 4], ["batch"]], [(7, 5, 4), (5,)], 5, [(7, 1, 4), (1,)]),
        ([["a", 4], ["b", 4], [3]], [(3, 4), (3, 4), (3,)], 3, [(1, 4), (1, 4), (3,)]),
        ([["samples"]], [(100,)], 1, [(100,)]),
        ([["b", "length"], [1, 3]], [(7,), (3,)], 1, [(1, 7), (1, 3)]),
        ([["time", "batch", 4]], [(7, 4)], 1, [(7, 1, 4)]),
        ([["sequence", 4]], [(7, 4)], 1, [(7, 4)]),
    ],
)
def test_how_arrays_become_samples(declared, given, count, shapes, tmp_path):
    m = Model()
    outputs = [m.Relu(m.input(*shape, declared=dims)) for dims, shape in zip(declared, given, strict=True)]
    np.savez(data := tmp_path / "data.npz", **m.feeds)
    samples = read_samples([data], open_model(m.proto(*outputs)), print)
    assert [[x.shape for x in sample.values()] for sample in samples] == [shapes] * count


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": np.ones((4, 8, 64))}, r"no array for the input x \[batch, 8, 64\], only: arr_0"),
        ({"x": np.ones((4, 8, 63))}, "fixes dimension 2 at 64"),
        ({"x": np.ones(64)}, "give 3 dimensions"),
        ({"x": np.array([[1], [2, 3]], object)}, "'x' in .* holds Python objects"),
        ({"x": np.ones((0, 8, 64))}, "no samples"),
        ({"x": np.ones((9, 8, 64))}, "one distinct sample"),
        ({"x": np.full((4, 8, 64), "a")}, "do not fit float32"),
        ({"x": np.full((4, 8, 64), np.nan)}, "'x' holds NaN"),
        ({"x": np.arange(1, 5).reshape(4, 1, 1) * np.full((8, 64), 1e37)}, "NaN or infinity, so it has no range"),
        (b"PK\x03\x04 cut short", "is damaged"),
        (None, "has no .npz file"),
    ],
)
def test_bad_calibration_data_is_explained(arrays, cause, files):
    model, data, out = files
    data.unlink()
    if isinstance(arrays, dict):
        np.savez(data, **arrays)
    else:
        data.write_bytes(arrays) if arrays else data.mkdir()
    with pytest.raises(InputError, match=cause):
        quantised(model, data, out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--form", "int8"], "int8 needs calibration data"),
        (["--form", "fp8"], "fp8 needs calibration data"),
        (["--form", "int3"], "Use int8, fp8 or int4"),
        (["--form", "int4", "--max-error", "0.1"], "--max-error needs inputs"),
        (["--form", "int4", "--calibration", "absent.npz"], "Cannot open absent.npz"),
    ],
)
def test_what_is_refused(words, cause, files, command):
    status, _, error = command("quantize", files[0], *words, "-o", files[2])
    assert (status, cause in error, files[2].exists()) == (2, True, False)


def test_a_link_to_the_model_is_not_replaced(files, command):
    model, _, out = files
    out.symlink_to(model)
    assert "which it is made from" in command("quantize", model, "--form", "int4", "-o", out)[2]


def test_int4_without_data_says_where_its_error_comes_from(files, command, tmp_path):
    assert "was not measured" in command("quantize", files[0], "--form", "int4", "-o", files[2])[1]
    m = Model()
    fixed = m.save(tmp_path / "fixed.onnx", m.linear(m.input(2, 40), 40, 7))
    assert "on generated inputs" in command("quantize", fixed, "--form", "int4", "-o", files[2])[1]


def with_a_sensitive_layer():
    """Six layers. The fourth adds a large offset that the graph then takes away again, which leaves its error."""
    m = Model()
    x = m.input(1, 32, declared=["batch", 32])
    for number in range(6):
        weights = np.linalg.qr(m.normal(32, 32))[0]
        if number == 3:
            x = m.Sub(sensitive := m.MatMul(m.Add(x, 300.0), weights), 300 * weights.sum(axis=0))
        else:
            x = m.MatMul(x, weights)
    return m, x, sensitive.removesuffix("_0")


@pytest.mark.parametrize(("form", "limit"), [("int8", 0.05), ("fp8", 0.12), ("int4", 0.25)])
def test_the_limit_leaves_only_the_sensitive_layer_in_float(form, limit, tmp_path, command):
    m, y, sensitive = with_a_sensitive_layer()
    (model, data), out = saved(tmp_path, m, y), tmp_path / "out.onnx"
    assert quantised(model, data, out, form).error > 5 * limit
    words = "quantize", model, "--form", form, "--calibration", data, "-o", out, "--json"
    result = json.loads(command(*words, "--max-error", limit)[1])
    assert (result["kept_in_float"], result["quantised_layers"]) == ([sensitive], 5)
    assert result["error"] <= limit
    assert error_on_onnx_runtime(out, model, samples_for(m, seed=2)) < 1.3 * limit
    before, after = (next(x for x in onnx.load(path).graph.node if x.name == sensitive) for path in (model, out))
    assert before == after

    written = out.read_bytes()
    status, _, error = command(*words, "--max-error", "1e-5")
    assert (status, f"{form} cannot keep the error within 1e-05" in error) == (1, True)
    assert out.read_bytes() == written
