"""Rewrites an attention whose masks either leave a score as it is, or replace it with the lowest number.

    logit * scale + where(causal & kept, 0, lowest)  ->  where(causal & kept, logit * scale, -inf)

A masked key then has no weight for certain, so any tile of them can be skipped, and masking takes one instruction.
The two differ only for a query that sees no key at all. It weighs all keys equally, which the schedule does afterwards.
Attention sinks take all of that query's weight either way.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.attention_masks import BEYOND_LOGITS, Assumption, with_window_mask
from passlens.kernels.dataflow import arguments_of, indices_under, values_under
from passlens.kernels.description import AnchorResult, Apply, Attention, Kernel, Literal, Load

_MOST_TESTS = 3  # a window, and padding among the keys and among the queries
_LARGEST_LOGIT = 2.0**40  # of float16 operands
_LEAST_QUERIES = 32
_KEYS_TO_AVERAGE = 256  # fewer do not repay the code for the queries that see no key


def with_binary_mask(kernel: Kernel, core: Attention) -> tuple[Kernel, Attention]:
    """Returns the rewritten kernel with its core, or both unchanged if its masks are of another kind."""
    if not core.operands.dtype.is_half or core.has_further_uses_for_keys or core.query.extent < _LEAST_QUERIES:
        return kernel, core
    tests = sorted(set(_tests(kernel, core.score)))
    if not 0 < len(tests) <= _MOST_TESTS:
        return kernel, core
    scores = {
        outcomes: _masked_score(kernel, core, dict(zip(tests, outcomes, strict=True)))
        for outcomes in itertools.product((False, True), repeat=len(tests))
    }
    seeing = [outcomes for outcomes, score in scores.items() if score is None]
    masked = set(scores.values()) - {None}
    if len(seeing) != 1 or len(masked) != 1:
        return kernel, core

    wanted = dict(zip(tests, seeing[0], strict=True))
    seen = Assumption(kernel.values, {test: Literal(DType.BOOL, outcome) for test, outcome in wanted.items()})
    score = seen.simplified(core.score)
    is_finite = masked != {-math.inf}
    under = values_under(replace(kernel, values=tuple(seen.values)), [score])
    if is_finite and any(isinstance(seen.values[number], Load) for number in under):
        return kernel, core  # a bias could be as low as the mask
    _, window = with_window_mask(kernel, core)
    averages = is_finite and not core.sinks and (window is None or window.bound is not None)
    if averages and core.key.extent < _KEYS_TO_AVERAGE:
        return kernel, core

    def all_hold(some: list[int]) -> int:
        holding = (test if wanted[test] else seen.add(Apply(DType.BOOL, Fn.NOT, (test,))) for test in some)
        return functools.reduce(lambda a, b: seen.add(Apply(DType.BOOL, Fn.AND, (a, b))), holding)

    of_keys = [test for test in tests if any(core.key in index.atoms() for index in indices_under(kernel, [test]))]
    of_queries = [test for test in tests if test not in of_keys]
    if not of_keys:
        return kernel, core
    score = seen.add(Apply(DType.F32, Fn.WHERE, (all_hold(of_keys), score, seen.add(Literal(DType.F32, -math.inf)))))
    is_query_seen = all_hold(of_queries) if of_queries else None
    core = replace(core, score=score, averages_masked_rows=averages, is_query_seen=is_query_seen)
    return replace(kernel, core=core, values=tuple(seen.values)), core


def _tests(kernel: Kernel, score: int) -> Iterator[int]:
    """Yields the booleans before a score that are not computed from other booleans, or from the logit."""
    seen, pending = {score}, [score]
    while pending:
        number = pending.pop()
        value, arguments = kernel.values[number], arguments_of(kernel, number)
        combines = isinstance(value, Apply) and all(kernel.values[each].dtype is DType.BOOL for each in arguments)
        if value.dtype is DType.BOOL and not combines:
            under = (kernel.values[each] for each in values_under(kernel, [number]))
            if not isinstance(value, Literal) and not any(isinstance(each, AnchorResult) for each in under):
                yield number
        elif not isinstance(value, Load):
            pending += set(arguments) - seen
            seen.update(arguments)


def _masked_score(kernel: Kernel, core: Attention, outcomes: Mapping[int, bool]) -> float | None:
    """Returns the score under these outcomes of the tests, if it is one very low number whatever the logit."""
    found = []
    for logit in _LARGEST_LOGIT, -_LARGEST_LOGIT:
        known = {test: Literal(DType.BOOL, outcome) for test, outcome in outcomes.items()}
        known |= dict.fromkeys((core.logit, *(term.value for term in core.relative_terms)), Literal(DType.F32, logit))
        assumed = Assumption(kernel.values, known)
        score = assumed.values[assumed.simplified(core.score)]
        if not isinstance(score, Literal) or not score.value <= BEYOND_LOGITS:
            return None
        found.append(score.value)
    return found[0] if found[0] == found[1] else None
