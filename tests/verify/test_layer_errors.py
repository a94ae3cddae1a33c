"""Plants errors of known place and size, by compiling a changed model and measuring it against the true one."""

import json
import re

import numpy as np
import onnx
import pytest

import passlens
from passlens.frontend.model_file import open_model
from passlens.options import Precision
from passlens.verify.example import make_example
from passlens.verify.layer_errors import measure_layer_errors
from tests.quantising.models import quantised, saved
from tests.support import precision_graphs as graphs
from tests.support.harness import TARGETS
from tests.support.precision_graphs import ROWS, WIDTH, Scoped

ROUNDING = 1e-5


def errors(true, compiled=None, target="cpu", precision="native", float_model=None, **options):
    """Returns the errors by the module of their anchors."""
    (m, output), (other, result) = true, compiled or true
    with passlens.compile(other.proto(result), target, "eager", precision, **options) as program:
        example = make_example(m.proto(output), {}, m.feeds, {name: x.shape for name, x in m.feeds.items()})
        found = measure_layer_errors(program, example, Precision(precision), float_model).tensors
    return {error.anchors[0].rpartition("/")[0][1:]: error for error in found if "Dequantize" not in error.anchors[0]}


@pytest.mark.parametrize(("target", "size"), [*((target, 0.03) for target in TARGETS), ("cpu", 1e-3), ("cpu", 2.0)])
def test_a_planted_error_is_added_by_its_layer_and_builds_up_after_it(target, size):
    found = errors(graphs.chain(), graphs.chain(1, size), target)
    assert [x.added for x in found.values()] == pytest.approx([0, size, 0, 0], rel=0.01, abs=ROUNDING)
    assert [x.built_up for x in found.values()] == pytest.approx([0, size, size, size], rel=0.01, abs=ROUNDING)


def test_merged_matmuls_each_have_their_own_error():
    found = errors(graphs.attention(), graphs.attention("k", 0.05))
    added = {name: error.added for name, error in found.items() if error.added > ROUNDING}
    assert added == {"attention/k": pytest.approx(0.05, rel=0.01)}
    assert found["attention/q"].built_up < ROUNDING < 0.01 < found["out"].built_up


def test_a_padded_program_is_measured_within_its_length():
    found = errors(graphs.chain(rows="n"), graphs.chain(2, 0.02, rows="n"), dim_params={"n": "12..24"})
    assert [x.added for x in found.values()] == pytest.approx([0, 0, 0.02, 0], rel=0.01, abs=ROUNDING)


def test_an_error_builds_up_across_a_host_segment():
    def hosted(m, x, number):
        return m.at("host").microsoft("Inverse", m.Add(x, 9 * np.eye(WIDTH, dtype=np.float32))) if number == 0 else x

    m = Scoped()
    x = m.at("first").MatMul(m.input(WIDTH, WIDTH), m.weights(WIDTH, WIDTH))
    found = errors((m, m.at("last").MatMul(hosted(m, x, 0), m.weights(WIDTH, WIDTH))), precision="bf16")
    assert list(found) == ["first", "last"]
    assert 1e-4 < found["last"].added < found["last"].built_up < 1e-2


@pytest.mark.parametrize("target", TARGETS)
def test_only_the_first_overflow_is_blamed(target):
    found = errors(graphs.large_residual(), target=target, precision="fp16")
    first, later = found["block.1/down"], found["block.2/down"]
    assert [name for name, x in found.items() if x.added is None and not x.after_overflow] == ["block.1/down"]
    assert (first.overflows, first.dtype, first.range, first.built_up) == (True, "f16", 65504, None)
    assert first.largest > 1e5 and later.overflows and later.after_overflow
    assert found["block.0/down"].largest < 1000 and found["block.1/up"].added < 1e-3


def test_an_operand_beyond_the_range_is_shown_at_its_matmul():
    m = Scoped()
    value = m.normal(ROWS, WIDTH)
    value[3, 4] = 1e6
    output = m.at("fc").MatMul(m.input(value=value), m.weights(WIDTH, WIDTH))
    (found,) = errors((m, output), target="interpreter", precision="fp16").values()
    assert (found.added, found.largest, found.dtype, found.of_operand) == (None, 1e6, "f16", True)


@pytest.mark.parametrize("target", TARGETS)
def test_an_overflow_inside_a_function_is_shown_at_its_call(target):
    m = Scoped()
    x = m.input(value=np.ones((ROWS, WIDTH), np.float32))
    output = m.at("block").Block(x, np.eye(WIDTH, dtype=np.float32), domain="local")
    body = """<domain: "local", opset_import: ["": 17]> Block (x, w) => (y) {
        scale = Constant <value_float = 1000000.0> ()
        product = MatMul (x, w)
        large = Mul (product, scale)
        rectified = Relu (large)
        mixed = MatMul (rectified, w)
        y = Div (mixed, scale)
    }"""
    proto = m.proto(output)
    proto.functions.append(onnx.parser.parse_function(body))
    with passlens.compile(proto, target, "eager", "fp16") as program:
        example = make_example(proto, program.inputs, m.feeds)
        (found,) = measure_layer_errors(program, example, Precision.FP16, None).tensors
    assert (found.overflows, found.largest, found.dtype) == (True, 1e6, "f16")


