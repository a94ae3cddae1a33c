"""The steps of a GEMV with int4 or int8 weights. Each thread takes a 16-byte vector of weights at a time.

No weight goes through an integer conversion. Masked in its word and read as a float32, a weight is a subnormal number:
its value times a power of two, which is cancelled by scaling the activation. Float32 has the range for that only with
float16 activations. With others, each weight is given an exponent, and one subtraction recovers its value. The scale is
applied once for each run of weights that share it.
"""

from __future__ import annotations

from msgspec import Struct

from passlens.codegen.emitter import Code
from passlens.codegen.triton import deinterleave
from passlens.codegen.triton.language import TileRange, TritonEmitter, converted
from passlens.codegen.triton.operands import operand_code
from passlens.codegen.triton.quantised_operand import biased_weight, unsigned_words
from passlens.ir.index import Index, Var
from passlens.ir.types import DType
from passlens.kernels.description import Convert, Load, Matmul
from passlens.kernels.quantised_weights import VECTOR_BYTES, WORD_BITS, terms_in_a_vector
from passlens.kernels.spaces.gpu import MatmulConfig

_WORDS = VECTOR_BYTES * 8 // WORD_BITS
_LOWEST_BIT = -149  # the exponent of the smallest subnormal float32
_LINEAR_BITS = 24  # a float32's value is proportional to its bit pattern within this many low bits
_BOOST = 64  # the power of two that keeps the products normal, for activations from 2^-41 to 2^63

_Field = tuple[str, int]  # a word, and the lowest bit of a weight in it


class Loaded(Struct, frozen=True):
    """The loads of one step: the weights' words, and the scale and zero point of each run in a vector."""

    words: str
    middle: int  # the offset that was added to each weight to make it unsigned
    runs: list[tuple[Code, Code | None]]


class QuantisedSteps:
    """Writes the loads and the multiply-adds of each step, for quantised weights."""

    def __init__(self, out: TritonEmitter, core: Matmul, config: MatmulConfig, run: int) -> None:
        assert core.quantised
        self._out, self._core, self._quantised, self._columns, self._run = out, core, core.quantised, config.n, run
        self._terms = terms_in_a_vector(core.quantised)
        self._lanes = config.k // self._terms
        self._vector = Var("vector", core.k.extent // self._terms)

    def _go_to(self, name: str, variable: Var, step: int, size: int, axis: int) -> Index:
        name = f"{name}_{step + 1}"
        self._out.visit(variable, TileRange(name, Index.of(step * size), size), axis)
        return Index.of(Var(name, variable.extent))

    def load(self, step: int) -> Loaded:
        out, core, quantised = self._out, self._core, self._quantised
        word = self._go_to("word", Var("word", self._vector.extent * _WORDS), step, self._lanes * _WORDS, 1)
        out.bind(core.k, word * (self._terms // _WORDS))
        words, middle = unsigned_words(out, core)
        vector, runs = self._go_to("vector", self._vector, step, self._lanes, 1), []
        for first in range(0, self._terms, self._run):
            out.bind(core.k, vector * self._terms + first)
            runs.append((out.value(quantised.scale), None if quantised.zero is None else out.value(quantised.zero)))
        return Loaded(words, middle, runs)

    def multiply(self, step: int, loaded: Loaded, sums: list[str]) -> None:
        out = self._out
        sum_run = self._sum_subnormals if self._core.operands.dtype is DType.F16 else self._sum_values
        words = deinterleave.split(out, loaded.words, (self._columns, self._lanes), _WORDS)
        fields = [(word, place) for word in words for place in range(0, WORD_BITS, self._quantised.dtype.bits)]
        for row, name in enumerate(sums):
            out.bind(self._core.m, Index.of(row))
            terms = self._activations(step)
            for number, (scale, zero) in enumerate(loaded.runs):
                own = slice(number * self._run, (number + 1) * self._run)
                part = sum_run(fields[own], terms[own], zero, loaded.middle)
                out.line(f"{name} {'+=' if step or number else '='} ({part}) * {scale}")

    def _sum_subnormals(self, fields: list[_Field], terms: list[str], zero: Code | None, middle: int) -> str:
        """Sums one run with a mask and a multiply-add for each weight. The zero point is applied to the sum."""
        products = []
        for (word, place), term in zip(fields, terms, strict=True):
            shift = 0 if place < _LINEAR_BITS else WORD_BITS - _LINEAR_BITS
            source = f"({word} >> {shift})" if shift else word
            mask = (2**self._quantised.dtype.bits - 1) << (place - shift)
            weight = f"({source} & {mask:#x}).to(tl.float32, bitcast=True)"
            products.append(f"{weight} * ({term} * 2.0**{_BOOST - place + shift})")
        part = f"{self._sum(products)} * 2.0**{-_LOWEST_BIT - _BOOST}"
        if zero or middle:
            centre = f"({zero} + {float(middle)})" if zero and middle else zero or float(middle)
            part += f" - {centre} * ({' + '.join(terms)})"
        return part

    def _sum_values(self, fields: list[_Field], terms: list[str], zero: Code | None, middle: int) -> str:
        """Sums one run of activations of any size, with one more subtraction for each weight."""
        products, is_whole = [], self._has_whole_zero_point
        for (word, place), term in zip(fields, terms, strict=True):
            biased, bias = biased_weight(word, place, self._quantised.dtype.bits)
            offset = float(bias + middle)
            if zero is None:
                weight = f"{biased} - {offset}"
            else:
                # The sum of two whole numbers is exact, and is computed once for the run.
                weight = f"{biased} - ({zero} + {offset})" if is_whole else f"{biased} - {offset} - {zero}"
            products.append(f"({weight}) * {term}")
        return self._sum(products)

    @property
    def _has_whole_zero_point(self) -> bool:
        values = self._out.kernel.values
        zero = None if self._quantised.zero is None else values[self._quantised.zero]
        return isinstance(zero, Convert) and not values[zero.argument].dtype.is_float

    def _sum(self, products: list[str]) -> str:
        part = self._out.fresh("run")
        self._out.line(*(f"{part} {'+=' if number else '='} {product}" for number, product in enumerate(products)))
        return part

    def _activations(self, step: int) -> list[str]:
        """Returns the activation for each weight of a vector, as a row with an element for each vector.

        The activations are loaded 16 bytes at a time too.
        """
        out, core = self._out, self._core
        value = out.kernel.values[core.a]
        size = out.kernel.buffers[value.buffer].dtype.size if isinstance(value, Load) else DType.F32.size
        width = min(VECTOR_BYTES // size, 8)
        vector = self._go_to("vector_down", self._vector, step, self._lanes, 0)
        term = self._go_to("term", Var("term", width), 0, width, 1)
        terms: list[str] = []
        for first in range(0, self._terms, width):
            out.bind(core.k, vector * self._terms + first + term)
            code, dtype = operand_code(out, core.a, self._vector)
            operand_type, tile = core.operands.dtype, out.fresh("a")
            rounded = converted(out.spread(code, (self._lanes, width)), dtype, operand_type)
            out.line(f"{tile} = {converted(rounded, operand_type, DType.F32)}")
            terms += deinterleave.split(out, tile, (1, self._lanes), width)
        return terms
