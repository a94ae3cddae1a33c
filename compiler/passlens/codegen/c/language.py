"""Writes scalar values as C expressions, in loops that clang can vectorise."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from passlens.codegen.artifacts import Source
from passlens.codegen.c.prelude import prelude_for
from passlens.codegen.emitter import INDENT, Code, Emitter, joined
from passlens.ir.index import Digit, Guard, Index, Var
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.description import Kernel, Load, Store
from passlens.runtime.panels import Panels

_CACHE_LINE = 64
_ANY_TYPE = {
    Fn.NEG: "-{0}",
    Fn.RELU: "{0} < 0 ? 0 : {0}",
    Fn.ADD: "{0} + {1}",
    Fn.SUB: "{0} - {1}",
    Fn.MUL: "{0} * {1}",
    Fn.EQ: "{0} == {1}",
    Fn.LT: "{0} < {1}",
    Fn.LE: "{0} <= {1}",
    Fn.AND: "{0} & {1}",
    Fn.OR: "{0} | {1}",
    Fn.XOR: "{0} ^ {1}",
    Fn.SHL: "{0} << {1}",
    Fn.SHR: "{0} >> {1}",
    Fn.WHERE: "{0} ? {1} : {2}",
}
_LIBRARY = {
    **{fn: f"{fn}{{f}}({{0}})" for fn in (Fn.EXP, Fn.LOG, Fn.SQRT, Fn.ERF, Fn.TANH, Fn.SIN, Fn.COS, Fn.FLOOR, Fn.CEIL)},
    Fn.ABS: "fabs{f}({0})",
    Fn.ROUND: "rint{f}({0})",
    Fn.REM: "fmod{f}({0}, {1})",
    Fn.POW: "pow{f}({0}, {1})",
    Fn.FMA: "fma{f}({0}, {1}, {2})",
}
_DOUBLE = _ANY_TYPE | {
    **{fn: f"__builtin_{call}" for fn, call in _LIBRARY.items()},
    Fn.SIGMOID: "1 / (1 + __builtin_exp(-{0}))",
    Fn.ISNAN: "{0} != {0}",
    Fn.DIV: "{0} / {1}",
    Fn.QUOTIENT: "{0} / {1}",
    Fn.SATURATE: "{0} > 0 ? ({0} < 1 ? {0} : 1) : 0",
    Fn.AT_LEAST: "{0} > {1} ? {0} : {1}",
    Fn.MAX: "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    Fn.MIN: "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
}
_SINGLE = _DOUBLE | {
    **{fn: f"{fn}_f32({{0}})" for fn in (Fn.EXP, Fn.ERF, Fn.TANH)},
    Fn.SIGMOID: "1 / (1 + exp_f32(-{0}))",
}
_UNSIGNED = _ANY_TYPE | {
    Fn.ABS: "{0} < 0 ? -{0} : {0}",
    Fn.NOT: "~{0}",
    Fn.DIV: "{1} ? {0} / {1} : 0",
    Fn.REM: "{1} ? {0} % {1} : 0",
    Fn.MAX: "{0} > {1} ? {0} : {1}",
    Fn.MIN: "{0} < {1} ? {0} : {1}",
}
# Dividing the lowest integer by -1 traps, as dividing by 0 does.
_SIGNED = _UNSIGNED | {Fn.DIV: "{1} == -1 ? -{0} : {1} ? {0} / {1} : 0", Fn.REM: "{1} == -1 || !{1} ? 0 : {0} % {1}"}
_TEMPLATES = {DType.F32: _SINGLE, DType.F64: _DOUBLE, DType.BOOL: _UNSIGNED | {Fn.NOT: "!{0}"}}


def type_name(dtype: DType) -> str:
    return "u8" if dtype is DType.BOOL else str(dtype)


def _float_suffix(dtype: DType) -> str:
    return "f" if dtype is DType.F32 else ""


def widened(text: str, stored: DType) -> str:
    """Returns an expression of a stored type as one of its compute type. Half types become float32."""
    return {DType.BF16: f"from_bf16({text})", DType.F16: f"(f32){text}"}.get(stored, text)


class CEmitter(Emitter):
    """Writes one kernel as a C function."""

    divide = "/"
    conjunction = "&"

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.definitions: list[str] = []
        self.packings: dict[int, Panels] = {}
        self._scratch_bytes = 0

    def braces(self, header: str, *variables: str, pragma: str = "") -> AbstractContextManager[None]:
        opening = f"{header} {{".lstrip()
        return self.block([pragma, opening] if pragma else [opening], *variables, footer=["}"])

    def loop(
        self, name: str, first: object, end: object, step: int = 1, pragma: str = ""
    ) -> AbstractContextManager[None]:
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        return self.braces(f"for (i64 {name} = {first}; {name} < {end}; {advance})", name, pragma=pragma)

    @contextlib.contextmanager
    def runs(
        self, variable: Var, indices: Iterable[Index], interval: tuple[str, str] | None = None
    ) -> Iterator[VariableRun]:
        """Opens a loop over the runs of a variable within which these indices need no division, and yields a run."""
        length = variable.extent
        for atom in (atom for index in indices for atom in self.bound(index).atoms()):
            if isinstance(atom, Digit) and variable in atom.base.atoms():
                length = math.gcd(length, atom.divisor if atom.divisor > 1 else atom.modulus or 0)
        first, end = interval or ("0", str(variable.extent))
        if length in (1, variable.extent):
            yield VariableRun(self, variable, variable, Index.of(variable), first, end)
            return
        outer, inner = Var(f"{variable}_run", variable.extent // length), Var(f"{variable}_step", length)
        start = f"{outer} * {length}"
        with self.loop(
            outer.name,
            *((f"{first} / {length}", f"({end} + {length - 1}) / {length}") if interval else (0, outer.extent)),
        ):
            within = (
                (f"greater({first} - {start}, 0)", f"lesser({end} - {start}, {length})")
                if interval
                else ("0", str(length))
            )
            yield VariableRun(self, variable, inner, Index.of(outer) * length + Index.of(inner), *within)

    @contextlib.contextmanager
    def each(
        self, variable: Var, indices: Iterable[Index], interval: tuple[str, str] | None = None, pragma: str = ""
    ) -> Iterator[str]:
        """Loops over a variable, or over `interval` of it. Yields the variable as an expression."""
        with self.runs(variable, indices, interval) as run, run.each(pragma) as position:
            yield position

    def scratch(self, name: str, size: int, dtype: DType = DType.F32) -> None:
        """Declares an array in the thread's scratch memory, on a cache line of its own."""
        self.line(f"{dtype} *restrict {name} = ({dtype} *)(scratch + {self._scratch_bytes});")
        self._scratch_bytes += -(-size * dtype.size // _CACHE_LINE) * _CACHE_LINE

    def source(self, tasks: int) -> Source:
        kernel, written = self.kernel, {store.buffer for store in self.kernel.stores}
        parameters = [
            f"{'' if number in written else 'const '}{type_name(buffer.dtype)} *restrict {buffer.name}"
            for number, buffer in enumerate(kernel.buffers)
        ]
        arguments = ", ".join(f"arguments[{number}]" for number in range(len(parameters)))
        code = "\n".join(
            [
                *(definition + "\n" for definition in self.definitions),
                f"INLINE void run_task({', '.join(parameters)}, i64 task, char *restrict scratch) {{",
                *(INDENT + line for line in self.lines),
                "}\n",
                f"void {kernel.name}(void **arguments, i64 task, char *scratch) {{",
                f"{INDENT}run_task({arguments}, task, scratch);",
                "}\n",
            ]
        )
        types = {buffer.name: buffer.dtype for buffer in kernel.buffers}
        text = f"{prelude_for(code)}\n\n{code}"
        return Source(kernel.name, text, types, tasks, scratch_bytes=self._scratch_bytes, packings=self.packings)

    def assignment(self, name: str, dtype: DType | None, text: str) -> str:
        return (
            f"const {'i64' if dtype is None else '_Bool' if dtype is DType.BOOL else type_name(dtype)} {name} = {text};"
        )

    def literal(self, value: float, dtype: DType) -> str:
        if not dtype.is_float:
            return f"({type_name(dtype)}){int(value)}" if abs(value) < 2**31 else f"({dtype}){int(value) % 2**64}ull"
        suffix = _float_suffix(dtype)
        if math.isnan(value):
            return f'__builtin_nan{suffix}("")'
        text = f"{abs(float(value))!r}{suffix}" if math.isfinite(value) else f"__builtin_inf{suffix}()"
        return f"(-{text})" if math.copysign(1, value) < 0 else text

    def load(self, load: Load, index: Code, guard: Guard) -> Code:
        buffer, inside = self.kernel.buffers[load.buffer], self.condition(guard)
        element = widened(f"{buffer.name}[{index}]", buffer.dtype)
        return joined(
            f"{inside} ? {element} : {self.literal(load.fill, load.dtype)}" if inside else element, [index, inside]
        )

    def store(self, store: Store, index: Code, value: Code) -> None:
        buffer = self.kernel.buffers[store.buffer]
        if store.initial_value is not None:
            self.line(f"__atomic_fetch_add(&{buffer.name}[{index}], {value}, __ATOMIC_RELAXED);")
            return
        self.line(f"{buffer.name}[{index}] = {f'to_bf16({value})' if buffer.dtype is DType.BF16 else value};")

    def apply(self, fn: Fn, dtype: DType, arguments: Sequence[Code]) -> str:
        templates = _TEMPLATES.get(dtype, _SIGNED if dtype.is_signed_integer else _UNSIGNED)
        return templates[fn].format(*arguments, f=_float_suffix(dtype))

    def convert(self, argument: Code, source: DType, to: DType) -> str:
        if to is DType.BOOL:
            return f"{argument} != 0"
        return widened(f"to_bf16({argument})" if to is DType.BF16 else f"({to}){argument}", to)

    def last_byte(self, argument: Code, dtype: DType) -> str:
        return f"({dtype})to_bits({argument})"

    def as_index(self, value: Code, dtype: DType) -> str:
        return value.text


class VariableRun:
    """One run of a variable. `each` opens its loop, so that a schedule can first open other loops around it."""

    def __init__(self, out: CEmitter, variable: Var, inner: Var, index: Index, first: str, end: str) -> None:
        self._out, self._variable, self._index = out, variable, index
        self.name, self.first, self.end = inner.name, first, end

    @contextlib.contextmanager
    def each(self, pragma: str = "") -> Iterator[str]:
        with self._out.loop(self.name, self.first, self.end, pragma=pragma):
            self._out.bind(self._variable, self._index)
            yield self._out.index(self._index).text
