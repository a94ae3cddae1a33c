"""Detects a causal or sliding-window mask in an attention's score, so that a schedule can skip the masked keys.

This works on the kernel description, after a pass has turned the model's mask into a test of `key - query`.
`masked_score_bound` handles the masks that are finite, and so may not hide a key completely.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from passlens.ir import build, ops
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.dataflow import values_under
from passlens.kernels.description import Apply, Attention, Convert, Inside, Kernel, Literal, Load, Value
from passlens.kernels.masked_score_bound import ScoreBound, bound_score

MASK_THRESHOLD = -6e4  # a score is masked if the mask adds this or less; float16's lowest number is -65,504
BEYOND_LOGITS = -3e38  # float32's or bfloat16's lowest number: scores that differ by so much overflow in the softmax
_LARGEST_HALF = 65504.0
_BEYOND_HALF_KEYS = -1e8  # with such a mask, float16's own range is a tight enough limit on the keys
# In multiply-adds. A smaller attention reads all its keys faster than a launch can bound them.
MIN_WORK_FOR_KEY_MAXIMA = 1 << 28


class WindowMask(Struct, frozen=True):
    """A causal or sliding-window mask: a query sees only the keys with `low <= key - query <= high`."""

    low: int
    high: int
    unmasked_score: int  # the value number of the score, simplified for keys inside the window
    # A finite mask does not hide a key whose score still comes near the largest one in the window. The schedule checks
    # this bound, and goes back for the skipped keys if it must. None if that cannot happen.
    bound: ScoreBound | None


def with_window_mask_for_tiles(kernel: Kernel, core: Attention, tile_keys: int) -> tuple[Kernel, WindowMask | None]:
    """Returns what `with_window_mask` does, or no mask if tiles of this many keys leave nothing to skip."""
    return (
        with_window_mask(kernel, core) if core.key.extent > tile_keys and not core.reads_every_key else (kernel, None)
    )


def with_window_mask(kernel: Kernel, core: Attention) -> tuple[Kernel, WindowMask | None]:
    """Returns the kernel with the extra values that skipping keys needs, and its causal or sliding-window mask.

    The mask is None if there is none, or if skipping the keys outside it would not pay.
    """
    for number in values_under(kernel, [core.score]):
        if (reach := window_of(kernel.values[number], core)) is None:
            continue
        outside = Assumption(kernel.values, {number: Literal(DType.BOOL, False)})
        masked_score = outside.simplified(core.score)
        mask_value = outside.mask_constant(masked_score)
        if mask_value > MASK_THRESHOLD:
            continue
        inside = Assumption(outside.values, {number: Literal(DType.BOOL, True)})
        unmasked_score = inside.simplified(core.score)
        window = WindowMask(*reach, unmasked_score, None)
        extended = replace(kernel, values=tuple(inside.values))
        if mask_value <= BEYOND_LOGITS:
            return _with_lowest_mask(extended, core, window, mask_value)
        in_range = core.operands.dtype is DType.F16 and mask_value <= _BEYOND_HALF_KEYS
        bounded = bound_score(extended, core, masked_score, _LARGEST_HALF if in_range else None)
        # The maxima of a padded graph's keys would include those beyond the length, which may be NaN.
        takes_maxima = kernel.work >= MIN_WORK_FOR_KEY_MAXIMA and not any(x.largest_lengths for x in kernel.buffers)
        if bounded and (bounded[1].maxima_kernel is None or takes_maxima):
            return bounded[0], replace(window, bound=bounded[1])
    return kernel, None


def _with_lowest_mask(
    kernel: Kernel, core: Attention, window: WindowMask, mask_value: float
) -> tuple[Kernel, WindowMask]:
    """Handles a mask so low that no logit can outweigh it. A fully masked row still weighs all its keys equally."""
    reaches_every_row = window.high >= 0 and core.query.extent - 1 + window.low < core.key.extent
    has_other_mask = any(
        isinstance(kernel.values[x], Load | Inside) for x in values_under(kernel, [window.unmasked_score])
    )
    if mask_value == -math.inf or (reaches_every_row and not has_other_mask):
        return kernel, window
    values = (*kernel.values, Literal(DType.F32, mask_value / 2))
    return replace(kernel, values=values), replace(window, bound=ScoreBound(len(values) - 1))


def split_off_tests(kernel: Kernel, score: int) -> tuple[list[int], int]:
    """Returns the tests without which a score is -inf, and the score where they all hold."""
    value = kernel.values[score]
    if isinstance(value, Apply) and value.fn is Fn.WHERE:
        test, seen, masked = value.arguments
        if kernel.values[masked] == Literal(DType.F32, -math.inf):
            tests, score = split_off_tests(kernel, seen)
            return [*_conjuncts(kernel, test), *tests], score
    return [], score


def _conjuncts(kernel: Kernel, test: int) -> list[int]:
    value = kernel.values[test]
    if isinstance(value, Apply) and value.fn is Fn.AND:
        return [each for argument in value.arguments for each in _conjuncts(kernel, argument)]
    return [test]


def window_of(test: Value, core: Attention) -> tuple[int, int] | None:
    """Returns `low` and `high` if the value is the test `low <= key - query <= high`."""
    if not isinstance(test, Inside) or len(test.guard) != 1:
        return None
    (bound,) = test.guard
    if dict(bound.index.terms) != {core.key: 1, core.query: -1}:
        return None
    return -bound.index.constant, bound.limit - 1 - bound.index.constant


def adds_only_float16(kernel: Kernel, score: int) -> bool:
    """Returns whether all that a score combines with its logit lies in float16's range."""

    def is_in_range(value: Value) -> bool:
        if isinstance(value, Load):
            return kernel.buffers[value.buffer].dtype is DType.F16
        if isinstance(value, Convert):
            return kernel.values[value.argument].dtype.is_float  # it could be any integer
        return not isinstance(value, Literal) or abs(value.value) <= _LARGEST_HALF

    values = (kernel.values[number] for number in values_under(kernel, [score]))
    return all(is_in_range(value) for value in values if value.dtype.is_float)


