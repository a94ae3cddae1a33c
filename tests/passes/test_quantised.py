"""Matmuls between Q/DQ pairs multiply the quantised values, and only bytes pass between their kernels."""

import dataclasses
import functools
import re

import ml_dtypes
import numpy as np
import pytest

import passlens
from passlens.architecture import GPUS
from passlens.codegen.triton import nvidia
from passlens.driver.loading import load
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.text import to_text
from passlens.ir.types import DType
from passlens.options import Options
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.passes.quantise.move_quantisers import move_quantisers
from passlens.platforms.gpu import Amd
from passlens.profile.record import Verdict
from passlens.profile.recorder import Recorder
from passlens.runtime import targets
from passlens.verify.verification import verify_program
from tests.support.disassembly import disassembled
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after, op_names
from tests.support.quantised_graphs import quantised_values, rounded, two_layers, weights

FLOAT8 = ml_dtypes.float8_e4m3fn


def run(build, target, **options):
    """Checks the outputs, of which a near tie may move a few. Returns a problem, with its IR, for each kernel."""
    proto, feeds, expected = Case(build, opset=21).prepared
    program = passlens.compile(proto, target=target, mode="eager", **options)
    program.poison()
    for name, actual in program.run(feeds).items():
        assert np.isclose(actual, expected[name], rtol=1e-4, atol=1e-4).mean() > 0.97
        assert np.linalg.norm(actual - expected[name]) < 5e-3 * np.linalg.norm(expected[name])
    program.close()
    record = program.profile.runs[0]
    texts = {problem.id: program.profile.artifacts[problem.ir] for problem in record.problems}
    return [dataclasses.replace(each, ir=texts[each.id]) for each in record.problems for _ in range(each.uses)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "options",
    [{"rows": 2}, {"dtype": np.uint8, "weight_type": np.uint8, "weight_zero": True}],
)
def test_integer_matmuls(options, target):
    kernels = run(functools.partial(two_layers, **options), target)
    assert ["operands=i8" in problem.ir for problem in kernels if problem.family == "matmul"] == [True, True]


def float8_layers(m, dtype=FLOAT8):
    x = rounded(m, m.Relu(m.input(1, 32, 5, 6)), dtype)
    image = rounded(m, m.Conv(x, weights(m, 16, 32, 3, 3, dtype=dtype, axis=0), pads=[1] * 4), dtype)
    return m.MatMul(m.Reshape(image, [5, 96]), weights(m, 96, 40, dtype=dtype))


@pytest.mark.parametrize("target", TARGETS)
def test_float8_matmuls(target):
    """The CPU has no float8 instructions, so it multiplies floats."""
    in_float8 = ["operands=f8e4m3fn" in problem.ir for problem in run(float8_layers, target)]
    assert sum(in_float8) == (0 if target == "cpu" else 2)


def test_gfx942_computes_the_same_with_halved_float8_values():
    m = Model(21)
    large = rounded(m, m.input(value=m.normal(7, 96, scale=12)), FLOAT8)
    proto = m.proto(float8_layers(m), m.MatMul(large, weights(m, 96, 8, dtype=FLOAT8)))
    options = Options("hip:gfx942")
    graph = load(proto, options, Recorder(options))[2]
    fused, manager = graph, PassManager(options, Amd(GPUS["gfx942"]).traits, Recorder(options))
    for stage, listed in pipeline.stages(options):
        fused = manager.run(fused, stage, listed)
    assert to_text(fused).count("operands=f8e4m3fnuz") == 3
    for ours, plain in zip(*(evaluate_graph(each, m.feeds).values() for each in (fused, graph)), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("zero", "is_dropped"), [(-128, True), (-127, False), (0, False)])
def test_a_relu_goes_only_if_the_q_clamps_at_zero(zero, is_dropped):
    m = Model(21)
    assert (
        "relu" not in op_names(after(m, rounded(m, m.Relu(m.input(4, 9)), zero=zero), move_quantisers))
    ) == is_dropped


def bytes_through_shared_memory(m):
    """With no zero point, a float instruction gives the byte that this kernel stores in shared memory."""
    x = m.Conv(m.Conv(m.input(2, 8, 4, 4), m.weights(64, 8, 1, 1)), m.weights(64, 1, 3, 3), group=64)
    return m.MatMul(rounded(m, m.Mul(m.Flatten(x), m.normal(256)), size=8), weights(m, 256, 16))


THROUGH_SHARED_MEMORY = {"reduce": "v1:rows=256,warps=4,columns=1,strip=8"}


@pytest.mark.parametrize("target", TARGETS)
def test_a_stored_byte_keeps_its_bits(target):
    run(bytes_through_shared_memory, target, pins={} if target == "cpu" else THROUGH_SHARED_MEMORY)


