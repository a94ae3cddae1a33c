"""What the warp-specialised schedules share. They are written in Gluon, Triton's lower-level language.

A block has one warp group for each consumer, and a last one for the producer. `warp_groups_ptx.py` lets them share one
copy of the code. So a consumer's warps may exchange values only through shared memory that the schedule sets aside for
it, and never through a conversion or a reduction for which Triton would allocate some.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.codegen.artifacts import Source
from passlens.codegen.emitter import INDENT, Code
from passlens.codegen.triton.language import TritonEmitter, helper_functions, type_name
from passlens.codegen.triton.warp_groups_ptx import GROUP_NUMBER, WHOLE_BLOCK_BARRIER
from passlens.ir.types import DType, Shape
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Kernel
from passlens.runtime.binary import TensorMap

_IMPORTS = """\
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc_wait
"""
GROUP_WARPS = 4
# The registers of a thread at the launch, and then in each of two consumers and in the producer.
_FIRST_REGISTERS, _CONSUMER_REGISTERS, _PRODUCER_REGISTERS = 168, 240, 24
_ALIGNMENT, _WIDEST_SWIZZLE = 16, 128  # bytes of shared memory


class GluonEmitter(TritonEmitter):
    tensors = "gl"  # Gluon then infers their layouts from the accumulator's

    def swap_pairs(self, tile: Code) -> str:
        swapped = self.define("joined", None, Code(super().swap_pairs(tile), tile.variables))
        return f"gl.convert_layout({swapped}, {tile}.type.layout)"


def as_matrix(slot: str, tensor_map: TensorMap) -> str:
    """Returns a slot as a matrix. In a batch, a TMA box has further axes of size 1."""
    return slot if len(tensor_map.box) == 2 else f"{slot}.reshape({list(tensor_map.box[-2:])})"


def regrouped(slots: str, dtype: DType, shape: Shape) -> str:
    """Returns slots as a stack of matrices with more or fewer rows. A row must not be wider than a swizzle pattern."""
    return f"{slots}._reinterpret({type_name(dtype)}, {list(shape)}, {_matrix_layout(dtype, shape[-1])})"


def _matrix_layout(dtype: DType, columns: int) -> str:
    return f"gl.NVMMASharedLayout({min(columns * dtype.size, _WIDEST_SWIZZLE)}, {dtype.bits})"


def _ptx(instructions: str) -> str:
    """Returns the call that runs inline PTX, whose result is `$0`."""
    return f'gl.inline_asm_elementwise("{instructions}", "=r", [], gl.int32, False, 1)'


class Block:
    """Writes a kernel's entry point, which allocates its shared memory and gives each warp group its role."""

    def __init__(self, kernel: Kernel, maps: dict[str, TensorMap], teams: int) -> None:
        self._kernel, self._maps, self._teams = kernel, maps, teams
        self._allocations: dict[str, str] = {}
        self._initialisations: list[str] = []
        self._bytes = 0

    def slots(self, name: str, map_name: str, count: int) -> None:
        """Allocates this many boxes of the tensor map with this argument name."""
        tensor_map = self._maps[map_name]
        dtype = self._kernel.buffers[tensor_map.pointer].dtype
        self._allocate(name, dtype, (count, *tensor_map.box), f"{map_name}.layout")

    def barriers(self, name: str, count: int, arrivals: int = 1) -> None:
        """Allocates an array of barriers, each of which completes after this many arrivals."""
        self._allocate(name, DType.I64, (count, 1), "mbarrier.MBarrierLayout()")
        self._initialisations += [f"mbarrier.init({name}.index({number}), {arrivals})" for number in range(count)]

    def for_each_team(self, name: str, dtype: DType, shape: Shape) -> str:
        """Allocates a vector or a matrix for each consumer, and returns a consumer's own."""
        layout = _matrix_layout(dtype, shape[1]) if len(shape) == 2 else "gl.SwizzledSharedLayout(1, 1, 1, [0])"
        self._allocate(name, dtype, (self._teams, *shape), layout)
        return f"{name}.index(team)"

    def _allocate(self, name: str, dtype: DType, shape: Shape, layout: str) -> None:
        self._allocations[name] = f"gl.allocate_shared_memory({type_name(dtype)}, {list(shape)}, {layout})"
        self._bytes += ceil_div(math.prod(shape) * dtype.size, _ALIGNMENT) * _ALIGNMENT

    def source(self, producer: Sequence[str], consumer: Sequence[str], grid: int) -> Source:
        """Returns the kernel's source, given the bodies of its two roles."""
        kernel, groups = self._kernel, self._teams + 1
        arguments = {buffer.name: buffer.dtype for buffer in kernel.buffers}
        options = {}
        if self._teams > 1:  # one consumer has the most registers anyway
            consumer = [_ptx(f"setmaxnreg.inc.sync.aligned.u32 {_CONSUMER_REGISTERS};"), *consumer]
            producer = [_ptx(f"setmaxnreg.dec.sync.aligned.u32 {_PRODUCER_REGISTERS};"), *producer]
            options["maxnreg"] = _FIRST_REGISTERS
        shared = ", ".join([*arguments, *self._maps, *self._allocations])
        start = [
            *(f"{name} = {allocation}" for name, allocation in self._allocations.items()),
            f"team = {_ptx(GROUP_NUMBER)}",
            *_indented("if team == 0:", [*self._initialisations, "hopper.fence_async_shared()"]),
            _ptx(WHOLE_BLOCK_BARRIER),
            "gdc_wait()  # the kernel before this one may still be running",
            *_indented(f"if team == {self._teams}:", [f"produce({shared})"]),
            *_indented("else:", [f"consume(team, {shared})"]),
        ]
        # Triton would otherwise reuse a buffer after one group's last use of it.
        start += (f"{name}._keep_alive()" for name in self._allocations)
        functions = {
            f"produce({shared})": producer,
            f"consume(team, {shared})": consumer,
            f"{kernel.name}({', '.join([*arguments, *self._maps])})": start,
        }
        texts = ["\n".join(_indented(f"def {head}:", body)) for head, body in functions.items()]
        text = _IMPORTS + "".join(f"\n\n@gluon.jit\n{each}\n" for each in (*helper_functions("".join(texts)), *texts))
        return Source(
            kernel.name,
            text,
            arguments,
            grid,
            warps=GROUP_WARPS,
            maps=self._maps,
            is_gluon=True,
            warp_groups=groups,
            shared_bytes=self._bytes,
            options=options,
        )


def _indented(head: str, body: Sequence[str]) -> list[str]:
    return [head, *(INDENT + line for line in body)]
