"""The self-test reaches every kind of kernel, and its report explains a failure."""

import pytest

from passlens.architecture import GPUS
from passlens.ir.ops import Operands
from passlens.platforms import back_end_of
from passlens.platforms.candidate import generate
from passlens.profile.record import Candidate, Divergence, Outcome, Problem, Profile, Run, Timing, Verification
from passlens.runtime.targets import find_target
from passlens_app import self_test
from passlens_app.self_test_models import write_model
from tests.support.built import eager_pick, problems_of


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
def test_its_models_reach_every_kind_of_kernel(target, tmp_path):
    arch, kernels, configs, sources = target.partition(":")[2], [], [], ""
    back_end = back_end_of(GPUS[arch])
    for case in self_test._cases(find_target(target)):
        write_model(tmp_path / "case.onnx", case.kernels)
        sizes = {"n": 50} if case.ranges else {}
        for problem in problems_of(tmp_path / "case.onnx", arch, case.precision, dim_params=sizes):
            kernels.append(problem.kernel)
            configs.append(case.pins.get(problem.kernel.family) or eager_pick(problem, arch))
            sources += generate(problem.kernel, configs[-1], back_end).text
    assert {kernel.family for kernel in kernels} == set(back_end.spaces)
    operands = {kernel.operands for kernel in kernels}
    assert {Operands.F32, Operands.TF32, Operands.F16, Operands.BF16, Operands.I8} < operands
    assert any(each and each.dtype.size == 1 and each is not Operands.I8 for each in operands)
    four_bit = [config for kernel, config in zip(kernels, configs, strict=True) if getattr(kernel.core, "quantised", 0)]
    assert {config.startswith("v1:m=1,") for config in four_bit} == {True, False}
    assert any("queries" in config and "split" in config for config in configs)
    assert "open_end" in sources  # a causal mask's tiles are skipped


def test_the_report_has_the_source_and_message_of_a_kernel_at_fault():
    def problem(name, *candidates):
        return Problem(name, name, "matmul", candidates=list(candidates))

    good = Candidate("v1:a", Outcome.MEASURED, selected=True, timing=Timing([[2.0]]), artifacts={"source": "1"})
    broken = Candidate("v1:b", Outcome.COMPILE_ERROR, "it stopped", "pages of MLIR", artifacts={"source": "2"})
    wrong = Candidate("v1:c", Outcome.UNMEASURED, selected=True, artifacts={"source": "3"})
    run = Run("balanced", "hip:gfx942", problems=[problem("p", good, broken), problem("q", wrong)])
    run.verification = Verification(divergence=Divergence("gemm", "q", [], "gemm differs"))
    case = self_test._Case("tuned", ["gemm"], "fp16")
    report = self_test._report(case, Profile([run], artifacts={"1": "one", "2": "two", "3": "three"}), None)
    assert [(x.source, x.message) for x in report.kernels] == [(None, None), ("two", "pages of MLIR"), ("three", None)]
    assert report.first_wrong_kernel == "gemm differs"
    assert [x.passed for x in self_test._results(case, run)] == [False, False]
    tuning, replay = self_test._timing_results(case, run)
    assert (tuning.passed, tuning.detail, replay.passed) == (False, "no time for q", False)
