"""Rewrites the PTX instructions that Triton's ptxas can miscompile."""

from __future__ import annotations

import re

_BYTE_STORE = re.compile(r"^\s*((?:@\S+\s+)?st\.\S*\.b8\s+\[[^]]*\],)([^;]*%r\d[^;]*);", re.MULTILINE)
_PACKED_ADD = re.compile(r"^\s*(@\S+\s+)?add\.[su]16x2\s+([^,]+),([^,]+),([^;]+);", re.MULTILINE)


def safe_for_ptxas(ptx: str) -> str:
    return _with_unpacked_adds(_with_masked_bytes(ptx))


def _with_masked_bytes(ptx: str) -> str:
    """Masks each 32-bit register whose lowest byte is stored.

    If a float instruction wrote the register, ptxas 12.8 may otherwise convert its value to a byte, and not its bits.
    """

    def masked(store: re.Match[str]) -> str:
        registers = dict.fromkeys(re.findall(r"%(r\d+)", store[2]))
        masks = "".join(f".reg .b32 low_{name}; and.b32 low_{name}, %{name}, 255; " for name in registers)
        operands = re.sub(r"%(r\d+)", r"low_\1", store[2])
        return f"\t{{ {masks}{store[1]}{operands}; }}"

    return _BYTE_STORE.sub(masked, ptx)


def _with_unpacked_adds(ptx: str) -> str:
    """Adds the halves of a pair of 16-bit integers separately. LLVM makes such pairs of small indices.

    If only the upper sum is used, ptxas 12.8 and 12.9 would add zero in place of a constant.
    """

    def unpacked(add: re.Match[str]) -> str:
        guard, result, a, b = add.groups("")
        operands = f"mov.b32 pair, {a}; mov.b32 {{a0, a1}}, pair; mov.b32 pair, {b}; mov.b32 {{b0, b1}}, pair;"
        sums = f"add.s16 a0, a0, b0; add.s16 a1, a1, b1; {guard}mov.b32 {result}, {{a0, a1}};"
        return f"\t{{ .reg .b32 pair; .reg .b16 a0, a1, b0, b1; {operands} {sums} }}"

    return _PACKED_ADD.sub(unpacked, ptx)
