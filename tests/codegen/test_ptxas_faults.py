"""The PTX that Passlens assembles avoids what ptxas is known to miscompile."""

import pytest

import passlens
from passlens.codegen.triton import nvidia
from passlens.codegen.triton.ptxas_faults import safe_for_ptxas
from tests.support.cases import CASES
from tests.support.disassembly import disassembled

UPPER_SUM = """.version 8.7
.target sm_{capability}a
.address_size 64
.visible .entry upper_sum(.param .u64 address) {{
    .reg .b32 %r<5>; .reg .b16 %rs1; .reg .b64 %rd1;
    ld.param.u64 %rd1, [address];
    ld.global.b32 %r1, [%rd1];
    mov.b32 %r2, 0x40fe3c05;
    add.s16x2 %r3, %r1, %r2;
    mov.b32 {{_, %rs1}}, %r3;
    cvt.u32.u16 %r4, %rs1;
    st.global.b32 [%rd1], %r4;
    ret;
}}
"""


@pytest.mark.parametrize("capability", [90, 120])
def test_the_upper_sum_of_a_pair_keeps_its_constant(capability):
    ptx = UPPER_SUM.format(capability=capability)
    assert "0x40fe" not in disassembled(nvidia._assemble(ptx, capability, 3)[0]), "ptxas no longer needs the rewrite"
    assert "0x40fe" in disassembled(nvidia._assemble(safe_for_ptxas(ptx), capability, 3)[0])


def test_a_convolution_with_paired_indices_has_no_packed_add():
    """On an H100, this tile's packed add made 38% of error. test_schedules.py runs it there."""
    model, pins = CASES["strided_dilated_grouped_conv"].prepared[0], {"matmul": "v1:m=256,n=128,k=64,warps=8,stages=2"}
    profile = passlens.compile(model, "cuda:sm_90", "eager", "fp16", pins=pins).profile
    (problem,) = (each for each in profile.runs[0].problems if each.family == "matmul")
    ptx = profile.artifacts[problem.winner.artifacts["assembly"]]
    assert "add.s16 a1" in ptx
    assert "VIADD.16x2" not in disassembled(nvidia._assemble(ptx, 90, 3)[0])
