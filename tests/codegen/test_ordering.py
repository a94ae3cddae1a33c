"""Sorts and data-dependent scatters, compared with NumPy: ties, NaN, every key width, and colliding or bad indices."""

import numpy as np
import pytest

import passlens
from passlens.kernels.dataflow import operand_indices
from passlens.kernels.problems import find_problems
from passlens.profile.record import Outcome
from tests.support.graphs import Model
from tests.support.harness import TARGETS
from tests.support.passes import after, kernels


def run(m, outputs, target, **options):
    program = passlens.compile(m.proto(*outputs), target=target, mode="eager", **options)
    program.poison()
    return list(program.run(m.feeds).values())


def awkward(m, shape, dtype):
    """Returns values with many ties, and with the extremes of their type."""
    if np.dtype(dtype).kind == "f":
        ends = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
        pool = np.array([*ends, *m.random.standard_normal(shape[-1] // 3)]).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        spread = m.random.integers(limits.min, limits.max, shape[-1] // 3, dtype)
        pool = np.concatenate([np.array([limits.min, limits.max, 0], dtype), spread])
    return m.random.choice(pool, shape)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "k", "dtype", "largest", "config"),
    [
        ((37, 6), 2, np.float16, 1, "v1:block=128,ways=4"),
        ((2, 300), 5, np.float32, 1, "v1:block=128,ways=8"),
        ((2, 150), 150, np.float32, 0, "v1:block=64,ways=4"),
        ((1, 600), 130, np.float64, 1, "v1:block=128,ways=2"),
        ((2, 150), 70, np.uint64, 0, "v1:block=128,ways=4"),
        ((2, 150), 40, np.int32, 1, "v1:block=128,ways=4"),
    ],
)
def test_top_k(target, shape, k, dtype, largest, config):
    m = Model()
    x = awkward(m, shape, dtype)
    outputs = m.TopK(m.input(value=x.T), [k], outputs=2, largest=largest, axis=0)
    values, places = run(m, outputs, target, pins={} if target == "cpu" else {"sort": config})
    ranks = np.unique(x, return_inverse=True, equal_nan=True)[1].reshape(shape)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    np.testing.assert_array_equal(places.T, expected)
    np.testing.assert_array_equal(values.T, np.take_along_axis(x, expected, 1))


UFUNCS = {"none": lambda old, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("reduction", "count", "dtype", "whole_rows", "deterministic"),
    [
        ("none", 90, np.float16, True, False),
        ("none", 70, np.float32, False, False),
        ("add", 100, np.float32, True, False),
        ("add", 100, np.float32, True, True),
        ("add", 700, np.int64, False, False),
        ("add", 60, np.int8, False, False),
        ("max", 50, np.int8, False, False),
        ("mul", 9, np.float32, True, False),
    ],
)
def test_scatter_by_data(target, reduction, count, dtype, whole_rows, deterministic):
    m = Model(opset=18)
    data, updates = (m.normal(2, rows, 3, scale=9).astype(dtype) for rows in (41, count))
    places = m.random.integers(-45, 45, (2, count, 1 if whole_rows else 3))
    places[0, ::2] = 7
    indices = m.Expand(m.input(value=places), updates.shape)
    result = m.ScatterElements(m.input(value=data), indices, m.input(value=updates), axis=1, reduction=reduction)
    expected = data.copy()
    for (outer, number, inner), place in np.ndenumerate(np.broadcast_to(places, updates.shape)):
        if -41 <= place < 41:
            element = outer, place, inner
            expected[element] = UFUNCS[reduction](expected[element], updates[outer, number, inner])
    (actual,) = run(m, [result], target, pins={"scatter": "v1:tasks=6"}, deterministic=deterministic)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-3 if reduction == "add" else 0)


@pytest.mark.parametrize("target", TARGETS)
def test_equal_updates_of_one_element_all_count(target):
    m = Model(opset=18)
    places, ones = (m.Expand(m.input(value=x), [3000]) for x in (np.array([2]), np.float32([1])))
    result = m.ScatterElements(np.zeros(4, np.float32), places, ones, reduction="add")
    assert run(m, [result], target)[0].tolist() == [0, 0, 3000, 0]


@pytest.mark.parametrize("target", TARGETS)
def test_a_dropped_update_adds_no_nan(target):
    m = Model(opset=18)
    places, updates = np.array([1, 9, -9] * 20), np.float32([1, np.nan, np.inf] * 20)
    result = m.ScatterElements(
        m.input(value=np.ones(3, "f4")), m.input(value=places), m.input(value=updates), reduction="add"
    )
    assert run(m, [result], target)[0].tolist() == [1, 21, 1]


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_gpu_sums_messages_atomically_unless_it_must_be_deterministic(deterministic):
    m = Model(opset=18)
    sources, targets = (m.input(value=m.random.integers(0, 50, shape)) for shape in (400, (400, 1)))
    messages = m.Gather(m.input(50, 16), sources)
    result = m.ScatterElements(m.input(50, 16), m.Expand(targets, [400, 16]), messages, reduction="add")
    names = kernels(after(m, result, deterministic=deterministic))
    assert ("sort_kernel" in names, "scatter_sum_kernel" in names) == (deterministic, not deterministic)
    assert deterministic or len(names) == 2


def test_the_tuner_spreads_a_scatters_updates_over_all_rows():
    m = Model(opset=18)
    places = m.Expand(m.input(value=np.zeros((400, 1), np.int64)), [400, 16])
    problems = find_problems(after(m, m.ScatterElements(m.input(50, 16), places, m.input(400, 16), reduction="add")))
    assert [list(operand_indices(x.kernel).values()) for x in problems if "scatter" in x.name] == [[50]]


def test_many_constant_indices_of_one_element_need_no_dense_table():
    m = Model(opset=18)
    places = np.zeros((20_000, 1), np.int64)
    result = m.ScatterND(np.zeros(20_000, np.float32), places, m.input(value=np.ones(20_000, "f4")), reduction="add")
    assert run(m, [result], "cpu")[0][:2].tolist() == [20_000, 0]


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
def test_a_million_elements_build_for_a_gpu_in_a_few_launches(target):
    m = Model()
    outputs = m.TopK(m.input(1 << 20), [1 << 20], outputs=2)
    (run,) = passlens.compile(m.proto(outputs[1]), target=target, mode="eager").profile.runs
    assert [launch.name for launch in run.launches] == ["sort_kernel", *["merge_runs"] * 8]
    assert [(x.outcome, x.spill_bytes) for _, x in run.candidates()] == [(Outcome.UNMEASURED, 0)]
