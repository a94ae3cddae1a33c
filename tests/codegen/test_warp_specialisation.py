"""Matmuls with warp specialisation. The interpreter runs no Gluon, so without a GPU they are only built."""

import pytest

import passlens
from tests.support.harness import TARGETS, Case, check

CONFIG = "v1:m=128,n=64,k=64,warps=4,stages=3,tma=2,teams=2"


def feed_forward(m):
    """Builds matmuls with more tiles than an H100 has multiprocessors, so that both consumers take several."""
    x = m.Relu(m.input(2500, 136))
    gated = m.Mul(m.Tanh(m.linear(x, 136, 520)), m.MatMul(x, m.weights(136, 520)))
    return m.Add(m.linear(gated, 520, 136), x)


def test_the_producer_and_the_consumers_are_separate_warp_groups():
    proto = Case(feed_forward).prepared[0]
    profile = passlens.compile(proto, "cuda:sm_90", "eager", "fp16", pins={"matmul": CONFIG}).profile
    matmuls = [problem.winner for problem in profile.runs[0].problems if problem.family == "matmul"]
    assert [(winner.block, winner.spill_bytes) for winner in matmuls] == [(384, 0)] * 2
    for winner in matmuls:
        assembly = profile.artifacts[winner.artifacts["assembly"]]
        assert all(word in assembly for word in ("setmaxnreg", "wgmma.mma_async", "cp.async.bulk.tensor"))


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
def test_consumer_warp_groups_give_the_right_result():
    check(Case(feed_forward), "cuda", precision="fp16", pins={"matmul": CONFIG})


@pytest.mark.parametrize("target", ["interpreter", "cuda:sm_120"])
def test_other_gpus_are_told_why_not(target):
    with pytest.raises(passlens.Error, match="warp specialisation needs an sm_90 GPU"):
        passlens.compile(Case(feed_forward).prepared[0], target, "eager", "fp16", pins={"matmul": CONFIG})
