"""Replays a program kernel by kernel, with the reference's choices and quantised values in place of its own.

One flipped rounding changes every element a few layers later. The replay shows whether that is why the outputs differ.
"""

from __future__ import annotations

from passlens.runtime.compiled_program import CompiledProgram
from passlens.verify.compare import Outputs, compare, problems
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.reference.session import Answer
from passlens.verify.replay.kernel_checks import KernelChecker, Replace
from passlens.verify.replay.padding import Padding
from passlens.verify.replay.result import Finding, Replay


def replay_kernels(program: CompiledProgram, outputs: Outputs, error_limit: ErrorLimit, padding: Padding) -> Replay:
    """Returns whether the program agrees with the reference once its flips are undone.

    The first replay replaces only the tensors around choices, and can show that the program is right. If it does not, a
    second replaces every tensor, and can only show that no single kernel is wrong.
    """
    references, limit = error_limit.references, error_limit.limit
    answer: Answer = references.canonical() or references.first
    with program.held() as loaded:
        checker = KernelChecker(loaded, references, limit, padding)
        if not checker.has_choices:
            return Replay()
        stepped = checker.outputs(Replace.NONE)
        # Atomic sums may flip other choices in each run, and a run that cannot be repeated cannot be compared.
        if problems(compare(outputs, stepped, limit)) and not problems(
            compare(checker.outputs(Replace.NONE), stepped, 0)
        ):
            message = "the kernels, run one by one, give other outputs than the program does"
            return (
                Replay(message=message)
                if checker.may_add_atomically
                else Replay(Finding.WRONG, message, is_certain=True)
            )
        if not (left := problems(error_limit.check(checker.outputs(Replace.AT_CHOICES), answer))):
            return Replay(Finding.RIGHT, "with the reference's choices, the outputs agree", saw_flips=True)
        if not problems(error_limit.check(checker.outputs(Replace.EVERYWHERE), answer)):
            return Replay(message="no single kernel is shown to be wrong")
    return Replay(Finding.WRONG, f"with the reference's choices, {left}")
