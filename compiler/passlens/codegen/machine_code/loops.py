"""Finds a kernel's main loop in its control flow graph, and counts the loop's instructions."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from passlens.profile.machine_code import InstructionKind, MainLoop

_LOADS = {InstructionKind.GLOBAL_LOAD, InstructionKind.TMA}


class Instruction(NamedTuple):
    """One machine instruction of either vendor."""

    kind: InstructionKind
    bytes: int = 0  # what a load moves for one thread
    target: int | None = None  # the number of the instruction that a branch goes to
    falls_through: bool = True
    name: str = ""  # the mnemonic, if the code came as text


def main_loop(code: Sequence[Instruction], may_nest: bool = False) -> MainLoop:
    """Counts the instructions of a kernel's main loop, or of the whole kernel if it has none."""
    is_loop, body = main_instructions(code, may_nest)
    kinds = Counter(each.kind for each in body)

    def widths(kind: InstructionKind) -> dict[int, int]:
        return dict(sorted(Counter(each.bytes for each in body if each.kind is kind).items(), reverse=True))

    mix = {kind: kinds[kind] for kind in InstructionKind if kind in kinds}
    return MainLoop(is_loop, mix, widths(InstructionKind.GLOBAL_LOAD), widths(InstructionKind.SHARED_LOAD))


def main_instructions(code: Sequence[Instruction], may_nest: bool = False) -> tuple[bool, list[Instruction]]:
    """Returns whether the kernel has a main loop, and that loop's instructions or else the whole kernel's.

    The main loop is an innermost one among those that multiply on the tensor cores, or that load from global memory in
    a kernel which does not use the tensor cores. So a loop that only waits for a barrier is part of the loop around it.
    Of several, it is the one with the most such instructions.

    With `may_nest`, a loop around that one is chosen if it has more of them outside it than inside. That would mistake
    a persistent kernel's loop over tiles for its main loop.
    """
    blocks, successors = _basic_blocks(code)
    multiplies = any(each.kind is InstructionKind.MATRIX for each in code)
    working = {InstructionKind.MATRIX} if multiplies else _LOADS
    work = {start: sum(each.kind in working for each in block) for start, block in blocks.items()}
    loops = [loop for loop in _loops(successors) if any(work[start] for start in loop)]
    innermost = [loop for loop in loops if not any(other < loop for other in loops)]

    def work_of(loop: set[int]) -> int:
        return sum(work[start] for start in loop)

    if innermost:
        inner = max(innermost, key=work_of)
        around = (loop for loop in loops if may_nest and inner < loop and work_of(loop) > 2 * work_of(inner))
        chosen = min(around, key=len, default=inner)
    else:
        chosen = _reached([0], successors)  # this leaves out padding and subroutines
    return bool(innermost), [each for start in sorted(chosen) for each in blocks[start]]


def _basic_blocks(code: Sequence[Instruction]) -> tuple[dict[int, Sequence[Instruction]], dict[int, list[int]]]:
    """Returns the basic blocks and their successors. A block goes by the number of its first instruction."""
    starts = {0, len(code)}
    for number, each in enumerate(code):
        if each.target is not None:
            starts.add(each.target)
        if each.target is not None or not each.falls_through:
            starts.add(number + 1)
    blocks, successors = {}, {}
    for start, end in itertools.pairwise(sorted(each for each in starts if 0 <= each <= len(code))):
        blocks[start], last = code[start:end], code[end - 1]
        following = last.target, end if last.falls_through else None
        successors[start] = [each for each in following if each is not None and 0 <= each < len(code)]
    return blocks, successors


def _loops(successors: Mapping[int, list[int]]) -> list[set[int]]:
    """Returns the natural loops, as sets of blocks.

    A backward branch alone proves no loop, since compilers move rare paths to the end of a kernel.
    """
    predecessors: dict[int, list[int]] = {block: [] for block in successors}
    for block, following in successors.items():
        for each in following:
            predecessors[each].append(block)
    latches: dict[int, list[int]] = {}  # by their loop's header
    is_open: dict[int, bool] = {}  # the depth-first search has entered these, and is still inside the open ones
    # The search starts at the entry, and then at what only an indirect branch reaches.
    for root in sorted(successors, key=lambda block: block > 0 and bool(predecessors[block])):
        if root in is_open:
            continue
        path, is_open[root] = [(root, iter(successors[root]))], True
        while path:
            block, rest = path[-1]
            if (child := next(rest, None)) is None:
                is_open[path.pop()[0]] = False
            elif child not in is_open:
                is_open[child] = True
                path.append((child, iter(successors[child])))
            elif is_open[child]:
                latches.setdefault(child, []).append(block)
    return [_reached(ends, predecessors | {header: []}) | {header} for header, ends in latches.items()]


def _reached(starts: Iterable[int], edges: Mapping[int, list[int]]) -> set[int]:
    found, pending = set(), list(starts)
    while pending:
        if (block := pending.pop()) not in found:
            found.add(block)
            pending += edges[block]
    return found
