"""Writes scalar values as Triton expressions over tiles."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from passlens.architecture import Architecture, Platform
from passlens.codegen.emitter import INDENT, Code, Emitter, joined
from passlens.codegen.triton.functions import HELPERS, KEEP_NAN, ON_FLOATS, ON_INTEGERS, ON_NVIDIA_FLOAT32
from passlens.codegen.triton.swapped_pairs import LEAST_LANES, unswapped
from passlens.ir import codes
from passlens.ir.fast_quantise import ROUNDER
from passlens.ir.index import ZERO, Bound, Guard, Index, Var
from passlens.ir.ops import Fn, Operands
from passlens.ir.types import DType
from passlens.kernels.description import Kernel, Load, Store
from passlens.runtime.binary import TensorMap

_TYPE_NAMES = {
    DType.BOOL: "tl.int1",
    DType.F8E4M3FN: "tl.float8e4nv",
    DType.F8E4M3FNUZ: "tl.float8e4b8",
    DType.F8E5M2: "tl.float8e5",
    DType.F8E5M2FNUZ: "tl.float8e5b16",
}
_SMALLEST_NORMAL, _LARGEST = 2.0**-126, 3.4028234663852886e38
_ROUNDER_BITS = 0x4B400000  # those of ROUNDER
_INDEX_LIMIT = 2**31 - 2**20  # leaves room for a tile to hang over the end


def type_name(dtype: DType) -> str:
    return _TYPE_NAMES.get(dtype, f"tl.{dtype.value}")


def converted(text: str, source: DType, to: DType) -> str:
    """Returns the expression converted to another type. A float8 and the uint8 that stores it convert by a bitcast."""
    if source is to:
        return text
    is_code = DType.U8 in (source, to) and source.stored is to.stored
    return f"{text}.to({type_name(to)}{', bitcast=True' if is_code else ''})"


class TileRange(Struct, frozen=True):
    """The range of a variable that one tile covers, and the name of its index vector in the source."""

    name: str
    start: Index
    size: int


class TritonEmitter(Emitter):
    """Writes one kernel as a Triton function. A loop variable may be an index vector along one axis of a tile."""

    divide = "//"
    conjunction = "&"
    tensors = "tl"  # the module whose functions make tensors
    swaps_in_registers = True  # whether a load of swapped pairs may be made in order, and then swapped

    def __init__(self, kernel: Kernel, arch: Architecture) -> None:
        super().__init__(kernel)
        self.arch = arch
        extents = [part.extent for part in astuple(kernel.core) if isinstance(part, Var)]
        self.int64_indices = max(*extents, *(buffer.size for buffer in kernel.buffers)) > _INDEX_LIMIT
        self._axes: dict[str, int] = {}  # the tile axis along which each loop variable runs
        self._in_pairs: set[str] = set()  # the loop variables that run along a tile's last axis in whole pairs
        self._limits: dict[str, Bound] = {}  # the bound that keeps each loop variable within the problem
        self.tile_ranges: dict[Var, TileRange] = {}  # the latest range of each of the description's variables
        self.maps: dict[str, TensorMap] = {}  # by argument name
        self._functions: dict[str, Sequence[str]] = {}  # the bodies of a schedule's own functions, by signature

    def program_id(self) -> str:
        return self._as_index_type("tl.program_id(0)")

    def _as_index_type(self, text: str) -> str:
        return f"{text}.to(tl.int64)" if self.int64_indices else text

    def await_inputs(self, release_next: bool = False) -> None:
        """Writes PDL's wait for the previous kernel. It must come before any access to a buffer that is no constant.

        Without `release_next`, the next launch starts as this kernel's blocks end. Releasing it at once is sure to pay
        only between memory-bound kernels: blocks that use the tensor cores may crowd onto the first free
        multiprocessors.
        """
        if release_next:
            self.release_next()
        if self.arch.has_dependent_launch:
            self.line("gdc_wait()  # the kernel before this one may still be running")

    def release_next(self) -> None:
        """Lets the next kernel's blocks start, where the GPU has programmatic dependent launch (PDL)."""
        if self.arch.has_dependent_launch:
            self.line("gdc_launch_dependents()  # the next kernel's blocks may start")

    def input_precision(self, operands: Operands) -> str:
        """Returns the last argument that a `tl.dot` of these operands needs, with its comma, or an empty string."""
        if operands is Operands.I8:
            return ", out_dtype=tl.int32"
        name = {Operands.F32: self.arch.float32_matmuls, Operands.TF32: self.arch.tf32_matmuls}.get(operands)
        return f', input_precision="{name}"' if name else ""

    def tile(self, variable: Var, size: int, axis: int | None, block: Index, name: str = "") -> None:
        """Runs `variable` along one axis of tile number `block`. An axis of None makes the tile a plain vector."""
        self.enter_range(variable, TileRange(name or variable.name, block * size, size), axis)

    def enter_range(self, variable: Var, tile_range: TileRange, axis: int | None, numbers: str = "") -> None:
        """Runs `variable` along one axis of a tile, like `tile`, but over a range with any start."""
        start = f"{self.index(tile_range.start)} + " if tile_range.start != ZERO else ""
        self.lanes(tile_range.name, tile_range.size, axis, start, numbers)
        self._in_pairs.discard(tile_range.name)
        if self.swaps_in_registers and axis != 0 and tile_range.size >= LEAST_LANES and tile_range.start % 2 == ZERO:
            self._in_pairs.add(tile_range.name)
        self._limits[tile_range.name] = Bound(
            Index.of(Var(tile_range.name, tile_range.start.high + tile_range.size)), variable.extent
        )
        self.resume(variable, tile_range)

    def visit(self, variable: Var, tile_range: TileRange, axis: int | None, numbers: str = "") -> None:
        """Enters a range the first time that it is visited, and resumes it after that."""
        if tile_range.name in self._axes:
            self.resume(variable, tile_range)
        else:
            self.enter_range(variable, tile_range, axis, numbers)

    def resume(self, variable: Var, tile_range: TileRange) -> None:
        """Binds `variable` again to a range that it has entered before."""
        self.tile_ranges[variable] = tile_range
        self.bind(variable, Var(tile_range.name, variable.extent))

    def lanes(self, name: str, size: int, axis: int | None, start: str = "", numbers: str = "") -> None:
        """Declares an index vector that counts `size` numbers from `start`, along one axis.

        `numbers` is an expression for the numbers below `size` in the schedule's own arrangement. The default is
        `tl.arange`.
        """
        if not numbers:
            shape = "" if axis is None else ("[:, None]", "[None, :]")[axis]
            numbers = self._as_index_type(f"{self.tensors}.arange(0, {size})") + shape
        elif self.int64_indices:
            numbers = self._as_index_type(f"({numbers})")
        self.line(f"{name} = {start}{numbers}")
        self.declare(name)
        self._axes[name] = axis or 0

    def derive(self, name: str, extent: int, text: str) -> Index:
        """Declares a loop variable that is computed from a plain index vector, and is always below `extent`."""
        self.line(f"{name} = {text}")
        self.declare(name)
        self._axes[name] = 0
        return Index.of(Var(name, extent))

    def step_through(self, variable: Var, step: Var, lanes: Var) -> None:
        """Binds `variable` to a loop's step plus an index vector. What depends only on the step stays a scalar."""
        index = Index.of(step) * lanes.extent + Index.of(lanes)
        self._limits[lanes.name] = self._limits[step.name] = Bound(index, variable.extent)
        self.tile_ranges[variable] = TileRange(lanes.name, Index.of(step) * lanes.extent, lanes.extent)
        self.bind(variable, index)

    def slide(self, variable: Var, tile_range: TileRange, axis: int) -> None:
        """Runs `variable` along one axis of a tile, over a range that may begin below zero."""
        self.lanes(tile_range.name, tile_range.size, axis)
        index = tile_range.start + Index.of(Var(tile_range.name, tile_range.size))
        self._limits[tile_range.name] = Bound(index, variable.extent)
        self.tile_ranges[variable] = tile_range
        self.bind(variable, index)

    def add_function(self, signature: str, body: Sequence[str]) -> None:
        """Defines a function that the kernel calls."""
        self._functions[signature] = body

    def map_argument(self, hint: str, tensor_map: TensorMap) -> str:
        """Returns the name of the argument that holds this tensor map, and adds the argument if it is new."""
        name = f"{hint}_tiles"
        for known, each in self.maps.items():
            if known.startswith(name) and each == tensor_map:
                return known
        name = self.fresh(name) if name in self.maps else name
        self.maps[name] = tensor_map
        return name

    def limit(self, *names: str) -> Code | None:
        """Returns the test that these loop variables are within the problem, or None if they always are."""
        return self.condition(self._bounds(names))

    def _bounds(self, names: Iterable[str]) -> list[Bound]:
        return [self._limits[name] for name in sorted(names) if name in self._limits]

    def spread(self, code: Code, shape: tuple[int, ...]) -> str:
        """Returns the expression as a whole tile, broadcasting it if it does not vary along both axes."""
        return code.text if len(self._axes_of(code)) == 2 else f"tl.broadcast_to({self.tensor(code)}, {shape})"

    def tensor(self, code: Code) -> str:
        """Returns a float expression as a Triton tensor, since a Python number lacks a tensor's methods."""
        return code.text if code.text[0].isalpha() else f"{self.tensors}.full((), {code}, tl.float32)"

    def source(self) -> str:
        notes = [self._note(name, each) for name, each in self.maps.items()]
        body = "\n".join(INDENT + line for line in (*notes, *self.body()))
        functions = helper_functions(body)
        functions += (f"\n{INDENT}".join([f"def {head}:", *lines]) for head, lines in self._functions.items())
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
        boxes = f"in boxes of {tensor_map.box}" + (f", by {tensor_map.im2col}" if tensor_map.im2col else "")
        return f"# {name}: {start} as {tensor_map.shape} with strides {tensor_map.strides}, {boxes}"

    def body(self) -> list[str]:
        """Returns the lines, without the index vectors that nothing reads. TMA, for example, needs none."""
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

    def _render(self, number: int) -> Code:
        if isinstance(load := self.kernel.values[number], Load) and load.dtype.is_float:
            guard = self.bound_guard(load.guard)
            if index := unswapped(self.bound(load.index), guard, self._in_pairs):
                name = self.kernel.buffers[load.buffer].name
                in_order = self.define(name, load.dtype, self.load(load, self.index(index), guard))
                return self.define("swapped", load.dtype, joined(self.swap_pairs(in_order), [in_order]))
        return super()._render(number)

    def swap_pairs(self, tile: Code) -> str:
        return f"swap_pairs({tile})"

    def load(self, load: Load, index: Code, guard: Guard) -> Code:
        code = self._raw_load(load, index, guard)
        stored = self.kernel.buffers[load.buffer].dtype
        text = f"{code} != 0" if stored is DType.BOOL else converted(code.text, stored, load.dtype)
        return Code(text, code.variables)

    def stored_load(self, load: Load, within: str) -> Code:
        """Returns a load in the buffer's own type.

        It also gives its fill where the variable `within` is out of range.
        """
        return self._raw_load(load, self.index(self.bound(load.index)), self.bound_guard(load.guard), [within])

    def word_load(self, number: int) -> Code:
        """Returns a load of the uint32 that starts at the byte which this value loads.

        It gives 0 outside the problem.
        """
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
            # Triton sign-extends such a fill over its neighbours in a word, and would fold a plain `where` back into
            # the load.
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
        """Returns a tile of pointers, broadcast to the shape of the mask and the value that are used with it."""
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
        if dtype is DType.F32 and self.arch.platform is Platform.CUDA:
            return ON_NVIDIA_FLOAT32[fn].format(*texts)
        return (ON_FLOATS if dtype.is_float else ON_INTEGERS)[fn].format(*texts)

    def convert(self, argument: Code, source: DType, to: DType) -> str:
        if to is DType.BOOL:
            return f"{self.tensor(argument)} != 0"
        if to is DType.F32 and source in (DType.I8, DType.U8) and argument.variables:
            # An H100 converts bytes at an eighth of the rate at which it adds.
            return f"({argument}.to(tl.int32) + {_ROUNDER_BITS:#x}).to(tl.float32, bitcast=True) - {ROUNDER}"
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
            text = f"tl.clamp({text}, {-codes.largest(float8)}, {codes.largest(float8)}, {KEEP_NAN})"
        return converted(converted(text, DType.F32, float8), float8, to)

    def as_index(self, value: Code, dtype: DType) -> str:
        return f"{value}.to({'tl.int64' if self.int64_indices else 'tl.int32'})"


def helper_functions(body: str) -> list[str]:
    """Returns the definitions of the helper functions that this code calls."""
    return [f"def {name}{text}" for name, text in HELPERS.items() if re.search(rf"[ (]{name}[(,]", body)]


def _has_sign_bit(load: Load) -> bool:
    """Returns whether the load's fill is an integer of under 32 bits with its highest bit set."""
    return not load.dtype.is_float and load.dtype.bits < 32 and not 0 <= load.fill < 2 ** (load.dtype.bits - 1)


def _is_negative_zero(value: float) -> bool:
    return value == 0 and math.copysign(1, value) < 0


def number(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
