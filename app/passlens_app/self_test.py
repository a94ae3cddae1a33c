"""Verifies one kernel of each kind on this machine's own device, and gathers what a bug report needs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from passlens.errors import TargetError
from passlens.measure.checks import Checks
from passlens.options import Mode, Options, Precision
from passlens.profile.private_names import public_text
from passlens.profile.record import Candidate, Hardware, Occupancy, Outcome, Problem, Profile, Run, Verdict
from passlens.profile.text import units
from passlens.runtime.targets import Target, find_target
from passlens.system import temporary
from passlens_app.jobs.job import Job
from passlens_app.terminal.progress import run_jobs

_WITHOUT_MATMULS = (
    *("pointwise", "transpose", "gather", "softmax", "layer_norm", "long_sum", "pool", "depthwise_conv", "sort"),
    *("scatter", "scan"),
)
_MATMULS = "gemm", "conv", "attention"
_OTHER_MATMULS = "gemv", "skinny_gemm", "grouped_conv", "causal_attention", "decode_attention"
_QUANTISED = "int8_gemm", "int8_conv", "fp8_gemm", "int4_gemm", "int4_gemv"
_RANGED = "ranged_gemm", "ranged_softmax", "ranged_attention"
_FAULTS = (Outcome.COMPILE_ERROR, Outcome.LAUNCH_ERROR, Outcome.WRONG_RESULT, Outcome.TIMEOUT)
# The variables that change which GPU is used, what it claims to be, or how kernels are built and launched.
_VARIABLES = (
    *("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK"),
    *("HIP_FORCE_DEV_KERNARG", "HIP_LAUNCH_BLOCKING", "CUDA_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL"),
    *("AMDGCN_USE_BUFFER_OPS", "TRITON_HIP_USE_ASYNC_COPY", "TRITON_HIP_USE_BLOCK_PINGPONG", "DISABLE_LLVM_OPT"),
)


@dataclass
class Result:
    kernel: str
    setting: str
    passed: bool
    detail: str


@dataclass
class KernelReport:
    """A candidate that won or failed. The source and the tool chain's message are given only if it is at fault."""

    name: str
    config: str
    outcome: Outcome
    time_us: float | None
    registers: int | None
    spill_bytes: int | None
    shared_bytes: int | None
    occupancy: Occupancy | None
    reason: str | None
    message: str | None
    source: str | None


@dataclass
class RunReport:
    """How one setting's compile went."""

    setting: str
    compile_s: float | None
    latency_us: float | None
    error: str | None
    traceback: str | None
    first_wrong_kernel: str | None
    warnings: list[str]
    kernels: list[KernelReport]


@dataclass
class SelfTest:
    target: str
    hardware: Hardware
    environment: dict[str, str]
    results: list[Result] = field(default_factory=list)
    runs: list[RunReport] = field(default_factory=list)


@dataclass(frozen=True)
class _Case:
    setting: str
    kernels: Sequence[str]
    precision: Precision
    mode: Mode = Mode.EAGER
    pins: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[str, str] = field(default_factory=dict)


