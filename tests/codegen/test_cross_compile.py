"""Real GPU binaries, built with no GPU."""

import re

import pytest

import passlens
from passlens.architecture import GPUS
from passlens.codegen.artifacts import BuildLog, BuildOptions, Source
from passlens.ir.types import DType
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.graphs import Model


def assembly_of(proto, target, family, **options):
    profile = passlens.compile(proto, target=target, mode="eager", **options).profile
    (problem,) = (problem for problem in profile.runs[0].problems if problem.family == family)
    assert problem.winner.registers > 0
    assert problem.winner.shared_bytes > 0
    return profile.artifacts[problem.winner.artifacts["assembly"]]


@pytest.mark.parametrize(("arch", "instruction"), [("sm_80", "mma.sync"), ("sm_90", "wgmma"), ("sm_120", "mma.sync")])
@pytest.mark.parametrize("kind", ["gemm", "conv"])
def test_matmuls_use_vector_loads_and_tensor_cores(kind, arch, instruction):
    m = Model()
    if kind == "gemm":
        y = m.MatMul(m.Relu(m.input(197, 256)), m.weights(256, 192))
    else:
        y = m.Conv(m.Relu(m.input(1, 64, 14, 14)), m.weights(96, 64, 3, 3), pads=[1, 1, 1, 1])
    pins = {"matmul": "v1:m=64,n=64,k=64,warps=4,stages=3"}
    ptx = assembly_of(m.proto(y), f"cuda:{arch}", "matmul", precision="fp16", pins=pins)
    copies = [line for line in ptx.splitlines() if "cp.async.c" in line and "global" in line]
    assert instruction in ptx
    assert copies
    assert all("0x10," in line or ", 16" in line for line in copies), "each copy moves 16 bytes"
    assert "ld.global" not in ptx


def test_the_small_math_library_gives_the_instructions_of_libdevice(monkeypatch):
    """The last expression needs a function that the small library lacks, which only shows once it is lowered."""
    from passlens.codegen.triton import nvidia

    def instructions(expression):
        text = "import triton\nimport triton.language as tl\n@triton.jit\ndef f(p):\n    x = tl.load(p)\n"
        text += f"    tl.store(p, {expression})\n"
        source, log = Source("f", text, {"p": DType.F32}, 1, 1), BuildLog()
        nvidia.compile_source(source, BuildOptions(GPUS["sm_90"], ""), log)
        return re.findall(r"^\t([a-z][\w.]+)", log.texts["assembly"], re.MULTILINE)

    expressions = "tl.exp2(tl.sqrt(tl.abs(x)))", "tl.exp2(tl.rsqrt(x))"
    with_small = list(map(instructions, expressions))
    monkeypatch.setattr(nvidia, "_RARER_MATH", re.compile(""))
    assert with_small == list(map(instructions, expressions))
    assert "ex2.approx.ftz.f32" in with_small[0]


def test_attention_uses_tensor_cores():
    assert "mma" in assembly_of(CASES["attention"].prepared[0], "cuda:sm_90", "attention", precision="fp16")


@pytest.mark.parametrize("name", CASES)
def test_every_graph_compiles_for_a_gpu(name):
    case = CASES[name]
    program = passlens.compile(case.prepared[0], target="cuda:sm_86", mode="eager", precision=case.precisions[-1])
    outcomes = [(candidate.outcome, candidate.message) for _, candidate in program.profile.runs[0].candidates()]
    assert set(outcomes) == {(Outcome.UNMEASURED, None)}


def float32_layers(m):
    x = m.linear(m.input(4096, 768), 768, 768)
    q, k, v = (m.input(8, 1500, 64) for _ in "qkv")
    return x, m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1]))), v)


def test_eager_float32_picks_spill_no_kilobytes_without_wgmma():
    m = Model()
    (run,) = passlens.compile(m.proto(*float32_layers(m)), "cuda:sm_80", "eager").profile.runs
    assert [(x.family, x.winner.spill_bytes < 1024) for x in run.problems] == [("matmul", True), ("attention", True)]


def test_a_float32_decode_step_with_heads_of_256_fits_a_small_shared_memory():
    m = Model()
    scores = m.MatMul(m.input(8, 1, 256), m.Transpose(m.input(8, 2048, 256), perm=[0, 2, 1]))
    result = m.MatMul(m.Softmax(m.Add(scores, m.input(8, 1, 2048))), m.input(8, 2048, 256))
    (problem,) = passlens.compile(m.proto(result), "cuda:sm_86", "eager").profile.runs[0].problems
    assert problem.winner.heuristic
