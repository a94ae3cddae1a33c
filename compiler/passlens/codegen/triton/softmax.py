"""Writes the online softmax that the attention schedules share.

In the generated source, `top` is each query's running maximum and `total` is its running sum of softmax weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec.structs import replace

from passlens.codegen.triton.language import TritonEmitter, type_name
from passlens.ir.index import Index
from passlens.kernels.attention_masks import adds_only_float16, logit_scale, split_off_tests, window_of
from passlens.kernels.description import Attention, Sinks
from passlens.kernels.spaces.amd.compute_unit import softmax_weight_scale
from passlens.kernels.spaces.gpu import MIN_TILE

LOG2_E = 1.442695041  # applied after the shift: a mask of -3.4e38 times this would be -inf
_COARSE_EXPONENT = 2.0**20  # above this, float32 has few bits left for a fraction


def _exponent_scale(out: TritonEmitter, core: Attention, score: int) -> float | None:
    """Returns the score's scale if that can be merged into the factor of `exp2`, or else None.

    The score must only scale or mask the logit. Merging takes one instruction in place of three, but rounds the shift
    coarsely, which is acceptable only with half-precision operands. In such tiles, `top` is the largest logit and not
    the largest score.
    """
    _, unmasked = split_off_tests(out.kernel, score)
    return logit_scale(out.kernel, core, unmasked) if core.operands.dtype.is_half else None


def scale_row_max(out: TritonEmitter, core: Attention, score: int, next_score: int | None = None) -> None:
    """Converts `top` after tiles with one score, for tiles with the next. Without a next, it becomes a score."""
    scale, next_scale = ((each is not None and _exponent_scale(out, core, each)) or 1 for each in (score, next_score))
    if scale != next_scale:
        out.line(f"top = top * {scale / next_scale}")


def softmax_step(
    out: TritonEmitter, core: Attention, score: int, logits: str, name: str, prefix: str, is_edge: str = ""
) -> str:
    """Writes `new_top`, `rescale` and the new `total` for the tile of keys `name`. Returns its rounded weights.

    With the test `is_edge`, only the tiles for which it holds have scores that are set to -inf.
    """
    weights, masked, scale = f"{prefix}weights", f"{prefix}scores", _exponent_scale(out, core, score)
    tests, unmasked = split_off_tests(out.kernel, score)
    scores = logits if scale else out.value(unmasked).text
    if is_edge:
        keys = out.tile_ranges[core.key]
        out.line(f"{masked} = {scores}")
        with out.block([f"if {is_edge}:"], "edge_key"):
            out.enter_range(core.key, replace(keys, name="edge_key"), 1)
            out.line(f'{masked} = tl.where({_all_hold(out, core, tests, "edge_key")}, {masked}, float("-inf"))')
        out.resume(core.key, keys)
        scores = masked
    elif seen := _all_hold(out, core, tests, name):
        out.line(f'{masked} = tl.where({seen}, {scores}, float("-inf"))')
        scores = masked
    if not scale and core.operands.dtype.is_half and adds_only_float16(out.kernel, unmasked):
        scale = 1.0  # only logits can make such a score huge
    out.line(
        f"new_top = tl.maximum(top, {out.tensors}.max({scores}, 1))",
        'shift = tl.where(new_top == float("-inf"), 0.0, new_top)  # every key so far may be masked',
    )
    rate, exponent = str(LOG2_E), f"({scores} - shift[:, None]) * {LOG2_E}"
    if scale:
        # Rounding a huge shift would overflow the weights, so such a row is scaled by a power of two, which is exact.
        # Its softmax is equally sharp either way: rounding the operands has already moved such logits by hundreds.
        usual = scale * LOG2_E
        out.line(
            f"rate = tl.where(tl.abs(shift) < {_COARSE_EXPONENT / usual}, {usual}, {2.0 ** round(math.log2(usual))})"
        )
        rate, exponent = "rate", f"{scores} * rate[:, None] - (shift * rate)[:, None]"
    # Dividing by the sum of the rounded weights cancels their rounding error for any offset that the values share. That
    # takes a conversion for each score, so only kernels with few queries do it: they are memory-bound anyway.
    factor = softmax_weight_scale(core.operands, out.arch)  # the total gets it too, so it cancels
    rounded_weights = f"{f'({weights} * {factor})' if factor else weights}.to({type_name(core.operands.dtype)})"
    if core.operands.dtype.is_half and core.query.extent <= MIN_TILE:
        added = f"{out.tensors}.sum({rounded_weights}.to(tl.float32), 1, keep_dims=True)"
    else:
        added = f"{out.tensors}.sum({weights}, 1, keep_dims=True){f' * {factor}' if factor else ''}"
    out.line(
        f"{weights} = tl.exp2({exponent})",
        f"rescale = tl.exp2((top - shift) * {rate})[:, None]",
        f"total = total * rescale + {added}",
    )
    return rounded_weights


def _all_hold(out: TritonEmitter, core: Attention, tests: Sequence[int], name: str) -> str:
    """Returns the test that a key of the tile `name` exists and passes these tests. It is empty if every key does.

    Beside a window, a key that fails a test moves beyond every window. An NVIDIA GPU has too few predicate registers
    to combine the tests for each score.
    """
    reaches = {test: reach for test in tests if (reach := window_of(out.kernel.values[test], core))}
    codes = [*(out.value(test) for test in tests if test not in reaches), out.limit(name)]
    of_keys = [code.text for code in codes if code and "query" not in code.variables]
    parts = [code.text for code in codes if code and "query" in code.variables]
    if not reaches:
        return " & ".join([*of_keys, *parts])
    key, query = name, out.index(out.bound(Index.of(core.query)))
    if of_keys:
        beyond = core.query.extent + out.tile_ranges[core.query].size + max(high for _, high in reaches.values())
        out.line(f"{(key := out.fresh('seen_key'))} = tl.where({' & '.join(of_keys)}, {name}, {beyond})")
    for low, high in reaches.values():
        parts.append(f"({key} <= {query} + {high})")
        if core.query.extent - 1 + low > 0:
            parts.append(f"({key} >= {query} + {low})")
    return " & ".join(parts)


def remove_weight_scale(out: TritonEmitter, core: Attention, name: str) -> None:
    """Takes the factor of the rounded weights out of a sum, if sinks keep it from cancelling."""
    if core.sinks and (factor := softmax_weight_scale(core.operands, out.arch)):
        out.line(f"{name} = {name} * {1 / factor}")


def add_sinks(out: TritonEmitter, sinks: Sinks) -> None:
    """Adds the sinks' share to the total. That is infinite if they are far above all scores, and the result is 0."""
    each = f"tl.exp2(({out.value(sinks.score)} - top[:, None]) * {LOG2_E})"
    out.line(f"total = total + {each} * {out.value(sinks.count)}")


def normalise(out: TritonEmitter, core: Attention, result: str = "result") -> None:
    scaled = f"{result} * (1.0 / total)"
    out.line(f"{result} = tl.where(total > 0.0, {scaled}, 0.0)" if core.zero_masked_rows else f"{result} = {scaled}")


def any_masked_row(out: TritonEmitter) -> str:
    """Returns the test that one of the block's queries saw no key."""
    return f"{out.tensors}.min({totals_of_queries(out)}) == 0.0"


def totals_of_queries(out: TritonEmitter) -> str:
    """Returns `total`, with ones in the rows that lie beyond the last query."""
    inside = out.limit("query")
    return f"tl.where({inside}, total, 1.0)" if inside else "total"
