"""The process in which Triton's interpreter runs kernels. Its environment has TRITON_INTERPRET=1."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from passlens.codegen.triton.module import load_function, pointer_type
from passlens.ir import codes
from passlens.ir.types import Array, DType
from passlens.runtime.binary import TensorMap
from passlens.runtime.host_memory import HostMemory
from passlens.system.processes import serve


class _Interpreter(HostMemory):
    def read(self, address: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        self.download(address, data)
        return data

    def interpret(self, calls: Sequence[Any]) -> None:
        for call in calls:
            binary = call.binary
            kernel = load_function(binary.name, binary.code.decode())
            pointers = list(map(_pointer, call.arguments, map(pointer_type, binary.arguments)))
            maps = [_map(each, call.arguments[each.pointer], binary.arguments[each.pointer]) for each in binary.maps]
            kernel[(binary.grid,)](*pointers, *call.arguments[len(pointers) :], *maps)


def _pointer(address: int, spelling: str) -> Any:
    pointer = tl.str_to_ty(spelling, None)
    return tl.tensor(interpreter.TensorHandle(np.array([address], np.uint64), pointer), pointer)


def _map(tensor_map: TensorMap, address: int, dtype: DType) -> Any:
    base = _pointer(address + tensor_map.offset * dtype.size, pointer_type(dtype))
    shape, strides = ([*map(interpreter._implicit_cvt, part)] for part in (tensor_map.shape, tensor_map.strides))
    handles = ([each.handle for each in part] for part in (shape, strides))
    handle = interpreter.TensorDescHandle(base.handle, *handles, list(tensor_map.box), ir.PADDING_OPTION.PAD_ZERO)
    handle.validate()
    if tensor_map.im2col:
        handle.materialize_pointers = functools.partial(_im2col_pointers, tensor_map, base.handle, dtype)
    return tl.tensor_descriptor(handle, shape, strides, tl.block_type(base.dtype.element_ty, list(tensor_map.box)))


def _im2col_pointers(tensor_map: TensorMap, base: Any, dtype: DType, coordinates: Sequence[Any]) -> tuple[Any, Array]:
    """Returns the addresses that a copy in TMA's im2col mode reads, and which of them lie within the array."""
    path = tensor_map.im2col
    assert path
    packed, *starts, first_channel = (int(each.data.item()) for each in coordinates)
    pixels, channels = tensor_map.box[-2:]
    carry, position = np.arange(pixels)[:, None], [first_channel + np.arange(channels)]
    axes = zip(starts, tensor_map.shape[1:-1], path.lower, path.upper, path.steps, path.shifts, strict=True)
    for start, size, lower, upper, step, shift in reversed(list(axes)):
        stops = range(lower, size + upper, step)
        carry, stop = np.divmod(carry + stops.index(start), len(stops))
        position.insert(0, lower + stop * step + (packed >> shift) % 2**path.bits)
    position.insert(0, packed % 2**path.COORDINATE_BITS + carry)
    inside, elements = np.ones(tensor_map.box, bool), np.zeros(tensor_map.box, np.int64)
    for index, size, stride in zip(position, tensor_map.shape, tensor_map.strides, strict=True):
        inside &= (index >= 0) & (index < size)
        elements += index * stride
    return interpreter.TensorHandle(base.data + (elements * dtype.size).astype(np.uint64), base.dtype.scalar), inside


def _fix_bfloat16() -> None:
    """Patches the interpreter's bfloat16, which it multiplies as integers in a dot and truncates where GPUs round."""
    builder = interpreter.InterpreterBuilder
    dot, cast = builder.create_dot, builder.cast_impl

    def widened(tile: Any) -> Any:
        if tile.dtype.scalar != tl.bfloat16:
            return tile
        return interpreter.TensorHandle(tile.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32)

    def rounding_cast(self: Any, tile: Any, to: Any) -> Any:
        if to.scalar == tl.bfloat16:
            return interpreter.TensorHandle(tile.data.astype(ml_dtypes.bfloat16).view(np.uint16), to.scalar)
        return cast(self, widened(tile), to)

    builder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    builder.cast_impl = rounding_cast


def _fix_float8() -> None:
    """Patches the interpreter's float8 conversion, which rounds ties upwards, does not saturate, and ignores NaN."""
    builder = interpreter.InterpreterBuilder
    dot, convert = builder.create_dot, builder.create_fp_to_fp
    types = {tl.float8e4nv: DType.F8E4M3FN, tl.float8e5: DType.F8E5M2}

    def widened(tile: Any) -> Any:
        if (dtype := types.get(tile.dtype.scalar)) is None:
            return tile
        return interpreter.TensorHandle(tile.data.view(dtype.numpy).astype(np.float32), tl.float32)

    def rounding_convert(self: Any, tile: Any, to: Any, mode: Any) -> Any:
        if dtype := types.get(to.scalar):
            limited = np.clip(tile.data, -codes.largest(dtype), codes.largest(dtype))
            return interpreter.TensorHandle(limited.astype(dtype.numpy).view(np.uint8), to.scalar)
        return self.cast_impl(widened(tile), to) if tile.dtype.scalar in types else convert(self, tile, to, mode)

    builder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    builder.create_fp_to_fp = rounding_convert


def _fix_arithmetic() -> None:
    """Patches the interpreter's FMA, which rounds twice, and its maximum, which propagates NaN unlike a GPU's."""
    builder = interpreter.InterpreterBuilder

    def fused(self: Any, a: Any, b: Any, c: Any) -> Any:
        return interpreter.TensorHandle(
            (a.data.astype(np.float64) * b.data + c.data).astype(c.data.dtype), c.dtype.scalar
        )

    builder.create_fma = fused
    builder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)


def _fix_comparisons() -> None:
    """Makes comparisons boolean. The interpreter gives them their operands' type, so a broadcast makes them floats."""
    builder = interpreter.InterpreterBuilder
    binary = builder.binary_op

    def typed(self: Any, *arguments: Any) -> Any:
        result = binary(self, *arguments)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    builder.binary_op = typed


def _fix_ranges() -> None:
    """Patches loop bounds. The interpreter uses `int(array)`, which NumPy 2.4 refuses for an array of one element."""
    patch = interpreter._patch_lang_tensor

    def patch_index(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index


def _skip_idle_work() -> None:
    """Turns off work that changes no result, which is most of the interpreter's time."""
    # The interpreter checks each integer operation for overflow, and drops the answer unless it is debugging.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    # It also searches the module for built-ins to patch at each call of a function such as tl.sum. This process never
    # compiles, so the patches can be made once and stay.
    interpreter._patch_lang(tl.sum.fn)  # what its module sees: tl.core
    interpreter._patch_lang(_skip_idle_work)  # what a kernel sees: tl
    interpreter._patch_lang = lambda function: interpreter._LangPatchScope()


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # NumPy warns of every NaN in a masked element
    _fix_bfloat16()
    _fix_float8()
    _fix_arithmetic()
    _fix_comparisons()
    _fix_ranges()
    _skip_idle_work()
    serve(_Interpreter())
