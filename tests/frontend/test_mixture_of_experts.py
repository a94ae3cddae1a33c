"""MoE and QMoE of com.microsoft against ONNX Runtime."""

import functools

import numpy as np
import pytest

import passlens
from tests.support.harness import TARGETS, Case, check
from tests.support.imported import assert_as_onnx_runtime, built, each, evaluated

EXPERTS, WIDTH, INNER = 4, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def moe(m, tokens=(5,), biased=False, tied=False, old_shapes=False, **attributes):
    first = INNER * (2 if "swiglu_fusion" in attributes else 1)
    shapes = [(first, WIDTH), (WIDTH, INNER)]
    weights = [m.normal(EXPERTS, *shape[:: -1 if old_shapes else 1], scale=0.2) for shape in shapes]
    biases = [m.normal(EXPERTS, rows) if biased else None for rows, _ in shapes]
    logits = m.normal(int(np.prod(tokens)), EXPERTS)
    x, router = m.input(*tokens, WIDTH), m.input(value=np.sign(logits) if tied else logits)
    return m.microsoft("MoE", x, router, weights[0], biases[0], weights[1], biases[1], **attributes)


@each(
    {},
    {"k": 2, "activation_type": "gelu", "biased": True},
    {"k": 3, "activation_type": "silu", "normalize_routing_weights": 1, "tokens": (2, 3)},
    {"k": 4, "activation_type": "identity"},
    {"k": 2, "tied": True, "tokens": (20,)},
    {"old_shapes": True},
    {"k": 2, **SWIGLU},
    {**SWIGLU, "swiglu_limit": 0.7, "activation_alpha": 1.702, "activation_beta": 1.0, "biased": True},
)
def test_moe(options):
    assert_as_onnx_runtime(*built(moe, **options))


def qmoe(m, bits=4, block=0, zero_points=False, biased=False, tied=False, tokens=5, **attributes):
    def random_bytes(*shape):
        return m.random.integers(0, 256, shape).astype(np.uint8)

    layers, zeros = [], []
    for rows, columns in ((INNER * (2 if "swiglu_fusion" in attributes else 1), WIDTH), (WIDTH, INNER)):
        groups = (EXPERTS, rows, columns // block) if block else (EXPERTS, rows)
        scales = m.random.uniform(0.2, 0.6, groups).astype(np.float32) / 2**bits
        layers += [
            random_bytes(EXPERTS, rows, columns * bits // 8),
            scales,
            m.normal(EXPERTS, rows) if biased else None,
        ]
        zeros.append(random_bytes(*groups[:-1], -(-groups[-1] * bits // 8)))
    attributes = {"normalize_routing_weights": 1, **({"block_size": block} if block else {}), **attributes}
    logits = m.normal(tokens, EXPERTS)
    x, router = m.input(tokens, WIDTH), m.input(value=np.sign(logits) if tied else logits)
    optional = [None] * 3 + zeros if zero_points else []
    return m.microsoft("QMoE", x, router, *layers, *optional, expert_weight_bits=bits, **attributes)


@each(
    {**SWIGLU},
    {**SWIGLU, "k": 2},
    {**SWIGLU, "k": 2, "biased": True, "swiglu_limit": 0.7, "activation_beta": 1.0},
    {**SWIGLU, "k": 2, "tied": True, "tokens": 20},
    {**SWIGLU, "bits": 8},
    {**SWIGLU, "bits": 2},
    {**SWIGLU, "zero_points": True},
    {**SWIGLU, "block": 16},
    {**SWIGLU, "block": 32, "zero_points": True},
    {**SWIGLU, "block": 32, "accuracy_level": 4},
    {"activation_type": "silu", "k": 2},
    {"activation_type": "relu", "k": 2},
)
def test_qmoe(options):
    assert_as_onnx_runtime(*built(qmoe, **options))


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (moe, {"use_sparse_mixer": 1, "k": 2}, "its attribute use_sparse_mixer is 1"),
        (moe, {"activation_type": "relu2"}, "its activation is 'relu2'"),
        (moe, {**SWIGLU, "swiglu_fusion": 2}, "swiglu_fusion=1"),
        (moe, {"k": 5}, "k = 5 does not fit"),
        (qmoe, {"normalize_routing_weights": 0}, "normalize_routing_weights=0"),
        (qmoe, {"bits": 8, "block": 16}, "8-bit weights in blocks"),
        (qmoe, {"quant_type": "fp4"}, "its attribute quant_type is 'fp4'"),
    ],
)
def test_what_is_not_compiled_is_refused_by_name(build, options, cause):
    with pytest.raises(passlens.Error, match=cause):
        evaluated(*built(build, **options))


@pytest.mark.parametrize("target", TARGETS)
def test_the_matmuls_read_quantised_experts_in_place(target):
    build = functools.partial(qmoe, block=32, zero_points=True, tokens=1, k=2, biased=True, **SWIGLU)
    run = check(Case(build, opset=21), target)
    gathering = [problem.family for problem in run.problems if "gather" in problem.name or problem.family == "matmul"]
    assert gathering == ["matmul", "matmul"]
