"""The CPU's matmul microkernel, which keeps a tile of float32 or int32 accumulators in vector registers."""

from __future__ import annotations

from msgspec import Struct

from passlens.architecture import Architecture
from passlens.codegen.c.language import CEmitter, type_name
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.spaces.cpu import RegisterTile

_TILE = """\
typedef {word} words __attribute__((ext_vector_type({lanes}), aligned(4)));
typedef {stored} factors __attribute__((ext_vector_type({factors}), aligned({size})));{more_types}

// sums[rows][{width}] (+)= a[rows][depth] * b[depth][{width}], with all sums in registers.
INLINE void multiply_tile(const {word} *a, i64 a_stride, const {stored} *b, {word} *sums, i64 sums_stride, i64 depth,
                          int rows, int resume, const char *ahead) {{
    words tile[{rows}][{vectors}];
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < {vectors}; v++)
            tile[r][v] = resume ? ((words *)(sums + r * sums_stride))[v] : 0;
    #pragma clang loop unroll_count({unrolled})
    for (i64 k = 0; k < depth; k++) {{
        words factor[{vectors}];
        __builtin_prefetch(ahead + k * 64, 0, 2);
        for (int v = 0; v < {vectors}; v++)
            factor[v] = {factor};
        #pragma clang loop unroll(full)
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < {vectors}; v++)
                tile[r][v] = {step};
    }}
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < {vectors}; v++)
            ((words *)(sums + r * sums_stride))[v] = tile[r][v];
}}

// The same for `rows` rows: whole tiles, and then the rows that the problem leaves over. Meanwhile the next
// panel, `next` elements on, is fetched into the second-level cache, a part of it by each tile.
INLINE void multiply_panel(const {word} *a, i64 a_stride, const {stored} *b, {word} *sums, i64 sums_stride, i64 depth,
                           i64 rows, int resume, i64 next) {{
    const char *ahead = (const char *)(b + next);
    i64 r = 0;
    for (; r + {rows} <= rows; r += {rows})
        multiply_tile(a + r * a_stride, a_stride, b, sums + r * sums_stride, sums_stride, depth, {rows}, resume,
                      ahead + r / {rows} % {lines} * depth * 64);{tail}
}}"""
_TAIL = """
    if (r < rows)
        multiply_tile(a + r * a_stride, a_stride, b, sums + r * sums_stride, sums_stride, depth, {0}, resume, ahead);"""


class Arithmetic(Struct, frozen=True):
    """The types and instructions with which a microkernel multiplies.

    Each step takes a 32-bit word of the first operand, which may hold several elements along K.
    """

    sums: DType
    first: DType
    second: DType
    widen: str = "{0}"  # converts a loaded vector of the second operand
    step: str = "{sum} + {a} * {b}"
    more_types: str = ""
    unrolled: int = 4  # steps

    @property
    def terms(self) -> int:
        """The number of elements along K that one step takes."""
        return self.sums.size // self.first.size

    @property
    def shifts_second(self) -> bool:
        """Returns whether 128 is added to the second operand, because VNNI needs one operand unsigned."""
        return self.second is DType.U8


def float_arithmetic(second: DType, arch: Architecture) -> Arithmetic:
    """Returns float32 arithmetic for a second operand that is stored as `second`."""
    if second is DType.BF16:
        widen = "(words)(__builtin_convertvector({0}, bits) << 16)"
        return Arithmetic(DType.F32, DType.F32, second, widen, more_types=_vector_type("bits", "u32", arch.lanes))
    return Arithmetic(DType.F32, DType.F32, second, "__builtin_convertvector({0}, words)")


def integer_arithmetic(arch: Architecture) -> Arithmetic:
    """Returns the fastest exact int8 arithmetic. AVX2's byte instruction is not used, since it saturates at 16 bits."""
    bits = 32 * arch.lanes
    if arch.integer_terms == 4:
        step = f"(words)__builtin_ia32_vpdpbusd{bits}({{sum}}, {{b}}, (words){{a}})"
        return Arithmetic(DType.I32, DType.I8, DType.U8, "(words){0}", step)
    if arch.integer_terms == 2:
        widen = "(words)__builtin_convertvector({0}, shorts)"
        step = f"{{sum}} + (words)__builtin_ia32_pmaddwd{bits}((shorts)(words){{a}}, (shorts){{b}})"
        shorts = _vector_type("shorts", "i16", 2 * arch.lanes)
        # Clang would reorder the integer additions of several steps, and run out of registers.
        return Arithmetic(DType.I32, DType.I16, DType.I8, widen, step, shorts, unrolled=1)
    return Arithmetic(DType.I32, DType.I32, DType.I8, "__builtin_convertvector({0}, words)")


def _vector_type(name: str, element: str, length: int) -> str:
    return f"\ntypedef {element} {name} __attribute__((ext_vector_type({length})));"


def define_tile(out: CEmitter, config: RegisterTile, arch: Architecture, rows: int, arithmetic: Arithmetic) -> None:
    """Defines the C function `multiply_panel` for a problem with this many rows. Its `depth` argument counts steps."""
    width, factors = config.vectors * arch.lanes, arch.lanes * arithmetic.terms
    out.definitions.append(
        _TILE.format(
            lanes=arch.lanes,
            word=type_name(arithmetic.sums),
            stored=type_name(arithmetic.second),
            factors=factors,
            size=arithmetic.second.size,
            more_types=arithmetic.more_types,
            unrolled=arithmetic.unrolled,
            rows=config.rows,
            vectors=config.vectors,
            width=width,
            lines=ceil_div(config.vectors * factors * arithmetic.second.size, 64),
            factor=arithmetic.widen.format(f"((const factors *)b)[k * {config.vectors} + v]"),
            step=arithmetic.step.format(sum="tile[r][v]", a="a[r * a_stride + k]", b="factor[v]"),
            tail=_TAIL.format(rows % config.rows) if rows % config.rows else "",
        )
    )