def test_a_result_that_only_resembles_a_tensor_is_not_blamed():
    def scaled(first, second):
        m = Scoped()
        x = m.input(ROWS, WIDTH)
        for number, factor in enumerate((first, second, 1)):
            x = m.at(f"fc{number}").Relu(m.MatMul(x, factor * m.weights(WIDTH, WIDTH)))
        return m, x

    found = errors(scaled(1, 1), scaled(8, 1 / 8))  # as when a pass moves a scale to a later kernel
    assert list(found) == ["fc1", "fc2"] and found["fc1"].carried == ["/fc0/MatMul_0"]
    assert max(error.added for error in found.values()) < ROUNDING


def test_a_quantised_model_is_measured_against_its_float_model():
    def rounded(steps):
        m = Scoped()
        x = m.input(ROWS, WIDTH)
        for number, step in enumerate(steps):
            x = m.at(f"fc{number}").Tanh(m.MatMul(x, m.weights(WIDTH, WIDTH)))
            grid = np.float32(step), np.uint8(128)
            x = m.DequantizeLinear(m.QuantizeLinear(x, *grid), *grid) if step else m.Identity(m.Identity(x))
        return m, x

    m, output = rounded([0, 0, 0])
    found = errors(rounded([0.01, 0.1, 0.01]), float_model=open_model(m.proto(output)))
    # Rounding to a step has a root mean square error of step / sqrt(12), and these values have one of about 0.5.
    assert found["fc1"].added == pytest.approx(0.1 / 12**0.5 / 0.5, rel=0.25)
    assert found["fc0"].added < 0.01 and found["fc1"].range == pytest.approx(12.8)
    assert max(error.added for error in errors(rounded([0.01, 0.1, 0.01])).values()) < 0.005


def test_diff_lines_up_a_float_model_with_its_quantised_form(tmp_path, command, cache):
    m = Scoped()
    x = m.at("even").MatMul(m.input(1, 64, name="x", declared=["batch", 64]), m.weights(64, 64))
    weights = m.weights(64, 64)
    weights[0] *= 30  # it sets each column's scale, and multiplies a zero
    x = m.at("spiky").MatMul(m.at("gate").Mul(x, np.float32([0] + [1] * 63)), weights)
    model, data = saved(tmp_path, m, x)
    quantised(model, data, int4 := tmp_path / "int4.onnx", form="int4")
    for path in (model, int4):
        flags = "--target=cpu", "--mode=eager", "--dim-param=batch=8", "--layer-errors", "--cache", cache
        assert command("profile", path, *flags, "-o", f"{path}.passlens")[0] == 0
    (found,) = json.loads(command("diff", f"{model}.passlens", f"{int4}.passlens", "--json")[1])["comparisons"]
    assert found["verdict"].startswith("int4.onnx is float.onnx quantised to int4")
    spiky, even = found["layer_errors"][:2]
    assert (spiky["name"], even["name"]) == ("spiky", "even") and spiky["new"]["error"] > 3 * even["new"]["error"]
    assert spiky["base"]["error"] < ROUNDING and spiky["base"]["time_us"] > 0 and spiky["new"]["time_us"] > 0


@pytest.mark.parametrize(("spike", "gain"), [(1000, 1), (30, 60)], ids=["large error", "smoothed result"])
def test_a_layer_with_an_int8_result_is_blamed_for_its_own_error(spike, gain, tmp_path):
    m = Scoped()
    x = m.at("gate").Mul(m.input(1, 64, name="x", declared=["batch", 64]), np.float32([0] + [1] * 63))
    gains, weights = np.float32([gain] * 2 + [1] * 62), m.weights(64, 64)
    weights[0] = spike / 8  # it sets each column's scale, and multiplies a zero
    x = m.at("spiky").Relu(m.MatMul(x, weights * gains))
    model, data = saved(tmp_path, m, m.at("next").MatMul(x, m.weights(64, 64) / gains[:, None]))
    total = quantised(model, data, int8 := tmp_path / "int8.onnx").error
    assert (b"_smoothed" in int8.read_bytes()) == (gain > 1)
    with passlens.compile(int8, "cpu", "eager", dim_params={"batch": 32}) as program:
        example = make_example(int8, {}, dict(np.load(data)), {"x": (32, 64)})
        spiky, last = measure_layer_errors(program, example, Precision.NATIVE, open_model(model)).tensors[-2:]
    assert spiky.anchors[0].startswith("/spiky/") and spiky.added == pytest.approx(total, rel=0.3)
    assert last.added < total / 2 and not last.carried


def test_the_conclusion_names_a_node_whose_error_is_counted_in_a_later_one(tmp_path, command):
    m = Scoped()
    model = m.save(tmp_path / "scan.onnx", m.Relu(m.CumSum(m.Sin(m.input(128, 12, 32)), np.array(1))))
    _, out, _ = command("profile", model, "--target=cpu", "--mode=eager", "--layer-errors")
    assert re.search(r"That includes the error of \S*CumSum_1", " ".join(out.split()))