def self_test(target_name: str) -> SelfTest:
    """Runs the self-test. Each case has its own worker, so that a device fault ends only that case."""
    # Imported at the top, this would make every command and the window load onnx.
    from passlens_app.self_test_models import write_model

    target = find_target(target_name.strip().lower())
    if target.compile_only:
        raise TargetError(f"This machine has no {target.arch.name} device to test. `passlens doctor` lists its own.")
    tested = SelfTest(
        target.name, target.hardware, {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    )
    with temporary.folder() as folder:
        for case in _cases(target):
            write_model(path := Path(folder, "self-test.onnx"), case.kernels)
            options = Options(
                target.name, case.mode, case.precision, pins=case.pins, dim_params=case.ranges, fallback=False
            )
            profile = Profile()
            ending = run_jobs([Job(str(path), options, Checks(time_reference=False))], profile)
            (run,) = profile.runs
            tested.results += _results(case, run)
            if case.mode is not Mode.EAGER and target.timed and not run.error:
                tested.results += _timing_results(case, run)
            tested.runs.append(_report(case, profile, ending.traceback))
    return tested


def _cases(target: Target) -> list[_Case]:
    # Imported at the top, these would make every command and the window load the compiler.
    from passlens.platforms import back_end_of
    from passlens.platforms.gpu import TritonBackEnd

    cases = [
        _Case("float32", (*_WITHOUT_MATMULS, *_MATMULS), Precision.NATIVE),
        _Case("fp16", _OTHER_MATMULS, Precision.FP16),
        _Case("fp16, tuned", _MATMULS, Precision.FP16, Mode.BALANCED),
        _Case("bf16", _MATMULS, Precision.BF16),
        _Case("fp16, quantised", _QUANTISED, Precision.FP16),
        _Case("fp16, ranges", _RANGED, Precision.FP16, ranges={"n": "20..70"}),
    ]
    if isinstance(back_end_of(target.arch), TritonBackEnd):
        cases.append(_Case("tf32", _MATMULS, Precision.TF32))
        cases += [
            _Case(f"fp16, {name}", [kernel], Precision.FP16, pins={"matmul": config})
            for name, kernel, config in _schedules(target)
        ]
    return cases


def _schedules(target: Target) -> Iterator[tuple[str, str, str]]:
    """Yields the name, a kernel and a config of each schedule that the heuristics may not pick for such small sizes."""
    arch = target.arch
    if arch.max_cluster > 1:
        yield "cluster", "relu_gemm", "v1:m=128,n=128,k=64,warps=4,stages=3,cluster=2"
    if arch.has_tma:
        yield "TMA", "chained_gemm", "v1:m=64,n=64,k=32,warps=4,stages=3,tma=2"
    if arch.has_im2col:
        yield "im2col", "conv", "v1:m=64,n=64,k=32,warps=4,stages=3,tma=1,im2col=1"
    if arch.has_warp_specialisation:
        yield "warp specialisation", "relu_gemm", "v1:m=64,n=64,k=64,warps=4,stages=3,tma=2,teams=2"
    if arch.name.startswith("gfx9"):
        yield "32x32 MFMA, blocks by die", "gemm", "v1:m=64,n=64,k=32,warps=4,stages=2,nonkdim=32,dies=8"
    yield "split-K", "gemm", "v1:m=32,n=32,k=64,warps=4,stages=2,split=4"


def _results(case: _Case, run: Run) -> Iterator[Result]:
    """Yields a case's results. A failed candidate counts as a failure, even if the tuner found another."""
    verification = run.verification
    for x in verification.outputs:
        yield Result(x.name, case.setting, x.passed, x.problem or f"relative L2 error {x.relative_l2:.1e}")
    for size in run.by_size:
        where, checked = ", ".join(f"{name}={value}" for name, value in size.sizes.items()), size.verification
        passed = checked.status is Verdict.PASSED
        detail = f"relative L2 error {checked.error:.1e}" if passed and checked.error is not None else checked.message
        yield Result(f"all at {where}", case.setting, passed, detail or checked.status)
    for problem, candidate in run.candidates():
        if candidate.outcome in _FAULTS:
            yield Result(problem.name, case.setting, False, f"{candidate.config}: {candidate.reason}")
    is_unexplained = verification.status is not Verdict.PASSED and all(x.passed for x in verification.outputs)
    if why := run.error or (run.ranges and run.ranges.unpadded) or (is_unexplained and verification.message):
        yield Result(", ".join(case.kernels), case.setting, False, public_text(why, run))
    elif not verification.outputs:
        yield Result(", ".join(case.kernels), case.setting, False, "nothing was verified")


def _timing_results(case: _Case, run: Run) -> Iterator[Result]:
    """Checks that the device's clock gave every kernel's candidates, every launch and the whole replay a time."""
    timed = [candidate for _, candidate in run.candidates() if candidate.time_us]
    untimed = [problem.name for problem in run.problems if not (problem.winner and problem.winner.time_us)]
    detail = f"no time for {', '.join(untimed)}" if untimed else f"timed {units.counted(len(timed), 'candidate')}"
    yield Result("tuning", case.setting, not untimed, detail)

    total = sum(launch.time_us or 0 for launch in run.launches)
    launches = f"{units.counted(len(run.launches), 'launch', 'launches')}, {units.microseconds(total)} in all"
    detail = f"a replay takes {units.microseconds(run.latency_us)}; {launches}"
    yield Result("graph timing", case.setting, bool(run.latency_us and total), detail)


def _report(case: _Case, profile: Profile, traceback: str | None) -> RunReport:
    (run,), divergence = profile.runs, profile.runs[0].verification.divergence

    def public(text: str | None) -> str | None:
        return text and public_text(text, run)

    def kernel(problem: Problem, candidate: Candidate) -> KernelReport:
        at_fault = candidate.outcome in _FAULTS or bool(divergence and divergence.problem == problem.id)
        return KernelReport(
            *(problem.name, candidate.config, candidate.outcome, candidate.time_us),
            *(candidate.registers, candidate.spill_bytes, candidate.shared_bytes, candidate.occupancy),
            reason=public(candidate.reason) if at_fault else None,
            message=public(candidate.message),
            source=profile.artifacts.get(candidate.artifacts.get("source", "")) if at_fault else None,
        )

    return RunReport(
        *(case.setting, run.compile_s, run.latency_us, public(run.error), public(traceback)),
        first_wrong_kernel=divergence.message if divergence else None,
        warnings=[public_text(each, run) for each in run.warnings],
        kernels=[kernel(problem, x) for problem, x in run.candidates() if x.selected or x.outcome in _FAULTS],
    )
