"""No config that eager or balanced mode builds has more code than the limit, however wide its kernel is."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens.architecture import GPUS
from passlens.codegen.artifacts import BuildLog, BuildOptions
from passlens.driver.loading import load
from passlens.kernels.problems import find_problems
from passlens.kernels.spaces.base import MAX_CODE_SIZE
from passlens.options import Mode, Options, Precision
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms import back_end_of, candidate
from passlens.profile.outcomes import SkipKind
from passlens.profile.recorder import Recorder
from passlens.tuning.plan import plan
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.random_graphs import chain_of_views, random_graph, seeded
from tests.support.wide_graphs import WIDE_GRAPHS, chain, joined, summed

ARCHITECTURES = ["sm_90", "gfx942"]


class ShapesOnly(Model):
    """A model builder whose float inputs are broadcast zeros, which take no time to make."""

    def input(self, *shape, value=None):
        return super().input(value=np.broadcast_to(np.float32(0), shape) if value is None else value)


def plans(m, outputs, arch, precision=Precision.FP16):
    """Yields each kernel's space, with what balanced mode would build. That starts with eager mode's pick."""
    # The graphs' kernels must stay as wide as they are where concatenated parts cannot be stored in place.
    options = Options(mode=Mode.BALANCED, precision=precision, skip_passes=["concat_in_place"])
    recorder, back_end = Recorder(options), back_end_of(GPUS[arch])
    graph = load(m.proto(*([outputs] if isinstance(outputs, str) else outputs)), options, recorder)[2]
    passes = PassManager(options, back_end.traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    for problem in find_problems(graph):
        yield back_end.space(problem.kernel), plan(problem, GPUS[arch], options)


def assert_bounded(m, outputs, arch, precision=Precision.FP16):
    for space, planned in plans(m, outputs, arch, precision):
        assert candidate.generate(space.kernel, planned.heuristic, back_end_of(space.arch)).text.count("\n") < 3000
        for config in (space.best(1)[0], *map(space.config_type.parse, planned.configs)):
            assert space.code_size(config) <= MAX_CODE_SIZE, (space.kernel.name, config)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("name", WIDE_GRAPHS)
def test_wide_graphs(name, arch):
    for count, precision in ((17, Precision.FP16), (70, Precision.NATIVE)):
        assert_bounded(m := ShapesOnly(18), WIDE_GRAPHS[name](m, count), arch, precision)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@seeded(40)
@given(data=st.data())
def test_random_graphs(arch, data):
    build = data.draw(st.sampled_from([random_graph, random_graph, functools.partial(chain_of_views, length=16)]))
    assert_bounded(
        m := Model(18), build(m, data.draw), arch, data.draw(st.sampled_from([Precision.FP16, Precision.NATIVE]))
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("name", ["global_pool_of_joined_images", "matmul_and_a_sum"])
def test_the_estimate_follows_the_assembly(name, arch):
    m = ShapesOnly(18)
    space, planned = max(plans(m, WIDE_GRAPHS[name](m, 17), arch), key=lambda each: len(each[0].kernel.values))
    candidate.build(space.kernel, BuildOptions(GPUS[arch], planned.heuristic), log := BuildLog())
    estimate = space.code_size(space.config_type.parse(planned.heuristic))
    assert estimate / 8 < log.texts["assembly"].count("\n") < 2 * estimate


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("count", [40, 56])
def test_an_attention_with_more_biases_than_a_pipeline_holds_has_a_pick_that_fits(count, arch):
    m = ShapesOnly(18)
    for space, planned in plans(m, WIDE_GRAPHS["attention_with_many_biases"](m, count), arch):
        pick = space.config_type.parse(planned.heuristic)
        assert not space.may_not_fit(pick)
        assert space.skip_reason(pick) is None


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("window", [3, 13])
def test_a_window_over_many_concatenated_images_is_not_unrolled(window, arch):
    m = ShapesOnly(18)
    y = m.Conv(joined(m, 30, 4, 8, 56, 56, axis=1), m.weights(240, 1, window, window), group=240)
    ((space, planned),) = plans(m, y, arch)
    assert 1 not in [space.config_type.parse(config).columns for config in (planned.heuristic, *planned.configs)]


def gelu(m, x):
    return m.Mul(m.Mul(x, 0.5), m.Add(m.Erf(m.Mul(x, 0.7071)), 1.0))


def four_bit_matmul(m, rows, depth, columns):
    weights = m.random.integers(0, 256, (columns, depth // 32, 16), np.uint8), m.normal(columns * depth // 32)
    return m.microsoft("MatMulNBits", m.input(rows, depth), *weights, K=depth, N=columns, block_size=32)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_ordinary_layers_lose_no_config(arch):
    m = ShapesOnly(18)
    image = m.input(32, 96, 56, 56)
    outputs = [
        m.Add(gelu(m, m.linear(m.input(8192, 256), 256, 1024)), m.input(8192, 1024)),
        m.Conv(image, m.weights(96, 1, 7, 7), m.normal(96), group=96, pads=[3] * 4),
        m.GlobalAveragePool(m.Relu(m.input(32, 2048, 7, 7))),
        m.MatMul(m.input(2, 11008), m.weights(11008, 64)),
        *(four_bit_matmul(m, rows, 11008, 64) for rows in (1, 4, 512)),
    ]
    for space, planned in plans(m, outputs, arch):
        assert SkipKind.TOO_MUCH_CODE not in [reason.kind for reason in planned.pruned.values()]
        fastest = min((config for config in space.configs() if not space.why_pruned(config)), key=space.estimate)
        assert space.skip_reason(fastest) is None


def cut_into_several_kernels(m):
    rows = m.Concat(*(joined(m, 20, 3, 2) for _ in range(4)), axis=0)
    return summed(m, 70, chain(m, 16, m.MatMul(m.Relu(rows), m.weights(40, 5))), 12, 5)


@pytest.mark.parametrize("target", TARGETS)
def test_work_beyond_one_kernel_is_computed_by_more(target):
    run = check(Case(cut_into_several_kernels), target)
    assert len(run.launches) > 3