def logit_scale(kernel: Kernel, core: Attention, score: int) -> float | None:
    """Returns the positive constant by which a score multiplies the logit, or None if it does anything else."""
    if score == core.logit:
        return 1.0
    value = kernel.values[score]
    if not isinstance(value, Apply) or value.fn not in (Fn.MUL, Fn.DIV):
        return None
    first, second = value.arguments
    if value.fn is Fn.MUL and isinstance(kernel.values[first], Literal):
        first, second = second, first
    factor, scale = kernel.values[second], logit_scale(kernel, core, first)
    if scale is None or not isinstance(factor, Literal) or not 0 < factor.value < math.inf:
        return None
    return scale * factor.value if value.fn is Fn.MUL else scale / factor.value


class Assumption:
    """Simplifies a kernel's values on the assumption that some of them are known. New values are appended."""

    def __init__(self, values: Sequence[Value], known: Mapping[int, Literal]) -> None:
        self.values = list(values)
        self._simplified = {number: self.add(value) for number, value in known.items()}

    def simplified(self, number: int) -> int:
        if number not in self._simplified:
            self._simplified[number] = self._simplify(number)
        return self._simplified[number]

    def mask_constant(self, number: int) -> float:
        """Returns the constant that a mask adds to a score or replaces it with, ignoring the logit and any bias."""
        match self.values[number]:
            case Literal(value=value):
                return value
            case Apply(fn=Fn.ADD, arguments=arguments):
                return min(map(self.mask_constant, arguments))
            case Apply(fn=Fn.WHERE, arguments=(_, *choices)):
                return max(map(self.mask_constant, choices))
            case Convert(to=to, argument=argument) if to.is_float:
                return self.mask_constant(argument)
        return math.inf

    def _simplify(self, number: int) -> int:
        match value := self.values[number]:
            case Convert(dtype, to, argument):
                argument = self.simplified(argument)
                folded = self._folded(ops.Cast(to), dtype, [argument])
                return self.add(folded or Convert(dtype, to, argument))
            case Apply(dtype, fn, arguments):
                arguments = tuple(map(self.simplified, arguments))
                if folded := self._folded(ops.Pointwise(fn), dtype, arguments):
                    return self.add(folded)
                deciding = self._deciding_argument(fn, dtype, arguments)
                return self.add(replace(value, arguments=arguments)) if deciding is None else deciding
        return number

    def _folded(self, op: ops.Elementwise, dtype: DType, arguments: Sequence[int]) -> Literal | None:
        literals = [value for number in arguments if isinstance(value := self.values[number], Literal)]
        if len(literals) < len(arguments):
            return None
        node = Node(op, [build.full((), each.value, each.dtype) for each in literals])
        result = evaluate(node, [evaluate(operand, []) for operand in node.inputs])
        return Literal(dtype, result.astype(dtype.numpy).item())

    def _deciding_argument(self, fn: Fn, dtype: DType, arguments: Sequence[int]) -> int | None:
        """Returns the argument that the result always equals, as `x` in `x + 0`, or None."""
        if fn is Fn.WHERE and isinstance(condition := self.values[arguments[0]], Literal):
            return arguments[1] if condition.value else arguments[2]
        if len(arguments) != 2:
            return None
        for known, other in (arguments, arguments[::-1]):
            if not isinstance(literal := self.values[known], Literal):
                continue
            if fn is Fn.AND and dtype is DType.BOOL:
                return other if literal.value else known
            if fn is Fn.OR and dtype is DType.BOOL:
                return known if literal.value else other
            if (fn, literal.value) in ((Fn.ADD, 0), (Fn.MUL, 1)):
                return other
            if fn is Fn.MUL and literal.value == 0 and self._is_integer_valued(other):
                return known
        return None

    def _is_integer_valued(self, number: int) -> bool:
        """Returns whether the value is an integer or was converted from one, and so is finite."""
        value = self.values[number]
        return not value.dtype.is_float or (isinstance(value, Convert) and self._is_integer_valued(value.argument))

    def add(self, value: Value) -> int:
        if not isinstance(value, Literal) and value in self.values:
            return self.values.index(value)
        self.values.append(value)
        return len(self.values) - 1
