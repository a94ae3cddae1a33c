"""Makes a loop wait for the tensor cores before it overwrites the registers that they read. This is done in the PTX.

Where the first operand of a `tl.dot` is converted or computed in registers, Triton 3.6 leaves the last wgmma
instructions of one step running while the next step computes its operand into the same registers. PTX forbids that, and
on an H100 some sums then come out wrong.
"""

from __future__ import annotations

import re

_EVENT = re.compile(
    r"^\$L__BB|wgmma\.mma_async[^{]*\{[^}]*\},\s*(?P<first>\S)|wgmma\.wait_group\S* (?P<pending>\d+)",
    re.MULTILINE,
)


def with_safe_waits(ptx: str) -> str:
    """Returns the PTX with a full wait after each basic block's last wgmma, if that reads an operand from registers."""
    reads_registers = False
    last_wait: re.Match[str] | None = None
    unsafe: list[re.Match[str]] = []
    for event in _EVENT.finditer(ptx):
        if event["first"]:
            reads_registers, last_wait = event["first"] == "{", None
        elif event["pending"] not in (None, "0"):
            last_wait = event if reads_registers else None
        else:  # a label, or a full wait that may be the one after the loop
            unsafe += [last_wait] if last_wait else []
            reads_registers, last_wait = False, None
    for wait in reversed(unsafe):
        ptx = f"{ptx[: wait.start('pending')]}0{ptx[wait.end('pending') :]}"
    return ptx
