"""A convolution's epilogue sums a norm's statistics, with few atomic additions."""

import numpy as np
import pytest

from passlens.passes.fusion import split_reduce
from tests.support.counting_interpreter import counting_interpreter
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.image_graphs import image


@pytest.fixture(autouse=True)
def short_sums_are_split(monkeypatch):
    monkeypatch.setattr(split_reduce, "MIN_TERMS_OF_IMAGE", 1)


def group_norm(channels, groups, height, width):
    def build(m):
        grouped = m.Reshape(image(m, 3, channels, height, width), [3, groups, -1])
        return m.InstanceNormalization(grouped, np.ones(groups, np.float32), m.normal(groups))

    return Case(build)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("channels", "groups", "height", "width", "precision"),
    [
        (32, 1, 8, 8, "fp16"),  # each tile has one sum
        (40, 1, 7, 9, "fp16"),  # tiles end within images, and beyond the channels
        (72, 3, 7, 9, "native"),  # a few groups in a tile
        (40, 10, 7, 9, "fp16"),  # many groups
        (42, 7, 5, 13, "fp16"),  # groups that are several chunks
        (21, 7, 5, 13, "fp16"),  # odd groups
        (128, 2, 2, 3, "fp16"),  # many images in a tile
    ],
)
def test_groups_and_images_may_end_anywhere_in_a_tile(channels, groups, height, width, precision, target):
    pins = {"matmul": "v1:m=64,n=32,k=32,warps=4,stages=2"}
    run = check(group_norm(channels, groups, height, width), target, precision=precision, pins=pins)
    assert any("conv" in launch.name and "split_sum" in launch.name for launch in run.launches)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_tile_adds_once_for_each_group(groups):
    """Three images are one tile each, and each group has a sum and a sum of squares."""
    with counting_interpreter() as counts:
        check(group_norm(32, groups, 8, 8), "interpreter", pins={"matmul": "v1:m=64,n=32,k=32,warps=4,stages=2"})
        assert counts()["atomics"] == 3 * groups * 2
