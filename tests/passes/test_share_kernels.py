"""Kernels that differ only in where their slices start are built once."""

import pytest

from passlens.kernels.problems import find_problems
from tests.support.graphs import Model
from tests.support.harness import Case, check
from tests.support.loop_graphs import selective_scan, sliced_steps
from tests.support.passes import after


def distinct_kernels(build, *arguments, **options):
    m = Model(21)
    return len(find_problems(after(m, build(m, *arguments), **options)))


def test_a_scans_distinct_kernels_do_not_grow_with_its_steps():
    short, long = (distinct_kernels(selective_scan, steps, 8, skip_passes=["roll_loops"]) for steps in (64, 160))
    assert short == long < 10
    assert distinct_kernels(selective_scan, 64, 8, skip_passes=["roll_loops", "share_kernels"]) > 2 * 64


def test_a_scan_runs_on_the_cpu():
    check(Case(lambda m: selective_scan(m, 12, 8), opset=21), "cpu", skip_passes=["roll_loops"])


@pytest.mark.parametrize(
    ("starts", "width", "step"),
    [
        (range(82, 0, -9), 8, 1),
        (range(89, 8, -9), 4, -2),
        (range(0, 18, 2), 8, 3),
        ([0, 1, 3, 7, 15, 31, 63, 82], 8, 1),
    ],
    ids=["backwards", "reversed", "overlapping", "uneven"],
)
def test_steps_share_a_kernel_wherever_their_slices_start(starts, width, step):
    run = check(Case(lambda m: sliced_steps(m, starts, width, step)), "cpu")
    assert [problem.uses for problem in run.problems] == [len(starts)]
