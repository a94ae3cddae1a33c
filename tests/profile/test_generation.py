"""The analyses and the wording of runs with a KV cache."""

import dataclasses

import pytest

from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.advice import advise
from passlens.profile.analysis import deployment, kernels, tradeoff
from passlens.profile.analysis.prompt import inference_noun, prompt_of
from passlens.profile.diff.comparison import Comparison, pair_runs
from passlens.profile.diff.gate import Limit, Result
from passlens.profile.record import Profile, Timing
from passlens.profile.summary import summarise
from passlens.profile.text import deployment_advice, facts, tradeoff_advice
from passlens.profile.text.gate_messages import breach
from passlens.profile.text.run_warnings import warnings
from passlens.profile.text.verdict import verdict
from tests.support import records
from tests.support.generated_runs import generated

TUNED_PROMPT = ("first", 4000.0), ("second", 2000.0)


def test_the_prompt_has_its_own_kernels_and_leaves_the_step_alone():
    run = generated()
    prompt = prompt_of(run)
    assert prompt is prompt_of(run)
    times = [{row.problem.id: row.time_us for row in kernels.kernel_summaries(each)} for each in (run, prompt)]
    assert times == [{"gemv": 200, "gemm": None}, {"gemm": 8000, "gemv": None}]
    assert [each.problem("gemm").uses for each in (run, prompt)] == [0, 2]
    assert [inference_noun(each) for each in (run, prompt, records.run())] == ["step", "prompt", "inference"]


def test_a_saved_profile_keeps_the_generation(tmp_path):
    run = generated()
    file.save(Profile([run]), tmp_path / "run.passlens")
    assert file.load(tmp_path / "run.passlens").runs[0].generation == run.generation


def test_throughput_counts_the_tokens_of_a_batch():
    runs = [generated(), generated(batch=8, gemv=[("first", 100.0)])]
    assert [facts.rate(run) for run in runs] == ["5,000 tokens/s", "20,000 tokens/s"]
    (choosing,) = deployment.choices(runs)
    text = deployment_advice.advice(choosing)
    assert "20,000 tokens a second at 400 µs a step and 8.00 ms to the first token" in text


def test_another_prompt_is_other_work():
    short, long = generated(), generated(prompt_tokens=64)
    assert len(tradeoff.workloads([short, long])) == 2
    assert verdict(Comparison(short, long)).startswith("The runs do different work: prompt 32 against 64.")
    pairs = pair_runs([short, long], [generated(prompt_tokens=64), generated()])
    assert [pair.other_work for pair in pairs] == [[], []]


def test_a_comparison_judges_the_first_token_apart_from_a_step():
    comparison = Comparison(generated(), generated([("first", 12000.0)]))
    assert comparison.first_token.delta == pytest.approx(0.016)
    assert "a step's latency is within the noise (+0.0%); the time to first token is 3.0x higher" in verdict(comparison)


def test_a_sweep_mentions_a_mode_whose_prompt_is_faster():
    eager, balanced = generated(mode="eager"), generated(TUNED_PROMPT)
    text = tradeoff_advice.advice(tradeoff.points([eager, balanced]))
    assert text.startswith("Use eager.")
    assert text.endswith("With balanced, the first token comes after 4.00 ms in place of 8.00 ms.")


def test_a_gate_can_limit_the_first_token():
    slower = Comparison(generated(), generated([("first", 12000.0)]))
    assert Limit.parse("latency=5%").check(slower) is Result.PASSED
    assert breach(Limit.parse("first-token=5%"), slower).startswith("time to first token rose from 8.00 ms to 24.0 ms")
    with pytest.raises(ProfileError, match="record both with --kv-cache"):
        Limit.parse("first-token=5%").check(Comparison(records.run(), generated()))


@pytest.mark.parametrize(("tuned_us", "advised"), [(3990.0, True), (2000.0, False)])
def test_eager_mode_is_advised_only_if_the_prompt_gained_nothing_either(tuned_us, advised):
    others = [(f"other {number}", 5000.0) for number in range(20)]
    run = generated([("first", 4000.0), ("second", tuned_us), *others])
    reasons = [action.why.text for action in advise(run, [run]).actions if action.kind == "eager"]
    assert bool(reasons) == advised
    assert all(reason.endswith("in the prompt.") for reason in reasons)


def test_the_summary_has_both_phases():
    (run,) = summarise(Profile([generated()]))["runs"]
    generation = run["generation"]
    assert (generation["first_token_ms"], generation["tokens_per_s"]) == (8, 5000)
    assert [(step["position"], step["latency_ms"]["median"]) for step in generation["steps"]] == [(1, 0.15), (40, 0.2)]
    assert [[kernel["name"] for kernel in each["kernels"]] for each in (run, generation["prompt"])] == [
        ["gemv"] * 4,
        ["gemm"] * 2,
    ]


def test_a_prompt_whose_kernels_do_not_add_up_is_called_disturbed():
    run = generated()
    assert warnings(run) == []
    run.generation = dataclasses.replace(run.generation, prompt_latency=Timing([[30_000.0]]))
    assert warnings(run)[0].startswith("The kernels sum to 8.00 ms, but the prompt took 30.0 ms.")
