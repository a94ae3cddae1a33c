"""An attention reads its padding mask ahead, skips the tiles that it hides, and masks only those on its edge."""

import numpy as np
import pytest

from passlens.kernels.padding_masks import neutral_masks
from passlens.kernels.problems import find_problems
from tests.support.attention_graphs import LOWEST, window_mask
from tests.support.counting_interpreter import counting_interpreter
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.passes import after

pytestmark = pytest.mark.usefixtures("small_masks_are_read_ahead")

KEYS, QUERIES = 270, 70
PLACES = np.arange(KEYS)
TMA = {"attention": "v1:queries=64,keys=64,warps=4,stages=2,tma=2"}
# Padding on the right, on the left, with a hole, everywhere and nowhere.
KEPT = np.array([PLACES < 130, PLACES > 225, (PLACES < 200) & (PLACES != 64), PLACES < 0, PLACES >= 0])[:, None, None]
CAUSAL = window_mask(QUERIES, KEYS, -KEYS, KEYS - QUERIES)
SLIDING = window_mask(QUERIES, KEYS, 100, 170)


def attend(m, masked, kept, heads=1):
    q, k, v = (m.Tanh(m.input(len(kept), heads, count, 16)) for count in (QUERIES, KEYS, KEYS))
    scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2])), 0.5)
    return m.MatMul(m.Softmax(masked(m, scores, kept)), m.Add(v, np.float32(PLACES / 100)[:, None]))


def floats(m, kept, hidden=LOWEST):
    return m.input(value=np.where(kept, 0, hidden).astype(np.float32))


def booleans(window):
    return lambda m, scores, kept: m.Add(scores, m.Where(m.And(window, m.input(value=kept)), 0.0, LOWEST))


def beside_a_bias(m, scores, kept):
    """The bias hides all keys from one query, which then weighs the padding too."""
    bias = m.normal(QUERIES, KEYS)
    bias[3] = LOWEST
    return m.Add(scores, m.Where(m.input(value=kept), bias, LOWEST))


# Each entry has the masking, and whether it lets tiles be skipped.
MASKS = {
    "floats": (lambda m, scores, kept: m.Add(scores, floats(m, kept)), True),
    "a mere penalty": (lambda m, scores, kept: m.Add(scores, floats(m, kept, -2.0)), False),
    "selected": (lambda m, scores, kept: m.Where(m.input(value=~kept), LOWEST, scores), True),
    "causal": (booleans(CAUSAL), True),
    "sliding": (booleans(SLIDING), True),
    "beside a bias": (beside_a_bias, True),
}


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", MASKS)
def test_padding_anywhere(name, target):
    check(Case(lambda m: attend(m, MASKS[name][0], KEPT)), target, precision="fp16", pins=TMA)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_two_masks_that_add_up_to_minus_infinity(target):
    def masked(m, scores, kept):
        return m.Add(m.Add(scores, floats(m, kept)), np.float32(np.where(CAUSAL, 0, LOWEST)))

    check(Case(lambda m: attend(m, masked, KEPT[:2], heads=2)), target, precision="fp16", pins=TMA)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_float32_with_pointers(target):
    pins = {"attention": "v1:queries=128,keys=32,warps=4,stages=2"}
    check(Case(lambda m: attend(m, booleans(CAUSAL), KEPT[:2])), target, pins=pins)


def test_tiles_of_padding_are_skipped():
    found = {}
    with counting_interpreter() as counts:
        for name in "floats", "a mere penalty", "selected", "causal":
            case = Case(lambda m, name=name: attend(m, MASKS[name][0], KEPT[:1]))
            check(case, "interpreter", precision="fp16", pins={"attention": "v1:queries=64,keys=64,warps=4,stages=2"})
            found[name] = counts()["dots"]
    # Two tiles of queries take two dots for each tile of keys: three that they see, or all five.
    assert found == {name: 2 * 2 * (3 if MASKS[name][1] else 5) for name in found}


@pytest.mark.parametrize(("name", "neutral"), [("floats", 0.0), ("selected", False), ("causal", True)])
def test_the_tuner_is_told_how_to_mask_nothing(name, neutral):
    m = Model()
    problems = find_problems(after(m, attend(m, MASKS[name][0], KEPT), precision="fp16"))
    (kernel,) = (problem.kernel for problem in problems if problem.kernel.family == "attention")
    ((buffer, value),) = neutral_masks(kernel).items()
    assert (kernel.buffers[buffer].size, value) == (KEPT.size, neutral)
