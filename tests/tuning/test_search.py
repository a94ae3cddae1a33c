"""Max mode's search. It is meant for GPUs, but the CPU runs it here, with set times."""

import math

import pytest

import passlens
from passlens.kernels.spaces import cpu
from passlens.kernels.spaces.gpu.matmul_configs import POINTER_CONFIGS, MatmulConfig
from passlens.profile.analysis import tradeoff
from passlens.profile.diff import gate
from passlens.profile.record import Outcome, SkipKind, Timing
from passlens.tuning import tuner
from passlens.tuning.forecast import Forecast
from tests.support.graphs import Model


def doublings(config, **best):
    return sum(abs(math.log2(getattr(config, name) / value)) for name, value in best.items())


def best_prospect(forecast, times, builds=None, started=None):
    prospects = forecast.prospects(times, builds or {}, started or times)
    return max(prospects, key=lambda config: prospects[config].gain / prospects[config].build_s)


@pytest.mark.parametrize("best", [{"m": 128, "n": 128, "k": 64}, {"m": 32, "n": 64, "k": 256}, {"split": 8, "m": 64}])
def test_the_forecast_leads_to_the_fastest_config_in_a_quarter_of_the_space(best):
    truth = {str(config): 10 * (1 + 0.15 * doublings(config, **best)) for config in POINTER_CONFIGS}
    forecast, times = Forecast(POINTER_CONFIGS), {}
    for _ in range(len(truth) // 4):
        config = best_prospect(forecast, times)
        times[config] = truth[config]
    assert next(iter(times)) == str(POINTER_CONFIGS[0]), "the heuristic's order is the prior"
    assert min(times.values()) == 10 < truth[str(POINTER_CONFIGS[0])]


def test_a_running_build_turns_the_next_choice_away_from_its_neighbours():
    forecast, times = Forecast(POINTER_CONFIGS), {str(POINTER_CONFIGS[0]): 10.0}
    running, neighbour = (str(MatmulConfig(128, 128, 64, 4, stages)) for stages in (3, 4))
    before, after = (forecast.prospects(times, {}, started) for started in (times, [*times, running]))
    assert after[neighbour].gain < before[neighbour].gain / 2


def test_a_slow_build_makes_its_neighbours_costly_and_a_cached_one_says_nothing():
    small, large, larger = (str(MatmulConfig(m, m, 64, 4, x)) for m, x in ((32, 3), (128, 3), (128, 4)))
    builds = {small: 0.2, large: 3.0, str(MatmulConfig(128, 128, 64, 4, 6)): 0.001}
    assert 2 < Forecast(POINTER_CONFIGS).prospects({}, builds, builds)[larger].build_s < 3


def test_max_mode_finds_the_fastest_config_and_says_what_it_left_out(candidates_take, monkeypatch):
    def microseconds(kernel, text):
        return 100 * (1 + doublings(cpu.MatmulConfig.parse(text), m=144, n=192, k=256))

    candidates_take(microseconds)
    monkeypatch.setattr(tuner.Tuner, "stops_early", True)
    m = Model()
    program = passlens.compile(m.proto(m.linear(m.input(384, 512), 512, 512)), "cpu", "max")
    (run,) = program.profile.runs
    (problem,) = run.problems
    possible = [each for each in problem.candidates if each.outcome is not Outcome.PRUNED]
    left_out = [each for each in possible if each.outcome is Outcome.UNPROMISING]
    assert problem.winner.time_us == min(microseconds(None, each.config) for each in possible)
    assert problem.winner.time_us < problem.eager_pick.time_us
    assert len(left_out) > len(possible) / 3
    assert {(each.skip_kind, each.cost_s) for each in left_out} == {(SkipKind.UNPROMISING, 0)}
    assert f"after timing {len(possible) - len(left_out)} of this kernel's {len(possible)}" in left_out[0].reason
    assert gate.skips(run) == len(problem.candidates) - len(possible), "their number varies, so no gate counts them"

    run.latency = Timing([[problem.winner.time_us]])
    (start, _), *_, (found, latency), _ = tradeoff.estimated_curve(tradeoff.points([run]))
    _, first, *later = sorted((span for span in run.spans if span.config), key=lambda span: span.start)
    ends = [span.end for span in (first, *later) if span.config in fastest_configs(problem)]
    assert (found - start, latency) == pytest.approx((min(ends) - first.start, problem.winner.time_us))


def fastest_configs(problem):
    return [each.config for each in problem.candidates if each.time_us == problem.winner.time_us]


def test_on_a_gpu_max_mode_stops_early_unless_it_is_exhaustive(cuda_scenario):
    assert cuda_scenario("searches") == {"False": ["measured", "unpromising"], "True": ["measured"]}


def test_a_budget_ends_with_trials_inside_the_model(cuda_scenario):
    """Without them, configs that are fast only alone made a long budget slower than balanced mode."""
    assert cuda_scenario("budget_trials") > 0


def test_a_gpu_times_the_heuristics_picks_before_the_budget_starts(cuda_scenario):
    assert cuda_scenario("first_timing") >= 0
