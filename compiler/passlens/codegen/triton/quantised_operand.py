"""Dequantises a tile of int4 or int8 weights for the tensor cores, a 32-bit word at a time.

It uses bit operations in place of integer-to-float conversions.
"""

from __future__ import annotations

from passlens.codegen.emitter import Code
from passlens.codegen.triton.language import TritonEmitter, converted
from passlens.ir.index import Index, Var
from passlens.ir.types import DType
from passlens.kernels.description import Matmul
from passlens.kernels.quantised_weights import WORD_BITS

_FRACTION_BITS, _EXPONENT_BIAS = 23, 127  # the layout of a float32
_HALF_WORD = WORD_BITS // 2


def unsigned_words(out: TritonEmitter, core: Matmul) -> tuple[str, int]:
    """Loads the words at the current position along K. Returns their name, and the offset that made them unsigned."""
    assert core.quantised
    dtype, words = core.quantised.dtype, out.word_load(core.quantised.byte)
    middle = 2 ** (dtype.bits - 1) if dtype.is_signed_integer else 0
    if middle:
        signs = sum(middle << place for place in range(0, WORD_BITS, dtype.bits))
        words = Code(f"{words} ^ {signs:#x}", words.variables)
    return out.define("words", DType.U32, words).text, middle


def biased_weight(word: str, place: int, bits: int) -> tuple[str, int]:
    """Returns a float32 that is the word's field at bit `place` plus a power of two, and that power."""
    source, low = (word, place) if place < _HALF_WORD else (f"({word} >> {_HALF_WORD})", place - _HALF_WORD)
    power, mask = _FRACTION_BITS - low, (2**bits - 1) << low  # with this exponent, the field's lowest bit is worth 1
    pattern = f"{source} & {mask:#x} | {(_EXPONENT_BIAS + power) << _FRACTION_BITS:#x}"
    return f"({pattern}).to(tl.float32, bitcast=True)", 2**power


def word_lanes(core: Matmul, depth: int) -> Var:
    """Returns the variable that counts the words in `depth` weights along K."""
    assert core.quantised
    return Var("word", depth * core.quantised.dtype.bits // WORD_BITS)


def write_quantised_operand(out: TritonEmitter, name: str, core: Matmul, step: Var, depth: int) -> None:
    """Writes one step's dequantised tile as `name`. The schedule must have declared the variable of `word_lanes`."""
    assert core.quantised
    quantised, lanes, columns = core.quantised, word_lanes(core, depth), out.tile_ranges[core.n].size
    terms = depth // lanes.extent
    out.step_through(Var("words", core.k.extent // terms), step, lanes)
    out.bind(core.k, (Index.of(step) * lanes.extent + Index.of(lanes)) * terms)
    (words, middle), scale = unsigned_words(out, core), out.value(quantised.scale)
    zero = "" if quantised.zero is None else f" - {out.value(quantised.zero)}"
    weights = []
    for place in range(0, WORD_BITS, quantised.dtype.bits):
        biased, bias = biased_weight(words, place, quantised.dtype.bits)
        integer = f"{biased} - {float(bias + middle)}{zero}"
        weights.append(out.fresh("weights"))
        out.line(f"{weights[-1]} = {converted(f'(({integer}) * {scale})', DType.F32, core.operands.dtype)}")
    by_word = f"{_joined(weights)}.reshape({lanes.extent}, {columns}, {terms})"
    out.line(f"{name} = {by_word}.permute(0, 2, 1).reshape({depth}, {columns})")


def _joined(tiles: list[str]) -> str:
    """Returns an expression that stacks the tiles, in this order, along new last axes."""
    return tiles[0] if len(tiles) == 1 else f"tl.join({_joined(tiles[::2])}, {_joined(tiles[1::2])})"
