"""Main loops, as they are read from real machine code."""

import re

import pytest

from passlens.codegen.machine_code import amdgcn, sass
from passlens.codegen.machine_code.loops import Instruction, main_loop
from passlens.profile.record import InstructionKind as Kind
from tests.support.built import built, gemm, heaviest
from tests.support.disassembly import assert_decoded_alike, disassembled

SMALL = "v1:m=64,n=64,k=64,warps=4,stages=2"
SPILLING = "v1:m=128,n=128,k=16,warps=2,stages=1"


def built_gemm(arch, config):
    binary, log = built(heaviest(gemm(512, 2048, 512), arch), arch, config)
    if arch.startswith("sm_"):
        assert_decoded_alike(sass.read(binary.code, binary.name, int(arch[3:])), disassembled(binary.code))
    return binary, log.analysis.main_loop


@pytest.mark.parametrize(
    ("arch", "matrix", "loads"),
    [
        # A warp has a quarter of a 64x64x64 step. Each thread loads its share of two tiles of 8 KiB.
        ("sm_80", 64**3 // 4 // (16 * 8 * 16), 8),
        ("sm_90", 64 // 16, 8),
        ("sm_120", 64**3 // 4 // (16 * 8 * 16), 8),
        ("gfx942", 64**3 // 4 // (32 * 32 * 8), 4),
        ("gfx1201", 64**3 // 4 // 16**3, 8),
    ],
)
def test_a_gemms_loop_has_the_matrix_instructions_and_loads_of_one_step(arch, matrix, loads):
    _, loop = built_gemm(arch, SMALL)
    steps = 2 if arch == "gfx942" else 1  # LLVM unrolls that loop
    assert (loop.is_loop, loop.matrix, loop.global_loads, loop.spills) == (True, steps * matrix, {16: steps * loads}, 0)


def test_a_warp_specialised_kernels_main_loop_is_its_consumers():
    _, loop = built_gemm("sm_90", "v1:m=64,n=64,k=64,warps=4,stages=3,tma=2,teams=1")
    assert (loop.is_loop, loop.matrix, loop.global_loads) == (True, 4, {})
    assert Kind.TMA not in loop.mix


@pytest.mark.parametrize(("arch", "config"), [("sm_80", SPILLING), ("gfx1100", "v1:m=64,n=128,k=16,warps=1,stages=1")])
def test_spills_inside_the_loop_are_counted(arch, config):
    binary, loop = built_gemm(arch, config)
    assert binary.spill_bytes > 0
    assert loop.spills > 0


def code_of(text):
    """Makes instructions from words: `m` multiplies, `l` loads, `?3` may branch to the fourth, `>3` does, `.` ends."""
    plain = {"m": Instruction(Kind.MATRIX), "l": Instruction(Kind.GLOBAL_LOAD, 16), "s": Instruction(Kind.SPILL)}
    plain["."] = Instruction(Kind.OTHER, falls_through=False)
    return [plain.get(x) or Instruction(Kind.OTHER, 0, int(x[1:]), x[0] == "?") for x in text.split()]


@pytest.mark.parametrize(
    ("text", "is_loop", "instructions", "spills"),
    [
        ("s l m ?1 s .", True, 3, 0),
        ("m m m s m ?3 s ?0 .", True, 3, 1),  # the outer loop has more matrix instructions of its own
        ("l ?0 m m ?2 m ?5 .", True, 3, 0),
        ("?5 m ?0 s . ?5 >1", True, 5, 0),  # a wait that was moved to the end
        ("?3 m . s >1", False, 5, 1),  # a backward branch, but no loop
        ("l ?0 m . >4", False, 4, 0),  # the loop does not do the main work
        (". l ?1 .", True, 2, 0),  # only an indirect branch reaches it
    ],
)
def test_the_main_loop_is_the_innermost_that_does_the_work(text, is_loop, instructions, spills):
    loop = main_loop(code_of(text))
    assert (loop.is_loop, loop.instructions, loop.spills) == (is_loop, instructions, spills)


@pytest.mark.parametrize(
    ("line", "kind", "size"),
    [
        ("buffer_load_dwordx4 v[0:3], v4, s[0:3], 0 offen", Kind.GLOBAL_LOAD, 16),
        ("global_load_ushort v0, v[2:3], off", Kind.GLOBAL_LOAD, 2),
        ("buffer_load_d16_hi_b16 v0, v4, s[0:3], 0 offen", Kind.GLOBAL_LOAD, 2),
        ("buffer_load_dword v0, off, s[0:3], 0 offset:4 ; 4-byte Folded Reload", Kind.SPILL, 0),
        ("ds_read2st64_b64 v[0:3], v4 offset1:8", Kind.SHARED_LOAD, 16),
        ("ds_load_u16_d16_hi v0, v4", Kind.SHARED_LOAD, 2),
        ("ds_read_b64_tr_b16 v[0:1], v4", Kind.SHARED_LOAD, 8),
        ("ds_bpermute_b32 v0, v1, v2", Kind.OTHER, 0),
        ("buffer_gl0_inv", Kind.WAIT, 0),
    ],
)
def test_amd_mnemonics_give_the_kind_and_width(line, kind, size):
    (instruction,) = amdgcn.read(f"\t{line}\n\t.amdhsa_kernel f\n; a comment\n")
    assert (instruction.kind, instruction.bytes) == (kind, size)


def test_an_amd_loop_is_the_one_that_llvm_marks():
    _, log = built(heaviest(gemm(512, 2048, 512), "gfx90a"), "gfx90a", "v1:m=32,n=32,k=32,warps=2,stages=2")
    (body,) = re.findall(r"Inner Loop Header.*?\n(.*?s_cbranch)", log.texts["assembly"], re.DOTALL)
    assert log.analysis.main_loop.instructions == len(re.findall(r"^\t[a-z]", body, re.MULTILINE))
