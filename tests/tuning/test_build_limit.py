"""Balanced mode tries only the configs that it expects to save enough of an inference."""

import json
import re

import pytest

import passlens
from passlens.architecture import GPUS
from passlens.driver.loading import load
from passlens.driver.steps import optimise
from passlens.kernels.problems import find_problems
from passlens.options import Options
from passlens.platforms import back_end_of
from passlens.profile.record import SkipKind
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import find_target
from passlens.tuning import build_limit
from passlens.tuning.plan import plan
from tests.support.graphs import Model
from tests.support.passes import after


def matmuls(count):
    m = Model()
    weights = m.constant(m.weights(256, 256))
    return m.proto(*(m.MatMul(m.input(1, declared=[2048 + 64 * number, 256]), weights) for number in range(count)))


def plans(count, target="cuda:sm_90", **options):
    """Returns the first matmul's whole plan, and what the build limit leaves of it."""
    options = Options(precision="fp16", **options)
    recorder, target = Recorder(options), find_target(target)
    graph = optimise(load(matmuls(count), options, recorder)[2], target, options, recorder)
    problems, arch = find_problems(graph), target.arch
    whole = plan(problems[0], arch, options)
    return whole, build_limit.BuildLimit(problems, arch, options).restrict(problems[0], whole)


def test_a_kernel_tries_fewer_configs_the_smaller_its_share():
    tried = []
    for count in (1, 8, 40, 130):
        whole, short = plans(count)
        assert short.configs[0] == whole.heuristic
        assert short.pruned.keys() - whole.pruned.keys() == {*whole.configs} - {*short.configs}
        tried.append({*short.configs})
    assert tried[0] > tried[1] > tried[2] > tried[3] == {whole.heuristic}


def test_a_gpu_to_which_the_heuristic_was_not_fitted_tries_more():
    assert len(plans(40, "cuda:sm_80")[1].configs) > len(plans(40)[1].configs)


def test_a_config_that_the_heuristic_rates_far_worse_is_left_out_even_of_the_only_kernel():
    m = Model()
    options, arch = Options(precision="fp16"), GPUS["sm_90"]
    (problem,) = find_problems(after(m, m.linear(m.input(1, declared=[256, 4096]), 4096, 768), precision="fp16"))
    space, whole = back_end_of(arch).space(problem.kernel), plan(problem, arch, options)
    kept = build_limit.BuildLimit([problem], arch, options).restrict(problem, whole).configs
    estimates = {config: space.estimate(space.config_type.parse(config)) for config in whole.configs}
    hopeless = {config for config, estimate in estimates.items() if estimate > 2.1 * estimates[whole.heuristic]}
    assert hopeless and hopeless.isdisjoint(kept)


def test_a_list_of_the_user_and_the_cpu_are_left_alone(tmp_path):
    configs = [f"v1:m=64,n={n},k=64,warps=4,stages=2" for n in (16, 32, 64, 128)]
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "lists": {"matmul": {"any": configs}}}))
    for options in ({"tune_list": str(tmp_path / "list.json")}, {"target": "cpu"}):
        whole, short = plans(65, **options)
        assert len(whole.configs) > 2
        assert short == whole


@pytest.mark.parametrize("options", [{"mode": "max"}, {"tuning_budget": 5}])
def test_a_search_tries_all_and_knows_what_balanced_would(options):
    (whole, short), (_, balanced) = plans(8, **options), plans(8)
    assert len(whole.configs) > len(balanced.configs)
    assert short.configs == whole.configs
    assert {*short.quick} & {*short.configs} == {*balanced.configs}


def test_the_profile_says_why_configs_were_left_out(monkeypatch):
    monkeypatch.setattr(build_limit, "LEAST_GAIN", 0.1)
    (run,) = passlens.compile(matmuls(2), target="cuda:sm_90", precision="fp16").profile.runs
    for problem in run.problems:
        assert [candidate.heuristic for candidate in problem.candidates if not candidate.outcome.skipped] == [True]
        reasons = [each.reason for each in problem.candidates if each.skip_kind is SkipKind.UNPROMISING]
        expected = r"expected to save \d\.\d+% .* needs 10\.00%; this kernel has an estimated (49|50)\.\d%"
        assert reasons and all(re.match(expected, reason) for reason in reasons)


def test_one_row_tries_both_the_gemv_and_sliced_k():
    m = Model()
    x = m.input(1, 896)
    for _ in range(8):
        x = m.linear(m.Relu(m.linear(m.Relu(m.linear(x, 896, 896)), 896, 1792)), 1792, 896)
    problems, options = find_problems(after(m, x, precision="fp16")), Options(precision="fp16")
    square = next(problem for problem in problems if problem.name == "gemm m1 n896 k896" and len(problem.nodes) > 1)
    limit = build_limit.BuildLimit(problems, GPUS["sm_90"], options)
    tried = limit.restrict(square, plan(square, GPUS["sm_90"], options)).configs
    assert "sliced" in tried[0] and any(config.startswith("v1:m=1,") for config in tried)
