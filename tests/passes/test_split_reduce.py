"""Long sums are split over many blocks, in an epilogue or in a kernel of their own."""

import pytest

from tests.support.harness import TARGETS, Case, check


def pooled_between_group_norms(m, groups):
    """The second norm follows the convolution through a residual, but the first norm has ended its epilogue."""

    def normed(x):
        flat = m.InstanceNormalization(m.Reshape(x, [1, groups, -1]), m.normal(groups), m.normal(groups))
        return m.Reshape(flat, [1, 16, 32, 32])

    x = m.Conv(m.input(1, 4, 32, 32), m.weights(16, 4, 1, 1))
    return normed(m.Add(x, m.AveragePool(normed(x), kernel_shape=[3, 3], pads=[1] * 4)))


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "cpu"])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_sum_that_no_epilogue_can_take_gets_blocks_of_its_own(groups, target):
    run = check(Case(lambda m: pooled_between_group_norms(m, groups)), target)
    names = [problem.name for problem in run.problems]
    assert f"reduce sum {groups}x{8 // groups}x2048" in names
    assert not [name for name in names if name.startswith("cast 1x")], "float64 terms are never stored"
