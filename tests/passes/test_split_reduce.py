"""Long sums are split over many blocks, in an epilogue or in a kernel of their own."""

import pytest

from passlens.kernels.problems import find_problems
from passlens.passes.fusion import split_reduce
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.image_graphs import image
from tests.support.passes import after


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


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_an_instance_norm_of_many_channels_is_split(target, monkeypatch):
    """Its 256 results would fill a GPU if each had a block, but a block takes the channels of a whole sector."""
    monkeypatch.setattr(split_reduce, "MIN_TERMS_OF_IMAGE", 64)
    run = check(Case(lambda m: m.InstanceNormalization(image(m, 4, 64, 9, 11), m.normal(64), m.normal(64))), target)
    assert any("conv" in launch.name and "split_sum" in launch.name for launch in run.launches)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_global_maximum_is_taken_in_blocks(target):
    """The values are negative, so the padding of the last block must not count."""

    def peaks(m):
        x = m.Sub(image(m, 1, 3, 91, 93), 20.0)
        return m.GlobalMaxPool(x), m.ArgMax(m.Reshape(x, [1, 3, -1]), axis=2)

    assert "reduce max 3x5x2048" in [problem.name for problem in check(Case(peaks), target).problems]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_norm_after_a_depthwise_convolution_reads_its_image_in_memory_order(target):
    def build(m):
        x = m.Conv(m.Conv(m.input(1, 4, 601), m.weights(16, 4, 1)), m.weights(16, 1, 3), group=16, pads=[1, 1])
        return m.Conv(m.GroupNormalization(x, m.normal(16), m.normal(16), num_groups=1), m.weights(8, 16, 1))

    check(Case(build, opset=21), target)
    m = Model(21)
    (sums,) = (x.kernel for x in find_problems(after(m, build(m))) if x.name == "reduce sum 1x5x2048")
    assert sums.main_load.index.stride(sums.core.column) == 1