def test_ptxas_does_not_convert_a_stored_byte():
    m = Model(21)
    proto = m.proto(bytes_through_shared_memory(m))
    profile = passlens.compile(proto, target="cuda:sm_90", mode="eager", pins=THROUGH_SHARED_MEMORY).profile
    (problem,) = (each for each in profile.runs[0].problems if each.name.startswith("depthwise"))
    ptx = profile.artifacts[problem.winner.artifacts["assembly"]]
    assert "st.shared.b8" in ptx
    assert "F2I" not in disassembled(nvidia._assemble(ptx, 90, 3)[0])


def residual_block(m):
    def conv(x, filters, channels, **attributes):
        return m.Conv(x, weights(m, filters, channels, 3, 3, axis=0), m.normal(filters), **attributes)

    x = rounded(m, m.input(2, 3, 19, 17), zero=9)
    x = rounded(m, conv(x, 16, 3, pads=[1, 2, 0, 1]), zero=-100, size=2.5)
    x = rounded(m, m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), zero=-100, size=2.5)
    inner = rounded(m, conv(x, 16, 8, pads=[2, 1, 2, 1], dilations=[2, 1], group=2), size=12, zero=5)
    return rounded(m, m.Add(inner, x), size=14, zero=-3)


@pytest.mark.parametrize("target", TARGETS)
def test_padding_stands_for_zero_whatever_the_zero_point(target):
    assert [problem.family for problem in run(residual_block, target)] == ["pointwise", "matmul", "reduce", "matmul"]


def test_negative_padding_fills_every_byte_of_a_word():
    m = Model(21)
    y = m.Pad(m.input(value=quantised_values(m, np.int8, 512, 64)), [1, 0, 1, 0], np.int8(-100))
    pins = {"pointwise": "v1:block=1024,warps=4"}
    profile = passlens.compile(m.proto(y), target="cuda:sm_90", mode="eager", pins=pins).profile
    ptx = profile.artifacts[profile.runs[0].problems[0].winner.artifacts["assembly"]]
    assert "ld.global.v2.b32" in ptx and "0xffffff" not in ptx


def attention(m, tokens=24, dtype=np.int8, zero=3):
    x = rounded(m, m.input(2, tokens, 64), dtype, zero=zero)

    def heads(order):
        projected = m.Add(rounded(m, m.MatMul(x, weights(m, 64, 64, dtype=dtype)), dtype, zero=zero), m.normal(64))
        return rounded(m, m.Transpose(m.Reshape(projected, [2, tokens, 4, 16]), perm=order), dtype, 6, -zero)

    scores = m.Mul(m.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 0.1)
    probabilities = rounded(m, m.Softmax(rounded(m, scores, dtype, zero=zero)), dtype, 0.3, -40 * zero)
    return rounded(m, m.MatMul(probabilities, heads([0, 2, 1, 3])), dtype, zero=zero)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("options", [{}, {"tokens": 37, "dtype": FLOAT8, "zero": 0}])
def test_attention_stays_one_kernel(target, options):
    """The second case has three tiles of keys."""
    pins = {"attention": "v1:queries=32,keys=16,warps=4,stages=2"} if options and target != "cpu" else {}
    families = [each.family for each in run(functools.partial(attention, **options), target, pins=pins)]
    assert families[-1] == "attention" and "reduce" not in families
    assert target == "cpu" or families == ["pointwise", "matmul", "attention"]


@pytest.mark.parametrize("target", TARGETS)
def test_an_activation_function_of_quantised_values_is_a_lookup_table(target):
    def gelu(m):
        x = rounded(m, m.MatMul(rounded(m, m.input(9, 32)), weights(m, 32, 40)), zero=4)
        gate = rounded(m, m.Add(rounded(m, m.Erf(m.Div(x, 2**0.5)), size=1), 1.0), size=1, zero=-128)
        return m.MatMul(rounded(m, m.Mul(x, gate), zero=-100), weights(m, 40, 8))

    _, first, _ = run(gelu, target)
    assert "look_up" in first.ir and "erf" not in first.ir


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("scale", "zero"), [(0.1, np.int8(-3)), (0.007, np.uint8(201))])
def test_ties_round_as_a_division_rounds_them(scale, zero, target):
    scale = np.float32(scale)
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * scale
    x = np.concatenate(
        [ties, np.nextafter(ties, 99), np.nextafter(ties, -99), [np.inf, -np.inf, 3e38, 0]], dtype=np.float32
    )

    def expected(x):
        with np.errstate(over="ignore"):
            return [np.clip(np.rint(x / scale) + zero, *DType.of(zero.dtype).limits).astype(zero.dtype)]

    check(Case(lambda m: m.QuantizeLinear(m.input(value=x), scale, zero), expected=expected), target)


