"""A reduction visits its elements in the order in which they are stored."""

import numpy as np
import pytest

import passlens
from passlens.kernels.problems import find_problems
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.image_graphs import conv, image
from tests.support.passes import after
from tests.support.ranged_graphs import RangedModel, check_sizes


def group_norm(m, x):
    return conv(m, m.GroupNormalization(x, m.normal(18), m.normal(18), num_groups=3), 18, 8)


def test_a_group_norm_reads_a_channels_last_image_pixel_by_pixel():
    m = Model(opset=21)
    problems = find_problems(after(m, group_norm(m, image(m, 2, 18, 5, 7))))
    (kernel,) = (problem.kernel for problem in problems if problem.name.startswith("layer norm"))
    assert [access.index.stride(kernel.core.column) for access in (kernel.main_load, *kernel.stores)] == [1, 1]


@pytest.mark.parametrize("target", TARGETS)
def test_results_do_not_depend_on_the_order(target):
    def normed_and_ranked(m):
        x = image(m, 2, 18, 5, 7)
        ties = m.Reshape(m.Clip(x, np.float32(-1), np.float32(1)), [2, 3, -1])
        return group_norm(m, x), m.ArgMax(ties, axis=2), m.Softmax(m.Reshape(x, [2, -1]))

    check(Case(normed_and_ranked, opset=21), target)


@pytest.mark.parametrize("target", ["cpu", TARGETS[-1]])
def test_a_group_norm_over_a_range_of_sizes(target):
    m = RangedModel(opset=21)
    proto = m.proto(group_norm(m, conv(m, m.tensor("b", 4, 3, "n"), 4, 18)))
    with passlens.compile(proto, target, "eager", dim_params={"b": "1..2", "n": "3..5"}) as program:
        check_sizes(program, m, proto, [{"b": 1, "n": 3}, {"b": 2, "n": 4}, {"b": 1, "n": 5}])


def segmentation(m, classes=21):
    scores = conv(m, m.input(1, 4, 6, 7), 4, classes)
    return m.ArgMax(m.Resize(scores, "", "", np.array([1, classes, 24, 32]), mode="linear"), axis=1)


def test_an_argmax_over_resized_scores_gives_neighbouring_threads_neighbouring_pixels():
    m = Model()
    kernel = find_problems(after(m, segmentation(m)))[-1].kernel
    assert kernel.main_load.index.stride(kernel.core.row) == 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("classes", [21, 150])
def test_each_thread_finds_its_pixels_class(classes, target):
    pins = {} if target == "cpu" else {"reduce": "v1:rows=512,warps=4,columns=1"}
    check(Case(lambda m: segmentation(m, classes)), target, pins=pins)
