"""Verifies one kernel of each kind on this machine's own device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from passlens.errors import TargetError
from passlens.measure.checks import Checks
from passlens.options import Mode, Options, Precision
from passlens.profile.record import Outcome, Profile, Run
from passlens.runtime.targets import Target, find_target
from passlens.system import temporary
from passlens_app.jobs.job import Job
from passlens_app.terminal.progress import run_jobs

# In ONNX's text form: the inputs of each kernel, and the nodes that lead to an output of the kernel's name. No size is
# a multiple of a tile.
_KERNELS = {
    "pointwise": ("float[5,333] p", "p1 = Tanh(p)  pointwise = Mul(p, p1)"),
    "softmax": ("float[37,300] s", "softmax = Softmax(s)"),
    "layer_norm": ("float[37,200] l, float[200] l1, float[200] l2", "layer_norm = LayerNormalization(l, l1, l2)"),
    "gemm": ("float[150,1100] g, float[1100,136] g1, float[136] g2", "g3 = Gemm(g, g1, g2)  gemm = Relu(g3)"),
    "conv": ("float[2,24,13,13] c, float[40,24,3,3] c1", "conv = Conv<pads=[1,1,1,1]>(c, c1)"),
    "attention": (
        "float[3,70,32] q, float[3,32,70] k, float[3,70,32] v",
        "a = Constant<value=float {0.125}>()  a1 = MatMul(q, k)  a2 = Mul(a1, a)  a3 = Softmax(a2)  "
        "attention = MatMul(a3, v)",
    ),
    "long_sum": ("float[3,40000] r", "r1 = Abs(r)  long_sum = ReduceMean<axes=[1]>(r1)"),
}
# TMA loads only operands that are stored in low precision. Other matmuls' results are; the inputs are not.
_CHAINED = {
    "chained_gemm": (
        "float[150,8] t, float[8,72] t1, float[72,8] t2, float[8,136] t3",
        "t4 = MatMul(t, t1)  t5 = MatMul(t2, t3)  chained_gemm = MatMul(t4, t5)",
    )
}
_MATMUL_KERNELS = ("gemm", "conv", "attention")
_FAULTS = (Outcome.COMPILE_ERROR, Outcome.LAUNCH_ERROR, Outcome.WRONG_RESULT, Outcome.TIMEOUT)


@dataclass
class Result:
    kernel: str
    setting: str
    passed: bool
    detail: str


@dataclass
class SelfTest:
    target: str
    results: list[Result]


@dataclass(frozen=True)
class _Case:
    setting: str
    kernels: Sequence[str]
    precision: Precision
    mode: Mode = Mode.EAGER
    pins: Mapping[str, str] = field(default_factory=dict)


def self_test(target_name: str) -> SelfTest:
    """Runs the self-test. Each case has its own worker, so that a device fault ends only that case."""
    target = find_target(target_name.strip().lower())
    if target.compile_only:
        raise TargetError(f"This machine has no {target.arch.name} device to test. `passlens doctor` lists its own.")
    results = []
    with temporary.folder() as folder:
        for case in _cases(target):
            _write_model(path := folder / "self-test.onnx", case.kernels)
            options = Options(target.name, case.mode, case.precision, pins=case.pins)
            profile = Profile()
            run_jobs([Job(str(path), options, Checks(time_reference=False))], profile)
            results += _results(case, profile.runs[0])
    return SelfTest(target.name, results)


def _cases(target: Target) -> list[_Case]:
    # Imported at the top, these would make every command and the window load the compiler.
    from passlens.platforms import back_end_of
    from passlens.platforms.gpu import TritonBackEnd

    cases = [
        _Case("float32", list(_KERNELS), Precision.NATIVE),
        _Case("fp16, tuned", _MATMUL_KERNELS, Precision.FP16, Mode.BALANCED),
        _Case("bf16", _MATMUL_KERNELS, Precision.BF16),
    ]
    if isinstance(back_end_of(target.arch), TritonBackEnd):
        pinned = {"split-K": "v1:m=32,n=32,k=64,warps=4,stages=2,split=4"}
        if target.arch.max_cluster > 1:
            pinned["cluster"] = "v1:m=128,n=128,k=64,warps=4,stages=3,cluster=2"
        cases.append(_Case("tf32", _MATMUL_KERNELS, Precision.TF32))
        cases += [_Case(f"fp16, {name}", ["gemm"], Precision.FP16, pins={"matmul": c}) for name, c in pinned.items()]
    if target.arch.has_tma:
        pins = {"matmul": "v1:m=64,n=64,k=32,warps=4,stages=3,tma=2"}
        cases.append(_Case("fp16, TMA", list(_CHAINED), Precision.FP16, pins=pins))
    return cases


def _write_model(path: Path, kernels: Sequence[str]) -> None:
    import onnx
    import onnx.parser

    inputs, nodes = zip(*((_KERNELS | _CHAINED)[kernel] for kernel in kernels), strict=True)
    outputs = ", ".join(f"float[] {kernel}" for kernel in kernels)
    text = f'<ir_version: 10, opset_import: ["": 17]> test ({", ".join(inputs)}) => ({outputs}) {{ {" ".join(nodes)} }}'
    onnx.save(onnx.parser.parse_model(text), path)


def _results(case: _Case, run: Run) -> list[Result]:
    """Returns a case's results. A failed candidate counts as a failure, even if the tuner found another."""
    results = [
        Result(x.name, case.setting, x.passed, x.problem or f"relative L2 error {x.relative_l2:.1e}")
        for x in run.verification.outputs
    ]
    results += [
        Result(problem.name, case.setting, False, f"{candidate.config}: {candidate.reason}")
        for problem, candidate in run.candidates()
        if candidate.outcome in _FAULTS
    ]
    if run.error or not run.verification.outputs:
        why = run.error or run.verification.message or "nothing was verified"
        results.append(Result(", ".join(case.kernels), case.setting, False, why))
    return results
