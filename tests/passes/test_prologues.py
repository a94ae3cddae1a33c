"""A 1x1 convolution applies cheap pointwise work to the tiles that it loads."""

import pytest

from passlens.passes.conv import fuse_prologues
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.image_graphs import conv, image, preactivated


@pytest.fixture(autouse=True)
def small_images_are_worth_it(monkeypatch):
    monkeypatch.setattr(fuse_prologues, "_LEAST_PIXELS", 1)


def has_prologue(run):
    return any(launch.name.startswith("mul_add") and "conv" in launch.name for launch in run.launches)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("config", "channels"),
    [
        ("k=32,stages=3", 40),
        ("k=32,stages=3,tma=2", 136),
        ("k=64,stages=2", 40),
        ("k=32,stages=2,split=2", 144),
    ],
)
def test_a_batch_norm_joins_the_convolution_after_it(config, channels, target):
    case = Case(lambda m: preactivated(m, channels))
    assert has_prologue(check(case, target, precision="fp16", pins={"matmul": f"v1:m=64,n=32,warps=4,{config}"}))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_each_layer_of_a_dense_block_is_one_kernel(target):
    def dense_block(m):
        parts = [m.Relu(image(m, 2, 16, 5, 7))]
        for count in range(16, 80, 16):
            x = m.Add(m.Mul(m.Concat(*parts, axis=1), m.normal(count, 1, 1)), m.normal(count, 1, 1))
            parts.append(conv(m, m.Relu(x), count, 16))
        return parts[-1]

    run = check(Case(dense_block), target, precision="fp16")
    assert [problem.name for problem in run.problems if not problem.name.startswith("conv")] == ["copy 2x4x5x7"]


@pytest.mark.parametrize(
    "details", [{"pads": [1] * 4}, {"channels": 20}, {"activation": "Sigmoid"}], ids=["padded", "unaligned", "costly"]
)
def test_other_work_keeps_its_kernel(details):
    assert not has_prologue(check(Case(lambda m: preactivated(m, **details)), "interpreter", precision="fp16"))
