"""Reads the kinds of instruction, the load widths and the branches of AMD assembly, as LLVM writes it."""

from __future__ import annotations

import functools
import re

from passlens.codegen.machine_code.loops import Instruction
from passlens.profile.machine_code import InstructionKind

_LINE = re.compile(r"^(?:(\.LBB\w+):|\t([a-z]\w+)(.*))", re.MULTILINE)
_KINDS = [  # the first that matches
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"v_(mfma|wmma)_", InstructionKind.MATRIX),
        (r"ds_(b?permute|swizzle)|s_(c?branch|endpgm|setpc|setprio|clause|sendmsg)", InstructionKind.OTHER),
        (r"v_", InstructionKind.ARITHMETIC),
        (r"scratch_", InstructionKind.SPILL),
        (r"(buffer|global|flat)_load", InstructionKind.GLOBAL_LOAD),
        (r"(buffer|global|flat)_(store|atomic)", InstructionKind.GLOBAL_STORE),
        (r"ds_(read|load)", InstructionKind.SHARED_LOAD),
        (r"ds_", InstructionKind.SHARED_STORE),
        (r"s_(wait|barrier|delay|nop)|(buffer|global)_(\w+_)?(inv|wb)", InstructionKind.WAIT),
        (r"s_", InstructionKind.SCALAR),
        (r"", InstructionKind.OTHER),
    )
]
_NAMED_BYTES = {"byte": 1, "short": 2, "dword": 4}


def read(assembly: str) -> list[Instruction]:
    """Returns the instructions of a kernel."""
    code: list[Instruction] = []
    labels, branches, far_label = {}, {}, ""
    for label, name, operands in _LINE.findall(assembly):
        if label:
            labels[label] = len(code)
        elif name.startswith("buffer_") and "Folded" in operands:  # gfx90a spills so, and only a comment tells
            code.append(Instruction(InstructionKind.SPILL, name=name))
        else:
            if name.startswith(("s_branch", "s_cbranch")):
                branches[len(code)] = operands.split()[0]
            elif far := name.startswith("s_add") and re.search(r"\((\.LBB\w+)-\.Lpost_getpc", operands):
                far_label = far[1]  # a far branch computes its address, and then jumps with s_setpc
            elif name.startswith("s_setpc") and far_label:
                branches[len(code)], far_label = far_label, ""
            code.append(_instruction(name))
    for number, label in branches.items():
        code[number] = code[number]._replace(target=labels.get(label))
    return code


@functools.cache
def _instruction(name: str) -> Instruction:
    kind = next(kind for pattern, kind in _KINDS if pattern.match(name))
    is_load = kind in (InstructionKind.GLOBAL_LOAD, InstructionKind.SHARED_LOAD)
    leaves = name.startswith(("s_branch", "s_endpgm", "s_setpc"))
    return Instruction(kind, _load_bytes(name) if is_load else 0, None, not leaves, name)


def _load_bytes(name: str) -> int:
    """Returns what a load such as buffer_load_dwordx4, ds_load_u16_d16 or ds_read2st64_b64 moves for one thread."""
    if named := re.search(r"(byte|short|dword)(?:x(\d))?", name):
        return _NAMED_BYTES[named[1]] * int(named[2] or 1)
    bits = re.search(r"_[biu](\d+)", name)
    return (int(bits[1]) // 8 if bits else 4) * (2 if re.search(r"read2|2addr", name) else 1)
