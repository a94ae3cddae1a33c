"""The kernels of a padded graph give ONNX Runtime's results, on memory that holds NaN or an earlier run's values."""

import re

import numpy as np
import pytest
from hypothesis import given

import passlens
from passlens.kernels.problems import find_problems
from passlens.kernels.spaces.gpu.matmul_configs import MatmulConfig
from passlens.options import Options
from passlens.runtime.targets import find_target
from passlens.tuning.plan import plan
from tests.support.harness import NO_GPU, TARGETS
from tests.support.padding import optimised, plan_of
from tests.support.random_graphs import seeded
from tests.support.ranged_graphs import GRAPHS, RangedModel, attend, built, check_sizes, random_ranged_graphs

# These ranges have one capacity, which keeps the compile short.
RANGES = {"b": "2..3", "n": "17..40"}
POINTS = [{"b": 2, "n": 17}, {"b": 3, "n": 40}, {"b": 2, "n": 33}]
CHOSEN = {"cpu": ["encoder", "convolutions", "reshapes", "sorts_and_scatters"], "interpreter": ["causal_decoder"]}


def assert_kernels_are_right(m, proto, target, ranges=RANGES, points=POINTS, tolerance=2e-4, **options):
    ranges = {name: size for name, size in ranges.items() if name in m.dimensions}
    with passlens.compile(proto, target, "eager", dim_params=ranges, fallback=False, **options) as program:
        check_sizes(program, m, proto, points, tolerance)
        return program.profile.runs[0]


@pytest.mark.parametrize(("target", "name"), [(x, name) for x in TARGETS for name in CHOSEN.get(x, GRAPHS)])
def test_kernels(name, target):
    assert_kernels_are_right(*built(name), target)


@pytest.mark.parametrize("target", TARGETS)
@seeded(3)
@given(random_ranged_graphs())
def test_kernels_of_random_graphs(target, drawn):
    m, outputs = drawn
    assert_kernels_are_right(
        m, m.proto(*outputs), target, {"b": "2..3", "n": "5..12"}, [{"b": 2, "n": 5}, {"b": 3, "n": 12}]
    )


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_take_a_length_of_zero(target):
    run = assert_kernels_are_right(*built("rows_that_may_be_missing"), target, {"n": "0..16"}, [{"n": 0}, {"n": 2}])
    assert {"n": 0} not in run.ranges.capacities


def test_kernels_that_differ_only_in_their_length_are_not_shared():
    """Two towers with one range each have the same kernels, but each must skip by its own length."""
    m = RangedModel()
    proto = m.proto(*(m.linear(m.Relu(m.linear(m.tensor(x, 8), 8, 8)), 8, 8) for x in "bn"))
    points = [{"b": 17, "n": 40}, {"b": 40, "n": 17}]
    assert_kernels_are_right(m, proto, "cpu", {"b": "17..40", "n": "17..40"}, points)


def test_skipping_the_padding_changes_the_kernels_and_not_the_result():
    m = RangedModel()
    proto = m.proto(m.ReduceMean(m.linear(m.tensor("n", 8), 8, 8), axes=[0]))
    runs = [assert_kernels_are_right(m, proto, "cpu", skip_passes=skipped) for skipped in ([], ["skip_padding"])]
    first, second = ({problem.id for problem in run.problems} for run in runs)
    assert first != second


def test_a_matmul_on_the_cpu_packs_the_rows_of_a_batch_across_tasks():
    m = RangedModel()
    x = m.tensor("b", 2, "n", 24)
    proto, ranges = m.proto(m.Add(m.linear(m.Tanh(x), 24, 24), x)), {"b": "3..5", "n": "30..71"}
    points = [{"b": b, "n": n} for b in (3, 5) for n in (30, 47, 70, 71)]
    pins = {"matmul": "v1:rows=6,vectors=2,m=48,n=256,k=256"}
    assert_kernels_are_right(m, proto, "cpu", ranges, points, pins=pins)


def wide_attention(m):
    return attend(m, m.tensor("b", "n", 128), width=128)


def causal_attention(m, hidden=-np.inf):
    x = m.tensor("b", "n", 128)
    return attend(m, x, m.Trilu(m.Expand(np.float32(hidden), m.shape(m.size(x, 1), m.size(x, 1))), 1), width=128)


def attention_with_a_finite_mask(m):
    return causal_attention(m, np.finfo(np.float32).min)


