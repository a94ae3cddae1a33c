"""The steps of a product with a few rows whose weights are 4-bit or 8-bit integers. A thread takes a vector of them.

No level is converted. Masked in its word and read as a float32, it is a subnormal number: the level times a power of
two, which the other factor makes up for. The zero point and the scale are applied once for each run of terms.
"""

from __future__ import annotations

from msgspec import Struct

from passlens.codegen.emitter import Code
from passlens.codegen.triton import pieces
from passlens.codegen.triton.factors import factor
from passlens.codegen.triton.language import Stretch, TritonEmitter, converted
from passlens.codegen.triton.packed_factor import unsigned_words
from passlens.ir.index import Index, Var
from passlens.ir.types import DType
from passlens.kernels.description import Load, Matmul
from passlens.kernels.packed_weights import VECTOR_BYTES, WORD_BITS, terms_in_a_vector
from passlens.kernels.spaces.gpu import MatmulConfig

_WORDS = VECTOR_BYTES * 8 // WORD_BITS
_LOWEST_BIT = -149  # of a float32, as a power of two
_LINEAR_BITS = 24  # so many of a float32's low bits count in steps of the lowest
_BOOST = 64  # the power of two that keeps the products normal, for any other factor from 2^-41 to 2^63


class Loaded(Struct, frozen=True):
    """One step's words, and for each run in a vector its scale and its zero point."""

    words: str
    middle: int  # what has been added to each level
    runs: list[tuple[Code, Code | None]]


class PackedSteps:
    def __init__(self, out: TritonEmitter, core: Matmul, config: MatmulConfig, run: int) -> None:
        assert core.packed
        self._out, self._core, self._packed, self._columns, self._run = out, core, core.packed, config.n, run
        self._terms = terms_in_a_vector(core.packed)
        self._lanes = config.k // self._terms
        self._vector = Var("vector", core.k.extent // self._terms)

    def _go_to(self, name: str, variable: Var, step: int, size: int, axis: int) -> Index:
        name = f"{name}_{step + 1}"
        self._out.visit(variable, Stretch(name, Index.of(step * size), size), axis)
        return Index.of(Var(name, variable.extent))

    def load(self, step: int) -> Loaded:
        out, core, packed = self._out, self._core, self._packed
        word = self._go_to("word", Var("word", self._vector.extent * _WORDS), step, self._lanes * _WORDS, 1)
        out.bind(core.k, word * (self._terms // _WORDS))
        words, middle = unsigned_words(out, core)
        vector, runs = self._go_to("vector", self._vector, step, self._lanes, 1), []
        for first in range(0, self._terms, self._run):
            out.bind(core.k, vector * self._terms + first)
            runs.append((out.value(packed.scale), None if packed.zero is None else out.value(packed.zero)))
        return Loaded(words, middle, runs)

    def multiply(self, step: int, loaded: Loaded, sums: list[str]) -> None:
        out, middle = self._out, loaded.middle
        words = pieces.split(out, loaded.words, (self._columns, self._lanes), _WORDS)
        fields = [field for word in words for field in self._fields(word)]
        for row, name in enumerate(sums):
            out.bind(self._core.m, Index.of(row))
            terms = self._other_factor(step)
            for number, (scale, zero) in enumerate(loaded.runs):
                own = slice(number * self._run, (number + 1) * self._run)
                part = self._sum_run(fields[own], terms[own])
                if zero or middle:
                    centre = f"({zero} + {float(middle)})" if zero and middle else zero or float(middle)
                    part += f" - {centre} * ({' + '.join(terms[own])})"
                out.line(f"{name} {'+=' if step or number else '='} ({part}) * {scale}")

    def _fields(self, word: str) -> list[tuple[str, int]]:
        """Each level of the word as a float, with the bit at which it stands."""
        bits, fields = self._packed.levels.bits, []
        for place in range(0, WORD_BITS, bits):
            shift = 0 if place < _LINEAR_BITS else WORD_BITS - _LINEAR_BITS
            source = f"({word} >> {shift})" if shift else word
            mask = (2**bits - 1) << (place - shift)
            fields.append((f"({source} & {mask:#x}).to(tl.float32, bitcast=True)", place - shift))
        return fields

    def _sum_run(self, fields: list[tuple[str, int]], terms: list[str]) -> str:
        part = self._out.fresh("run")
        for number, ((level, place), term) in enumerate(zip(fields, terms, strict=True)):
            self._out.line(f"{part} {'+=' if number else '='} {level} * ({term} * 2.0**{_BOOST - place})")
        return f"{part} * 2.0**{-_LOWEST_BIT - _BOOST}"

    def _other_factor(self, step: int) -> list[str]:
        """Each of a vector's terms, as a row with a lane for each vector. They are loaded 16 bytes at a time too."""
        out, core = self._out, self._core
        value = out.kernel.values[core.a]
        size = out.kernel.buffers[value.buffer].dtype.size if isinstance(value, Load) else DType.F32.size
        width = min(VECTOR_BYTES // size, 8)
        vector = self._go_to("vector_down", self._vector, step, self._lanes, 0)
        term = self._go_to("term", Var("term", width), 0, width, 1)
        terms: list[str] = []
        for first in range(0, self._terms, width):
            out.bind(core.k, vector * self._terms + first + term)
            code, dtype = factor(out, core.a, self._vector)
            narrow, tile = core.operands.dtype, out.fresh("a")
            rounded = converted(out.spread(code, (self._lanes, width)), dtype, narrow)
            out.line(f"{tile} = {converted(rounded, narrow, DType.F32)}")
            terms += pieces.split(out, tile, (1, self._lanes), width)
        return terms