@pytest.mark.parametrize("target", TARGETS)
def test_requantising_keeps_the_ties_that_its_scales_make(target):
    """Every other quantised value lies halfway between two values of the result."""
    every, scale = np.arange(-128, 128, dtype=np.int8), np.float32(0.1)

    def halved(m):
        return m.QuantizeLinear(m.DequantizeLinear(m.input(value=every), scale), 2 * scale, np.int8(3))

    check(Case(halved), target)


def test_layers_with_other_scales_share_their_kernel():
    def layers(m):
        x = m.input(8, 32)
        for zero in (3, -5, 9, 1):
            x = m.MatMul(rounded(m, x, zero=zero), weights(m, 32, 32))
        return x

    assert [problem.uses for problem in run(layers, "cpu")] == [1, 3, 3, 3, 1]


def test_verification_restarts_after_a_kernel_that_quantises_twice():
    """The inner scale is three times the outer one, so a flip there moves a stored value by more than one step."""
    m = Model(21)
    x = rounded(m, m.input(2048, 64))
    for _ in range(8):
        x = rounded(m, m.Add(rounded(m, m.MatMul(x, weights(m, 64, 64)), size=36), x), size=12)
    proto = m.proto(x)
    program = passlens.compile(proto, target="cpu", mode="eager")
    verification = verify_program(proto, program, None, m.feeds)[0]
    program.close()
    assert verification.status is Verdict.PASSED, verification.message


def extreme_matmul(depth):
    """Returns a case whose sums exceed 2^24 and whose pairs of terms exceed 2^15, where ONNX Runtime may saturate."""
    m = Model()
    a, b, zero = (
        quantised_values(m, np.uint8, 2, 7, depth) | 0xF0,
        quantised_values(m, np.int8, depth, 37) | 0x70,
        quantised_values(m, np.int8, 37),
    )

    def build(m):
        known = m.MatMulInteger(m.input(value=a), b, np.uint8(3), zero)
        return known, m.MatMulInteger(m.input(value=a[0, :, :45]), m.input(value=b[:45]))

    def expected(*inputs):
        first, second = a.astype(np.int32), b.astype(np.int32)
        return (first - 3) @ (second - zero), first[0, :, :45] @ second[:45]

    return Case(build, expected=expected)


@pytest.mark.parametrize("terms", [1, 2, 4])
def test_integer_sums_are_exact_on_the_cpu(terms, monkeypatch):
    arch = targets.find_target("cpu").arch
    if terms > arch.integer_terms:
        pytest.skip("this processor lacks the instruction")
    monkeypatch.setattr(targets, "cpu_architecture", lambda *_: dataclasses.replace(arch, integer_terms=terms))
    check(extreme_matmul(1203), "cpu")


@pytest.mark.parametrize(
    "pin", ["v1:m=16,n=32,k=64,warps=4,stages=2,split=2", "v1:m=64,n=64,k=64,warps=4,stages=3,tma=2"]
)
def test_integer_sums_are_exact_on_tensor_cores(pin):
    check(extreme_matmul(1216), "interpreter", pins={"matmul": pin})


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("cuda:sm_90", np.int8, r"wgmma\S+s32\.s8\.s8"),
        ("cuda:sm_90", FLOAT8, r"wgmma\S+e4m3\.e4m3"),
        ("cuda:sm_80", np.int8, r"mma\.sync\S+s8\.s8"),
        ("cuda:sm_80", FLOAT8, r"mma\.sync\S+f16\.f16"),
        ("hip:gfx90a", np.int8, r"v_mfma_i32\w+i8"),
        ("hip:gfx942", np.int8, r"v_mfma_i32\w+i8"),
        ("hip:gfx942", ml_dtypes.float8_e4m3fnuz, r"v_mfma_f32\w+fp8_fp8"),
        ("hip:gfx942", FLOAT8, r"v_mfma_f32\w+fp8_fp8"),
        ("hip:gfx950", FLOAT8, r"v_mfma\w+(fp8_fp8|f8f6f4)"),
        ("hip:gfx1100", np.int8, r"v_wmma_i32\w+iu8"),
        ("hip:gfx1201", FLOAT8, r"v_wmma_f32\w+fp8_fp8"),
    ],
)
def test_tensor_core_instructions_take_8_bit_operands(target, dtype, instruction):
    m = Model(21)
    y = rounded(m, m.MatMul(rounded(m, m.input(256, 256), dtype), weights(m, 256, 128, dtype=dtype)), dtype)
    pins = {"matmul": "v1:m=64,n=64,k=128,warps=4,stages=2"}
    profile = passlens.compile(m.proto(y), target=target, mode="eager", precision="fp16", pins=pins).profile
    (problem,) = (problem for problem in profile.runs[0].problems if problem.family == "matmul")
    assert re.search(instruction, profile.artifacts[problem.winner.artifacts["assembly"]])
