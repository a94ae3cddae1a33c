"""Kernels store the parts of a concatenation in its slices."""

import numpy as np
import pytest

import passlens
from passlens.ir.slices import Assembled
from passlens.verify.replay.stepping import Stepper
from tests.support import concat_graphs as graphs
from tests.support.harness import GPU_TARGETS, Case, check


def slices_of(run):
    (span,) = (span for span in run.spans if span.name == "concat_in_place")
    return span.rewrites.get("store_in_slice", 0)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("build", "slices", "kernels"),
    [
        (graphs.branches, 3, 6),
        (graphs.chain, 3, 6),
        (graphs.halves_and_more, 2, 4),
        (lambda m: graphs.halves_and_more(m, (1, 0)), 0, 5),
        (graphs.beside_an_input, 1, 3),
        (graphs.the_same_part_twice, 1, 3),
        (graphs.a_part_of_two_wholes, 3, 6),
        (graphs.a_whole_within_a_whole, 3, 6),
        (graphs.unaligned, 0, 4),
        (graphs.returned_whole, 0, 3),
        (graphs.returned_parts, 0, 4),
    ],
)
def test_parts_are_stored_in_place_where_they_can_be(build, slices, kernels, target):
    run = check(Case(build, kernels=kernels), target)
    assert slices_of(run) == slices
    assert any(name.startswith("Concat") for launch in run.launches for name in launch.onnx_nodes)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("build", [graphs.rows, graphs.columns])
def test_split_k_does_not_clear_a_neighbouring_slice(build, target):
    run = check(Case(build), target, pins={"matmul": "v1:m=16,n=16,k=32,warps=2,stages=2,split=2"})
    assert slices_of(run) == 2


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", ["native", "fp16"])
def test_a_dense_blocks_kernels_read_runs_of_one_buffer(precision, target):
    run = check(Case(graphs.dense_block), target, precision=precision)
    assert [problem.name for problem in run.problems if "concat" in problem.ops] == ["concat sigmoid 2x48x5x6"]


def test_a_replay_reads_and_replaces_one_slice_and_leaves_the_others():
    proto, feeds, _ = Case(graphs.chain).prepared
    with passlens.compile(proto, "interpreter", "eager", "fp16") as program, program.held() as loaded:
        stepper = Stepper(loaded, feeds)
        (whole,) = (node for node in stepper.graph.nodes if isinstance(node.op, Assembled))
        for kernel in stepper.calls:
            if whole in kernel.inputs:
                break
            stepper.run(kernel)
        first, second, third = map(stepper.read, whole.inputs)
        assert second.any()
        stepper.write(whole.inputs[1], second + 1)
        np.testing.assert_array_equal(stepper.read(whole), np.concatenate([first, second + 1, third], 1))