def decode_step(m):
    """Attends to a KV cache of `n` tokens, which is long enough for split-KV, and returns the longer cache."""
    keys, values = (m.Concat(m.tensor("b", 2, "n", 64), m.tensor("b", 2, 1, 64), axis=2) for _ in range(2))
    scores = m.Mul(m.MatMul(m.tensor("b", 2, 1, 64), m.Transpose(keys, perm=[0, 1, 3, 2])), 0.125)
    return m.Concat(m.MatMul(m.Softmax(scores), values), keys, axis=2)


def sum_over_the_length(m):
    return m.MatMul(m.Transpose(m.tensor("b", "n", 32), perm=[0, 2, 1]), m.tensor("b", "n", 48))


def long_rows(m):
    return m.Softmax(m.linear(m.Relu(m.tensor("n", 1024)), 1024, 64))


def images(m):
    x = m.Conv(m.Relu(m.tensor("b", 16, 6, "n")), m.weights(32, 16, 3, 3), pads=[1] * 4)
    return m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)


def one_config_of_each_schedule(problem, target):
    """Returns a config for each set of fields that max mode would try."""
    configs = plan(problem, find_target(target).arch, Options(mode="max")).configs
    return list({re.sub(r"=\d+", "", config): config for config in reversed(configs)}.values())


@pytest.mark.parametrize("target", [] if NO_GPU else ["cuda"])
@pytest.mark.parametrize("batch", [1, "2..3"])
@pytest.mark.parametrize(
    "build",
    [
        wide_attention,
        causal_attention,
        attention_with_a_finite_mask,
        decode_step,
        sum_over_the_length,
        long_rows,
        images,
    ],
)
def test_every_schedule_is_right_below_the_capacity(build, batch, target):
    """The tuner compares candidates only at their largest lengths."""
    m = RangedModel()
    proto = m.proto(build(m))
    least, largest = (900, 2047) if build is decode_step else (130, 320)
    ranges = {name: size for name, size in {"b": batch, "n": f"{least}..{largest}"}.items() if name in m.dimensions}
    points = [{"b": 1 if batch == 1 else b, "n": n} for b, n in ((2, least), (3, largest), (2, largest - 63))]
    (padded,) = optimised(plan_of(proto, ranges), target, precision="fp16").padded
    configs = {problem.id: one_config_of_each_schedule(problem, target) for problem in find_problems(padded.graph)}
    for number in range(max(map(len, configs.values()))):
        pins = {name: own[number % len(own)] for name, own in configs.items()}
        assert_kernels_are_right(m, proto, target, ranges, points, 5e-2, precision="fp16", pins=pins)


def test_a_kernel_that_skips_padding_gets_smaller_tiles_so_that_short_inputs_fill_the_gpu():
    m, target, areas = RangedModel(), "cuda:sm_90", []
    proto = m.proto(m.MatMul(m.Relu(m.tensor("n", 768)), m.weights(768, 2304)))
    for skipped in ([], ["skip_padding"]):
        (padded,) = optimised(plan_of(proto, {"n": "193..512"}), target, precision="fp16", skip_passes=skipped).padded
        (problem,) = (x for x in find_problems(padded.graph) if x.kernel.family == "matmul")
        config = MatmulConfig.parse(plan(problem, find_target(target).arch, Options(mode="eager")).heuristic)
        areas.append(config.m * config.n)
    assert areas[0] < areas[1]


def test_a_gpus_capacities_are_built_side_by_side_and_recorded_as_cold(tmp_path):
    m = RangedModel()
    proto = m.proto(m.Softmax(m.tensor("n"), axis=0))
    cold, warm = (
        passlens.compile(proto, "cuda:sm_90", "eager", dim_params={"n": "1..64"}, cache=tmp_path).profile.runs[0]
        for _ in range(2)
    )
    assert (cold.cache, warm.cache) == ("cold", "warm")
    assert [[each.outcome for each in problem.candidates] for problem in cold.problems] == [["unmeasured"]] * 4
    assert len([span for span in cold.spans if span.problem]) == 4  # each kernel is built once
    waits = [span.start for span in cold.spans if span.name == "compile_kernels"]
    assert len([span for span in cold.spans if span.name == "fuse_pointwise" and span.start < min(waits)]) == 4


def test_a_gemv_with_no_rows_ends_before_it_loads_its_weights():
    m = RangedModel()
    proto = m.proto(m.MatMul(m.tensor("n", 256), m.weights(256, 256)))
    with passlens.compile(proto, "cuda:sm_90", "eager", dim_params={"n": "0..16"}) as program:
        (problem,) = (each for each in program.profile.runs[0].problems if " m2 " in each.name)
        source = program.profile.artifacts[problem.candidates[0].artifacts["source"]]
    assert source.index("== 0:  # nothing is needed") < source.index("tl.load(in1")
