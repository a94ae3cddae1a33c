"""Perf configs, pins, optimisation levels and budgets."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import passlens
from passlens.ir import build
from passlens.ir.types import DType
from passlens.kernels.spaces.gpu import MatmulConfig
from passlens.profile.record import Outcome
from passlens.tuning import plan
from tests.support.graphs import Model

GOOD = "v1:m=64,n=32,k=32,warps=4,stages=2"


def record_of(proto, target="cpu", **options):
    return passlens.compile(proto, target=target, **options).profile.runs[0]


def test_a_perf_config_round_trips():
    assert str(MatmulConfig.parse(GOOD)) == GOOD
    assert MatmulConfig.parse(" v1:n=32, m=64, stages=2, k=32, warps=4 ") == MatmulConfig.parse(GOOD)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "is empty"),
        ("  ", "is empty"),
        (GOOD.replace("v1", "v2"), "unknown version v2"),
        (GOOD.removeprefix("v1:"), "malformed"),
        ("v1:", "malformed"),
        ("v1:m=64", "malformed"),
        (GOOD + ",m=64", "malformed"),
        (GOOD + ",colour=3", "malformed"),
        (GOOD.replace("64", "-64"), "malformed"),
        (GOOD.replace("64", "48"), "m must be a power of two"),
        (GOOD.replace("stages=2", "stages=0"), "stages must be at least 1"),
    ],
)
def test_a_bad_perf_config_says_what_is_wrong(dense, config, message):
    with pytest.raises(passlens.Error, match=message):
        record_of(dense[0], "hip:gfx942", pins={"matmul": config})


def test_a_problem_goes_to_the_device_process_without_its_constants_repeats():
    constant = build.full((1000, 1000), 0.5, DType.F32).op
    sent = pickle.dumps(constant)
    assert len(sent) < 1000
    np.testing.assert_array_equal(pickle.loads(sent).value, np.full((1000, 1000), 0.5, np.float32), strict=True)


def test_a_pin_by_id_outranks_its_family_and_is_not_tuned(dense):
    matmul = record_of(dense[0], mode="eager").problems[0]
    pins = {matmul.id: "v1:rows=3,vectors=1,m=12,n=64,k=32", "matmul": "v1:rows=2,vectors=1,m=12,n=64,k=32"}
    pinned = record_of(dense[0], mode="max", pins=pins).problem(matmul.id)
    assert [(candidate.config, candidate.selected) for candidate in pinned.candidates] == [(pins[matmul.id], True)]
    with pytest.raises(passlens.Error, match="'0123' names no problem"):
        record_of(dense[0], pins={"0123": GOOD})


def test_a_pinned_family_that_the_model_lacks_gives_a_warning(dense):
    pins = {"matmul": "v1:rows=2,vectors=1,m=12,n=64,k=32", "attention": GOOD}
    (warning,) = (each for each in record_of(dense[0], mode="eager", pins=pins).warnings if "pin" in each)
    assert warning.startswith("The pin 'attention' has no effect")


@pytest.mark.parametrize("target", ["cpu", "hip:gfx942", "cuda:sm_80"])
def test_the_opt_level_reaches_the_tool_chain(target):
    m = Model()
    proto = m.proto(m.Softmax(m.Tanh(m.input(8, 300))))
    linked_programs = (passlens.compile(proto, target, "eager", opt_level=level).linked for level in (3, 0, 1, 2, 3))
    codes = [[step.binary.code for step in linked.steps] for linked in linked_programs]
    assert codes[0] == codes[-1] != codes[1]


def test_the_device_process_loads_no_tool_chain_for_gpu_kernels():
    """The benchmark loop therefore cannot compile a kernel."""
    code = "import sys, passlens.tuning.bench_process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert sorted(name for name in loaded if "codegen." in name or name == "triton") == [
        "passlens.codegen.artifacts",
        "passlens.codegen.cache_folder",
    ]


def test_no_budget_leaves_the_heuristic_and_says_so(dense):
    record = record_of(dense[0], mode="max", tuning_budget=0)
    assert all(problem.winner is problem.eager_pick for problem in record.problems)
    rest = [candidate for _, candidate in record.candidates() if not candidate.selected]
    assert {candidate.outcome for candidate in rest} == {Outcome.OVER_BUDGET, Outcome.PRUNED}
    assert sum(candidate.cost_s for candidate in rest) == 0
    assert "the budget of 0 s was spent before its turn" in {candidate.reason for candidate in rest}


def test_an_ample_budget_tries_everything_and_the_costliest_problem_first(candidates_take):
    candidates_take(lambda kernel, config: kernel.work / 1e6)
    m = Model()
    proto = m.proto(m.linear(m.input(32, 32), 32, 64), m.linear(m.input(256, 512), 512, 512))
    record = record_of(proto, tuning_budget=600, jobs=1)
    assert {candidate.outcome for _, candidate in record.candidates()} <= {Outcome.MEASURED, Outcome.PRUNED}
    (tuning,) = (span for span in record.spans if span.name == "tune_within_budget")
    builds = [span.problem for span in record.spans if span.lane == "builder 1" and span.start >= tuning.start]
    small, large = (problem.id for problem in sorted(record.problems, key=lambda problem: problem.flops))
    assert small in builds
    assert builds == sorted(builds, key=[large, small].index)


@pytest.mark.parametrize(("rows", "configs"), [(8, 7), (64, 3), (512, 1)])
def test_balanced_tries_configs_beyond_its_list_for_a_large_skinny_gemm(rows, configs, monkeypatch):
    monkeypatch.setattr(plan, "quick_configs", lambda *_: [])
    m = Model()
    proto = m.proto(m.MatMul(m.input(rows, 1024), m.weights(1024, 1024)))
    run = record_of(proto, "cuda:sm_90", mode="balanced", precision="fp16")
    (matmul,) = (problem for problem in run.problems if problem.family == "matmul")
    assert len(matmul.candidates) == configs
