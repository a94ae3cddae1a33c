"""A model with very many distinct matmuls tries fewer configs for each."""

import json

import pytest

import passlens
from passlens.driver.loading import load
from passlens.driver.steps import optimise
from passlens.kernels.problems import find_problems
from passlens.options import Options
from passlens.profile.record import SkipKind
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import find_target
from passlens.tuning import build_limit
from passlens.tuning.plan import plan
from tests.support.graphs import Model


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


@pytest.mark.parametrize(("count", "tried"), [(41, 4), (64, 3), (65, 2), (130, 2)])
def test_many_matmuls_share_their_runners_up(count, tried):
    whole, short = plans(count)
    assert len(whole.configs) > len(short.configs) == tried
    assert short.configs[0] == whole.heuristic
    assert short.pruned.keys() - whole.pruned.keys() == {*whole.configs} - {*short.configs}


def test_forty_matmuls_keep_their_lists():
    whole, short = plans(40)
    assert short == whole


def test_a_budget_a_list_of_the_user_and_the_cpu_are_left_alone(tmp_path):
    configs = [f"v1:m=64,n={n},k=64,warps=4,stages=2" for n in (16, 32, 64, 128)]
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "lists": {"matmul": {"any": configs}}}))
    for options in ({"tuning_budget": 5}, {"tune_list": str(tmp_path / "list.json")}, {"target": "cpu"}):
        whole, short = plans(65, **options)
        assert len(whole.configs) > 2
        assert short == whole


def test_max_tries_all_and_knows_what_balanced_would():
    (whole, short), (_, balanced) = plans(65, mode="max"), plans(65)
    assert short.configs == whole.configs
    assert {*short.quick} & {*short.configs} == {*balanced.configs}


def test_the_profile_says_why_configs_were_left_out(monkeypatch):
    monkeypatch.setattr(build_limit, "MANY_MATMULS", 1)
    monkeypatch.setattr(build_limit, "SHARED_RUNNERS_UP", 2)
    (run,) = passlens.compile(matmuls(2), target="cuda:sm_90", precision="fp16").profile.runs
    for problem in run.problems:
        assert sum(not candidate.outcome.skipped for candidate in problem.candidates) == 2
        reasons = {each.reason for each in problem.candidates if each.skip_kind is SkipKind.MANY_MATMULS}
        assert reasons == {"the model has 2 distinct matmuls, so each tries only 2 configs"}
