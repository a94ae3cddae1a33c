"""Decides whether the outputs of a program's `run` are right. `decide` is the only place that does so.

A choice is an operation that turns floats into a discrete result: an ArgMax, a TopK, a comparison, a Floor or a
quantisation. A flip is a choice that rounding has decided the other way, at a near tie. A right program can flip, and
its outputs then differ from the reference's by far more than the limit.
"""

from __future__ import annotations

import dataclasses

from passlens.profile.record import OutputCheck, Verdict, Verification
from passlens.verify import empty_outputs, fallback_references
from passlens.verify.compare import Outputs, compare, problems
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.flips import Flips
from passlens.verify.reference.session import Answer
from passlens.verify.replay.result import Finding, Replayer

# Flips excuse at most this relative error, or this share of an output's elements.
_MOST_FLIPPED = 0.25


def decide(outputs: Outputs, error_limit: ErrorLimit, replay: Replayer) -> Verification:
    """Returns the verdict. The errors that it reports are always those of `outputs`, even if flips explain them.

    `replay` runs the program again with the reference's choices. Each piece of evidence is computed only if the earlier
    ones have not settled the verdict.
    """
    references, limit = error_limit.references, error_limit.limit

    def verdict(status: Verdict, *remarks: str | None) -> Verification:
        shown = [_excused(check) for check in checks] if status is Verdict.PASSED else checks
        return Verification(status, answer.reference, "; ".join(filter(None, remarks)) or None, shown)

    # 1. The program passes if it agrees with the reference or a fallback reference, and there was something to compare.
    answer: Answer
    for answer, remark in fallback_references.answers(references, outputs, limit):
        checks = error_limit.check(outputs, answer)
        if problems(checks):
            continue
        if (gap := empty_outputs.gap(references.example.inputs, outputs)) is None:
            return verdict(Verdict.PASSED, remark(), empty_outputs.sparseness(outputs))
        if (replayed := replay()).finding is Finding.WRONG:
            return verdict(Verdict.FAILED, replayed.message)
        if gap.is_total:
            return Verification(Verdict.NOT_RUN, answer.reference, gap.message, empty=True)
        return verdict(Verdict.INCONCLUSIVE, gap.message)

    answer = references.canonical() or references.first
    checks = compare(outputs, answer.outputs, limit)
    difference, flips, replayed = problems(checks), Flips(error_limit, outputs, answer), replay()

    # 2. The program passes if flips cause the difference, and move the reference as far.
    if replayed.finding is Finding.RIGHT and _is_slight(checks, error_limit) and flips.move_as_far(in_every_part=True):
        return verdict(Verdict.PASSED, flips.describe(checks), replayed.message)
    # It also passes if the few elements that differ are the ones that flips move. That is no evidence for a
    # quantised model, where flips move every element.
    share = None if references.is_quantised else flips.flipped_share()
    is_local = share is not None and share <= _MOST_FLIPPED
    if is_local and replayed.finding is not Finding.WRONG:
        return verdict(Verdict.PASSED, flips.describe(checks), "the elements that they do not move agree")

    # 3. The verdict is inconclusive if flips or the reference's own rounding could account for the difference.
    if share is not None or flips.move_as_far(in_every_part=False):
        if replayed.finding is not Finding.WRONG or (is_local and not replayed.is_certain):
            return verdict(Verdict.INCONCLUSIVE, flips.describe(checks), replayed.message)
    elif doubt := fallback_references.ill_conditioning(references, outputs, limit):
        return verdict(Verdict.INCONCLUSIVE, difference, doubt)
    if replayed.saw_flips or (replayed.finding is Finding.RIGHT and flips.move_at_all()):
        return verdict(Verdict.INCONCLUSIVE, difference, replayed.message, "flips moved the reference less far")

    # 4. Nothing explains the difference.
    return verdict(Verdict.FAILED, difference, replayed.message)


def _is_slight(checks: list[OutputCheck], error_limit: ErrorLimit) -> bool:
    """Returns whether the errors are small enough for flips to excuse them.

    Quantisation flips in every run, so that noise is part of the model. Other choices flip rarely, and excuse less.
    """
    most = _MOST_FLIPPED if error_limit.references.is_quantised else min(_MOST_FLIPPED, 10 * error_limit.limit)
    return all(x.passed or (x.relative_l2 is not None and x.relative_l2 <= most) for x in checks)


def _excused(check: OutputCheck) -> OutputCheck:
    return dataclasses.replace(check, passed=True, problem=None)
