"""Kernels that add to zero-filled memory: split-K, and split sums in and outside an epilogue."""

import numpy as np
import pytest

import passlens
from passlens.linking import zero_fills
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.harness import TARGETS, Case, check

SPLIT = {"cpu": "v1:rows=3,vectors=1,m=48,n=16,k=64,split=4", "gpu": "v1:m=16,n=16,k=32,warps=2,stages=2,split=4"}


def split_config(target):
    return SPLIT["cpu" if target == "cpu" else "gpu"]


def names(run):
    return [launch.name for launch in run.launches]


@pytest.mark.parametrize("target", TARGETS)
def test_split_k_takes_an_adding_epilogue_and_leaves_any_other_to_a_tail(target):
    run = check(CASES["skinny_gemm"], target, pins={"matmul": split_config(target)})
    assert names(run) == ["prefill_f32", "gemm_add_split_k", "prefill_f32", "gemm_split_k", "gemm_add_relu_tail"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["native", "fp16"])
def test_a_split_convolution(target, precision):
    run = check(
        CASES["strided_dilated_grouped_conv"], target, precision=precision, pins={"matmul": split_config(target)}
    )
    assert names(run)[1:] == ["prefill_f32", "conv_kernel_split_k"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_convolution_and_its_norms_sums_are_one_kernel_with_a_zero_filled_tuple_output(target):
    run = check(CASES["conv_and_group_norm_with_a_mean_of_1000"], target)
    assert names(run)[1:3] == ["prefill_f64", "conv_add_reshape_cast_split_sum_mul"]
    assert not any("reduce" in name for name in names(run))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("most_bytes", "launches"), [(1 << 20, 1), (5000, 2), (1, 3)])
def test_one_launch_clears_the_sums_of_several_kernels(target, most_bytes, launches, monkeypatch):
    monkeypatch.setattr(zero_fills, "_MOST_BYTES", most_bytes)

    def build(m):
        x = m.input(8, 64)
        for _ in range(3):
            x = m.Relu(m.linear(x, 64, 64))
        return x

    run = check(Case(build), target, pins={"matmul": split_config(target)})
    assert names(run).count("prefill_f32") == launches


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_norms_two_sums_are_one_kernel(target):
    run = check(CASES["long_norm_with_a_mean_of_1000"], target)
    assert [name for name in names(run) if "sum" in name] == ["reshape_pad_cast_reduce_sum_split_sum_mul"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["skinny_gemm", "conv_and_group_norm_with_a_mean_of_1000", "long_sums"])
def test_a_second_run_on_dirty_buffers_gives_the_same_result(target, name):
    proto, feeds, _ = CASES[name].prepared
    pins = {"matmul": split_config(target)} if name == "skinny_gemm" else {}
    program = passlens.compile(proto, target=target, mode="eager", pins=pins)
    assert any(launch.name.startswith("prefill") for launch in program.profile.runs[0].launches)
    first, second = program.run(feeds), program.run(feeds)
    for output, array in first.items():
        np.testing.assert_allclose(second[output], array, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_deterministic_leaves_atomics_out_and_says_so(target):
    run = check(CASES["skinny_gemm"], target, "max", deterministic=True)
    split = [candidate for _, candidate in run.candidates() if "split" in candidate.config]
    assert split
    assert all(c.outcome is Outcome.PRUNED and c.skip_kind == "not deterministic" for c in split)
    with pytest.raises(passlens.Error, match="which --deterministic forbids"):
        check(CASES["skinny_gemm"], target, deterministic=True, pins={"matmul": split[0].config})
    assert not any("prefill" in name for name in names(check(CASES["long_sums"], target, deterministic=True)))


def test_a_cluster_is_built_where_the_architecture_has_them_and_pruned_elsewhere():
    proto = CASES["gemm"].prepared[0]
    pins = {"matmul": "v1:m=128,n=64,k=32,warps=4,stages=2,cluster=2"}
    run = passlens.compile(proto, target="cuda:sm_90", mode="eager", precision="fp16", pins=pins).profile.runs[0]
    assert run.problems[0].winner.cluster == 2
    run = passlens.compile(proto, target="interpreter", mode="max").profile.runs[0]
    reasons = [candidate.reason for _, candidate in run.candidates() if "cluster" in candidate.config]
    assert reasons
    assert all("cannot be launched" in reason for reason in reasons)


def test_split_sums_beside_other_readers_of_the_convolution():
    def graph(m):
        y = m.Conv(m.input(2, 4, 67, 67), m.weights(6, 2, 3, 3), m.normal(6), pads=[1] * 4, group=2)
        gated = m.Mul(y, m.Sigmoid(m.GlobalAveragePool(m.Add(m.Conv(y, m.weights(6, 6, 1, 1)), y))))
        return y, gated, m.InstanceNormalization(y, m.normal(6), m.normal(6))

    assert sum("conv" in name and "split_sum" in name for name in names(check(Case(graph), "cpu"))) == 2
