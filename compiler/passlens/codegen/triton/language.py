"""Scalar values as Triton expressions over tiles."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from passlens.architecture import Architecture
from passlens.codegen.emitter import INDENT, Code, Emitter, joined
from passlens.ir import codes
from passlens.ir.index import ZERO, Bound, Guard, Index, Var
from passlens.ir.ops import Fn, Operands
from passlens.ir.types import DType
from passlens.kernels.description import Kernel, Load, Store
from passlens.runtime.binary import TensorMap

_NAN = "propagate_nan=tl.PropagateNan.ALL"
_ANY_TYPE = {
    Fn.NEG: "-{0}",
    Fn.ABS: "tl.abs({0})",
    Fn.NOT: "~{0}",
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
    Fn.WHERE: "tl.where({0}, {1}, {2})",
}
_FLOAT = _ANY_TYPE | {
    **{fn: f"tl.{fn}({{0}})" for fn in (Fn.EXP, Fn.LOG, Fn.SQRT, Fn.ERF, Fn.SIN, Fn.COS, Fn.FLOOR, Fn.CEIL)},
    Fn.NEG: "{0} * -1.0",  # Triton's minus subtracts from 0, which loses the sign of a zero
    Fn.RELU: f"tl.maximum({{0}}, 0.0, {_NAN})",
    Fn.TANH: "tanh({0})",
    Fn.SIGMOID: "1.0 / (1.0 + tl.exp(-{0}))",
    Fn.ROUND: "round_to_even({0})",
    Fn.ISNAN: "{0} != {0}",
    Fn.DIV: "{0} / {1}",
    Fn.QUOTIENT: "tl.div_rn({0}, {1})",
    Fn.REM: "{0} % {1}",
    Fn.POW: "power({0}, {1})",
    Fn.FMA: "tl.fma({0}, {1}, {2})",
    Fn.SATURATE: "tl.minimum(tl.maximum({0}, 0.0), 1.0)",
    Fn.AT_LEAST: "tl.maximum({0}, {1})",
    Fn.MAX: f"tl.maximum({{0}}, {{1}}, {_NAN})",
    Fn.MIN: f"tl.minimum({{0}}, {{1}}, {_NAN})",
}
_INTEGER = _ANY_TYPE | {
    Fn.RELU: "tl.where({0} > 0, {0}, 0)",
    Fn.DIV: "tl.where({1} == 0, 0, {0} // tl.where({1} == 0, 1, {1}))",
    Fn.REM: "{0} % tl.where({1} == 0, 1, {1})",
    Fn.MAX: "tl.maximum({0}, {1})",
    Fn.MIN: "tl.minimum({0}, {1})",
}

# Written out because libdevice differs between vendors, and the interpreter has none.
_HELPERS = {
    "tanh": """(x):
    square = x * x
    series = x + x * square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0)))
    ratio = 1.0 - 2.0 / (tl.exp(2.0 * tl.abs(x)) + 1.0)
    return tl.where(tl.abs(x) < 0.03, series, tl.where(x < 0.0, -ratio, ratio))""",
    "round_to_even": """(x):
    below = tl.floor(x)
    is_odd = tl.floor(below * 0.5) * 2.0 != below
    return tl.where((x - below > 0.5) | ((x - below == 0.5) & is_odd), below + 1.0, below)""",
    "power": """(x, y):
    magnitude = tl.where((y == 0.0) | (tl.abs(x) == 1.0), 1.0, tl.exp(y * tl.log(tl.abs(x))))
    is_whole = tl.floor(y) == y
    is_odd = is_whole & (tl.floor(y * 0.5) * 2.0 != y)
    signed = tl.where(is_odd & ((x < 0.0) | (1.0 / x < 0.0)), -magnitude, magnitude)
    return tl.where((x < 0.0) & (x > float("-inf")), tl.where(is_whole, signed, float("nan")), signed)""",
    "multiply": """(a, b):
    return a * b""",
}
_TYPE_NAMES = {
    DType.BOOL: "tl.int1",
    DType.F8E4M3FN: "tl.float8e4nv",
    DType.F8E4M3FNUZ: "tl.float8e4b8",
    DType.F8E5M2: "tl.float8e5",
    DType.F8E5M2FNUZ: "tl.float8e5b16",
}
_SMALLEST_NORMAL, _LARGEST = 2.0**-126, 3.4028234663852886e38
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # a float32 whose last bit counts 1
_INDEX_LIMIT = 2**31 - 2**20  # leaves room for a tile to hang over the end


def type_name(dtype: DType) -> str:
    return _TYPE_NAMES.get(dtype, f"tl.{dtype.value}")


def converted(text: str, source: DType, to: DType) -> str:
    """A float8 and the uint8 that holds its code have the same bits."""
    if source is to:
        return text
    is_code = DType.U8 in (source, to) and source.stored is to.stored
    return f"{text}.to({type_name(to)}{', bitcast=True' if is_code else ''})"


class TileRange(Struct, frozen=True):
    """The stretch of a variable that one tile covers, and the name of its lanes."""

    name: str
    start: Index
    size: int


class TritonEmitter(Emitter):
    divide = "//"
    conjunction = "&"
    tensors = "tl"  # the module whose functions make tensors

    def __init__(self, kernel: Kernel, arch: Architecture) -> None:
        super().__init__(kernel)
        self.arch = arch
        extents = [part.extent for part in astuple(kernel.core) if isinstance(part, Var)]
        self.int64_indices = max(*extents, *(buffer.size for buffer in kernel.buffers)) > _INDEX_LIMIT
        self._axes: dict[str, int] = {}  # the tile axis along which each loop variable runs
        self._limits: dict[str, Bound] = {}  # what keeps each loop variable within the problem
        self.tile_ranges: dict[Var, TileRange] = {}  # the latest of each of the description's variables
        self.maps: dict[str, TensorMap] = {}  # by argument

    def program_id(self) -> str:
        return self._as_index_type("tl.program_id(0)")

    def _as_index_type(self, text: str) -> str:
        return f"{text}.to(tl.int64)" if self.int64_indices else text

    def await_inputs(self, release_next: bool = False) -> None:
        """Must come before the first access to anything but constants.

        The next launch is otherwise released as this one's blocks end. Releasing it at once is sure to pay only between
        kernels that wait for memory: blocks that use the matrix cores may crowd onto the first free multiprocessors.
        """
        if release_next:
            self.release_next()
        if self.arch.has_dependent_launch:
            self.line("gdc_wait()  # the kernel before this one may still be running")

    def release_next(self) -> None:
        if self.arch.has_dependent_launch:
            self.line("gdc_launch_dependents()  # the next kernel's blocks may start")

    def input_precision(self, operands: Operands) -> str:
        """The last argument of a `tl.dot`, if it needs one."""
        if operands is Operands.I8:
            return ", out_dtype=tl.int32"
        name = {Operands.F32: self.arch.float32_matmuls, Operands.TF32: self.arch.tf32_matmuls}.get(operands)
        return f', input_precision="{name}"' if name else ""

    def tile(self, variable: Var, size: int, axis: int | None, block: Index, name: str = "") -> None:
        """Runs `variable` along one axis of tile number `block`. An axis of None makes the tile a plain vector."""
        self.enter_range(variable, TileRange(name or variable.name, block * size, size), axis)

    def enter_range(self, variable: Var, tile_range: TileRange, axis: int | None, numbers: str = "") -> None:
        """As `tile`, from any start."""
        start = f"{self.index(tile_range.start)} + " if tile_range.start != ZERO else ""
        self.lanes(tile_range.name, tile_range.size, axis, start, numbers)
        self._limits[tile_range.name] = Bound(
            Index.of(Var(tile_range.name, tile_range.start.high + tile_range.size)), variable.extent
        )
        self.resume(variable, tile_range)

    def visit(self, variable: Var, tile_range: TileRange, axis: int | None, numbers: str = "") -> None:
        """As `enter_range` the first time, and as `resume` after that."""
        if tile_range.name in self._axes:
            self.resume(variable, tile_range)
        else:
            self.enter_range(variable, tile_range, axis, numbers)

    def resume(self, variable: Var, tile_range: TileRange) -> None:
        """Returns `variable` to a stretch that it has had before."""
        self.tile_ranges[variable] = tile_range
        self.bind(variable, Var(tile_range.name, variable.extent))

    def lanes(self, name: str, size: int, axis: int | None, start: str = "", numbers: str = "") -> None:
        """`numbers` has those below `size` in an arrangement of the schedule's own. Otherwise they are in a line."""
        if not numbers:
            shape = "" if axis is None else ("[:, None]", "[None, :]")[axis]
            numbers = self._as_index_type(f"{self.tensors}.arange(0, {size})") + shape
        elif self.int64_indices:
            numbers = self._as_index_type(f"({numbers})")
        self.line(f"{name} = {start}{numbers}")
        self.declare(name)
        self._axes[name] = axis or 0

    def derive(self, name: str, extent: int, text: str) -> Index:
        """A loop variable that is computed from the lanes of a plain vector, and is always below `extent`."""
        self.line(f"{name} = {text}")
        self.declare(name)
        self._axes[name] = 0
        return Index.of(Var(name, extent))

    def step_through(self, variable: Var, step: Var, lanes: Var) -> None:
        """Runs `variable` through a loop's steps, apart from its lanes: what only the step decides stays a scalar."""
        index = Index.of(step) * lanes.extent + Index.of(lanes)
        self._limits[lanes.name] = self._limits[step.name] = Bound(index, variable.extent)
        self.tile_ranges[variable] = TileRange(lanes.name, Index.of(step) * lanes.extent, lanes.extent)
        self.bind(variable, index)

    def map_argument(self, hint: str, tensor_map: TensorMap) -> str:
        name = f"{hint}_tiles"
        for known, each in self.maps.items():
            if known.startswith(name) and each == tensor_map:
                return known
        name = self.fresh(name) if name in self.maps else name
        self.maps[name] = tensor_map
        return name

    def limit(self, *names: str) -> Code | None:
        """Whether these loop variables are within the problem."""
        return self.condition(self._bounds(names))

    def _bounds(self, names: Iterable[str]) -> list[Bound]:
        return [self._limits[name] for name in sorted(names) if name in self._limits]

    def spread(self, code: Code, shape: tuple[int, ...]) -> str:
        """The expression as a whole tile, even if it does not vary along both axes."""
        return code.text if len(self._axes_of(code)) == 2 else f"tl.broadcast_to({self.tensor(code)}, {shape})"

    def tensor(self, code: Code) -> str:
        """A float expression that has a tensor's methods, which a Python number lacks."""
        return code.text if code.text[0].isalpha() else f"{self.tensors}.full((), {code}, tl.float32)"

    def source(self) -> str:
        notes = [self._note(name, each) for name, each in self.maps.items()]
        body = "\n".join(INDENT + line for line in (*notes, *self.body()))
        functions = helper_functions(body)
        arguments = [*(buffer.name for buffer in self.kernel.buffers), *self.maps]
        functions.append(f"def {self.kernel.name}({', '.join(arguments)}):\n{body}")
        imports = "import triton\nimport triton.language as tl\n"
        if controls := [name for name in ("gdc_launch_dependents", "gdc_wait") if name in body]:
            imports += f"from triton.language.extra.cuda import {', '.join(controls)}\n"
        return imports + "".join(f"\n\n@triton.jit\n{function}\n" for function in functions)

    def _note(self, name: str, tensor_map: TensorMap) -> str:
        start = self.kernel.buffers[tensor_map.pointer].name
        if tensor_map.offset:
            start += f" + {tensor_map.offset}"
        return (
            f"# {name}: {start} as {tensor_map.shape} with strides {tensor_map.strides}, in boxes of {tensor_map.box}"
        )

    def body(self) -> list[str]:
        """Without the lanes that nothing reads. The copy engine, for one, needs none."""
        mentions = Counter(re.findall(r"\w+", " ".join(self.lines)))
        return [line for line in self.lines if not ((name := line.split()[0]) in self._axes and mentions[name] == 1)]

    def assignment(self, name: str, dtype: DType | None, text: str) -> str:
        return f"{name} = {text}"

    def literal(self, value: float, dtype: DType) -> str:
        if not dtype.is_float:
            return f"{self.tensors}.full((), {int(value)}, {type_name(dtype)})"
        if _is_negative_zero(value):  # Triton makes every constant zero positive
            sign_bit = self.literal(DType.I32.limits[0], DType.I32)
            return converted(f"{sign_bit}.to(tl.float32, bitcast=True)", DType.F32, dtype)
        plain = dtype is DType.F32 and (_SMALLEST_NORMAL <= abs(value) <= _LARGEST or repr(float(value)) == "0.0")
        return repr(float(value)) if plain else f"{self.tensors}.full((), {number(value)}, {type_name(dtype)})"

    def load(self, load: Load, index: Code, guard: Guard) -> Code:
        code = self._raw_load(load, index, guard)
        stored = self.kernel.buffers[load.buffer].dtype
        text = f"{code} != 0" if stored is DType.BOOL else converted(code.text, stored, load.dtype)
        return Code(text, code.variables)

    def stored_load(self, load: Load, within: str) -> Code:
        """A load in the buffer's own type, which also gives its fill where the variable `within` leaves the problem."""
        return self._raw_load(load, self.index(self.bound(load.index)), self.bound_guard(load.guard), [within])

    def word_load(self, number: int) -> Code:
        """The uint32 that starts at the byte which this value loads, and 0 outside the problem."""
        load = self.kernel.values[number]
        assert isinstance(load, Load)
        index = self.index(self.bound(load.index) // DType.I32.size)
        mask = self.limit(*index.variables)
        words = f"{self.kernel.buffers[load.buffer].name}.to(tl.pointer_type(tl.uint32))"
        return joined(f"tl.load({words} + {index}{f', mask={mask}, other=0' if mask else ''})", [index, mask])

    def _raw_load(self, load: Load, index: Code, guard: Guard, within: Sequence[str] = ()) -> Code:
        names = {*within, *index.variables, *(name for bound in guard for name in self.index(bound.index).variables)}
        mask = self.condition([*guard, *self._bounds(names)])
        fill = number(load.fill) if self.kernel.buffers[load.buffer].dtype.is_float else int(load.fill)
        if load.dtype.is_float and _is_negative_zero(load.fill):
            fill = self.literal(load.fill, load.dtype)
        if mask and _has_sign_bit(load):
            # Triton extends such a fill's sign over its neighbours in a word. It would also undo a plain `where`.
            zeros = self._raw_load(replace(load, fill=0), index, guard, within)
            fills = ", ".join(self.literal(each, load.dtype) for each in (0, load.fill))
            return Code(f"({zeros} | tl.where({mask}, {fills}))", zeros.variables)
        masked = f", mask={mask}, other={fill}" if mask else ""
        return joined(f"tl.load({self._address(load.buffer, index, mask)}{masked})", [index, mask])

    def store(self, store: Store, index: Code, value: Code) -> None:
        self.masked_store(store, index, value, self.limit(*index.variables, *value.variables))

    def masked_store(self, store: Store, index: Code, value: Code, mask: Code | None) -> None:
        arguments = f"{self._address(store.buffer, index, mask, value)}, {value}"
        if mask:
            arguments += f", mask={mask}"
        self.line(
            f"tl.store({arguments})" if store.initial_value is None else f'tl.atomic_add({arguments}, sem="relaxed")'
        )

    def _address(self, buffer: int, index: Code, *beside: Code | None) -> str:
        """A tile of pointers that is as large as the mask and the value beside it."""
        wanted = {
            self._axes[name]: name for code in beside if code for name in sorted(code.variables) if name in self._axes
        }
        widening = "".join(f" + 0 * {name}" for axis, name in wanted.items() if axis not in self._axes_of(index))
        address = self.kernel.buffers[buffer].name
        if index.text != "0":
            address += f" + ({index})" if index.text[0] == "-" else f" + {index}"
        return address + widening

    def _axes_of(self, code: Code) -> set[int]:
        return {self._axes[name] for name in code.variables if name in self._axes}

    def apply(self, fn: Fn, dtype: DType, arguments: Sequence[Code]) -> str:
        texts = [argument.text for argument in arguments]
        if fn is Fn.NOT and dtype is not DType.BOOL and not dtype.is_signed_integer:
            return f"{texts[0]} ^ {self.literal(dtype.limits[1], dtype)}"  # the interpreter cannot invert these
        if fn is Fn.QUOTIENT and dtype is DType.F64:
            fn = Fn.DIV
        if fn in (Fn.POW, Fn.QUOTIENT, Fn.FMA) or not any(text[0].isalpha() for text in texts):
            texts = [self.tensor(argument) for argument in arguments]
        return (_FLOAT if dtype.is_float else _INTEGER)[fn].format(*texts)

    def convert(self, argument: Code, source: DType, to: DType) -> str:
        if to is DType.BOOL:
            return f"{self.tensor(argument)} != 0"
        if to is DType.F32 and source in (DType.I8, DType.U8) and argument.variables:
            # An H100 converts bytes at an eighth of the rate at which it adds.
            return f"({argument}.to(tl.int32) + {_ROUNDER_BITS:#x}).to(tl.float32, bitcast=True) - {_ROUNDER}"
        if not to.is_half:
            return f"{self.tensor(argument)}.to({type_name(to)})"
        # Half types convert only to and from float32.
        return f"{converted(self.tensor(argument), source, DType.F32)}.to({type_name(to)}).to(tl.float32)"

    def last_byte(self, argument: Code, dtype: DType) -> str:
        return f"{self.tensor(argument)}.to(tl.int32, bitcast=True).to({type_name(dtype)})"

    def recode(self, argument: Code, float8: DType, to: DType) -> str:
        if to is DType.F32:
            return converted(converted(argument.text, DType.U8, float8), float8, to)
        text = self.tensor(argument)
        if not self.arch.saturates_float8:
            text = f"tl.clamp({text}, {-codes.largest(float8)}, {codes.largest(float8)}, {_NAN})"
        return converted(converted(text, DType.F32, float8), float8, to)

    def as_index(self, value: Code, dtype: DType) -> str:
        return f"{value}.to({'tl.int64' if self.int64_indices else 'tl.int32'})"


def helper_functions(body: str) -> list[str]:
    return [f"def {name}{text}" for name, text in _HELPERS.items() if f" {name}(" in body or f" {name}," in body]


def _has_sign_bit(load: Load) -> bool:
    """Whether its fill is an integer of under 32 bits whose highest is set."""
    return not load.dtype.is_float and load.dtype.bits < 32 and not 0 <= load.fill < 2 ** (load.dtype.bits - 1)


def _is_negative_zero(value: float) -> bool:
    return value == 0 and math.copysign(1, value) < 0


def number(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
