"""Programmatic dependent launch (PDL). Without a GPU its kernels are only built, and its trials use the stand-in."""

import pytest

import passlens
from tests.support.harness import TARGETS, Case, check

PINS = {
    "matmul": "v1:m=64,n=32,k=64,warps=4,stages=3,split=2,release=1,prefetch=1",
    "reduce": "v1:rows=1,warps=1,release=2",
}


def classifier(m):
    return m.Softmax(m.Tanh(m.linear(m.input(40, 512), 512, 96)))


def test_a_matmul_prefetches_its_weights_before_it_waits_and_launches_dependents_before_it_stores():
    profile = passlens.compile(Case(classifier).prepared[0], "cuda:sm_90", "eager", "fp16", pins=PINS).profile
    matmul, softmax = (profile.artifacts[each.winner.artifacts["assembly"]] for each in profile.runs[0].problems)
    steps = ["cp.async.bulk.prefetch.L2", "griddepcontrol.wait", "mma", "griddepcontrol.launch_dependents", "atom."]
    assert sorted(steps, key=matmul.index) == steps
    assert f", {512 * 96 * 2 // 6 // 16 * 16};" in matmul, "six blocks share the weights"
    assert softmax.index("griddepcontrol.launch_dependents") < softmax.index("griddepcontrol.wait")


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "cpu"])
def test_pdl_configs_give_the_right_result_with_or_without_pdl(target):
    check(Case(classifier), target, precision="fp16", pins=PINS)


def test_max_mode_tries_pdl_in_all_kernels_together_and_then_in_each_alone(cuda_scenario):
    found = cuda_scenario("max_mode_trials")
    (matmul, softmax), (together, *alone) = found["first"], found["trials"]
    assert together == "2 kernels, in the model"
    assert found["winners"] == [f"{matmul},release=1,prefetch=1", f"{softmax},release=2"]
    assert {matmul, softmax} < set(alone), "each kernel may go back to its config without PDL"
    assert f"{matmul},prefetch=1" in alone
