"""Reads the kinds of instruction, the load widths and the branches of a cubin's machine code (SASS).

PTX would not do, since ptxas adds the spills. nvdisasm takes about as long as a whole build, so the few fields that are
needed are decoded here, and the tests compare them with nvdisasm's. Each instruction is two 64-bit words.
"""

from __future__ import annotations

import struct

from passlens.codegen.machine_code.loops import Instruction
from passlens.profile.machine_code import InstructionKind

_OPCODE = 0x1FF  # the next three bits only select the form of the operands
_BRA, _BRX, _EXIT, _RET, _LDSM, _LDGSTS = 0x147, 0x149, 0x14D, 0x150, 0x03B, 0x1AE
_OPCODES = {
    # IMMA, HMMA, DMMA, QMMA; UTCMMA; HGMMA, IGMMA, BGMMA, QGMMA
    InstructionKind.MATRIX: (0x037, 0x03C, 0x03F, 0x07A, 0x1EA, 0x1F0, 0x1F1, 0x1F2, 0x1F3),
    # The uniform data path; R2UR in two forms, LDCU, S2UR
    InstructionKind.SCALAR: (*range(0x080, 0x0C0), 0x0CA, 0x1C2, 0x1AC, 0x1C3),
    # LD, LDG, LDGSTS
    InstructionKind.GLOBAL_LOAD: (0x180, 0x181, _LDGSTS),
    # ST, STG; RED, REDG and ATOMG in several forms
    InstructionKind.GLOBAL_STORE: (0x185, 0x186, 0x18E, 0x1A3, 0x1A6, 0x1A8, 0x1A9),
    # UTMALDG, UTMASTG
    InstructionKind.TMA: (0x1B4, 0x1B5),
    # LDSM, LDS
    InstructionKind.SHARED_LOAD: (_LDSM, 0x184),
    # STSM, STS, ATOMS
    InstructionKind.SHARED_STORE: (0x044, 0x188, 0x18C),
    # LDL, STL
    InstructionKind.SPILL: (0x183, 0x187),
    InstructionKind.WAIT: (
        *(0x11A, 0x11D, 0x141, 0x148, 0x192, 0x1AF),  # DEPBAR, BAR, BSYNC, WARPSYNC, MEMBAR, LDGDEPBAR
        *(0x1A7, 0x1B1, 0x1B2, 0x1C5, 0x1C6, 0x1E9),  # SYNCS in three forms, WARPGROUP, FENCE, UTCBAR
    ),
}
_KINDS = {opcode: kind for kind, opcodes in _OPCODES.items() for opcode in opcodes}
_FIRST_OTHER = 0x118  # all arithmetic has lower opcodes
_PLAIN = [
    Instruction(_KINDS.get(opcode, InstructionKind.ARITHMETIC if opcode < _FIRST_OTHER else InstructionKind.OTHER))
    for opcode in range(_OPCODE + 1)
]
_LOADS = InstructionKind.GLOBAL_LOAD, InstructionKind.SHARED_LOAD
_LOAD_BYTES = 1, 1, 2, 2, 4, 8, 16, 16
_ALWAYS = 0b0111  # a predicate: the true register, not negated


def read(cubin: bytes, kernel: str, capability: int) -> list[Instruction]:
    """Returns the instructions of the kernel with this name."""
    code = []
    for number, (low, high) in enumerate(struct.iter_unpack("<QQ", _section(cubin, f".text.{kernel}"))):
        opcode = low & _OPCODE
        instruction = _PLAIN[opcode]
        if opcode == _LDSM:
            instruction = Instruction(instruction.kind, 4 << (high >> 8 & 3))
        elif opcode == _LDGSTS and capability >= 100:
            instruction = Instruction(instruction.kind, 4 << (high >> 10 & 3))
        elif instruction.kind in _LOADS:
            instruction = Instruction(instruction.kind, _LOAD_BYTES[high >> 9 & 7])
        elif opcode in (_BRA, _BRX, _EXIT, _RET):
            target = number + 1 + _branch_bytes(low, high, capability) // 16 if opcode == _BRA else None
            instruction = Instruction(instruction.kind, 0, target, _is_conditional(low, high))
        code.append(instruction)
    return code


def _branch_bytes(low: int, high: int, capability: int) -> int:
    """Returns a branch's distance from the next instruction. From sm_90 on, its lowest bits are stored apart."""
    words = (high & 0x3FFFF) << 30 | low >> 34
    words -= words >> 47 << 48  # the sign
    return 4 * (words << 8 | low >> 16 & 0xFF if capability >= 90 else words)


def _is_conditional(low: int, high: int) -> bool:
    has_predicate = low >> 12 & 0xF != _ALWAYS or high >> 23 & 0xF != _ALWAYS
    if low & _OPCODE != _BRA:
        return has_predicate
    on_uniform_predicate, on_divergence = low >> 9 & 7 != 4, bool(low >> 33 & 1)
    return has_predicate or on_uniform_predicate or on_divergence


def _section(elf: bytes, name: str) -> bytes:
    """Returns the contents of a section of a 64-bit ELF file."""
    table, entry_bytes, count, names_entry = struct.unpack_from("<Q10xHHH", elf, 0x28)
    entries = [struct.unpack_from("<I20xQQ", elf, table + number * entry_bytes) for number in range(count)]
    wanted, names = name.encode() + b"\0", entries[names_entry][1]
    start, size = next((start, size) for at, start, size in entries if elf.startswith(wanted, names + at))
    return elf[start : start + size]
