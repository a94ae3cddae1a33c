"""What the warp-specialised schedules share. They are written in Gluon, Triton's lower-level language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from passlens.codegen.artifacts import Source
from passlens.codegen.emitter import INDENT, Code
from passlens.codegen.triton.language import TritonEmitter, helper_functions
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
_PRODUCER_REGISTERS = 24


class GluonEmitter(TritonEmitter):
    tensors = "gl"  # Gluon then infers their layouts from the accumulator's

    def swap_pairs(self, tile: Code) -> str:
        swapped = self.define("joined", None, Code(super().swap_pairs(tile), tile.variables))
        return f"gl.convert_layout({swapped}, {tile}.type.layout)"


def slots(name: str, tensor_map: TensorMap, count: int) -> str:
    """Returns the allocation of shared memory for this many boxes of the tensor map with this argument name."""
    return f"gl.allocate_shared_memory({name}.dtype, {[count, *tensor_map.box]}, {name}.layout)"


def as_matrix(slot: str, tensor_map: TensorMap) -> str:
    """Returns a slot as a matrix. In a batch, a TMA box has further axes of size 1."""
    return slot if len(tensor_map.box) == 2 else f"{slot}.reshape({list(tensor_map.box[-2:])})"


def barriers(name: str, count: int, arrivals: int = 1) -> list[str]:
    """Returns the lines that set up an array of barriers, each of which completes after this many arrivals."""
    return [
        f"{name} = gl.allocate_shared_memory(gl.int64, [{count}, 1], mbarrier.MBarrierLayout())",
        f"for number in gl.static_range({count}):",
        f"{INDENT}mbarrier.init({name}.index(number), {arrivals})",
    ]


def assign_roles(consumers: Sequence[str], producer: str, warps: int, registers: int) -> list[str]:
    """Returns the lines that start the consumers, each with these warps and registers, and the producer warp."""
    # The first consumer uses the warps that the kernel is launched with, and the registers that are left.
    others = len(consumers) - 1
    return [
        "hopper.fence_async_shared()",
        "gdc_wait()  # the kernel before this one may still be running",
        "gl.warp_specialize([",
        *(f"{INDENT}{each}," for each in (*consumers, producer)),
        f"], {[*[warps] * others, 1]}, {[*[registers] * others, _PRODUCER_REGISTERS]})",
    ]


def source(
    kernel: Kernel, functions: Mapping[str, Sequence[str]], grid: int, warps: int, maps: dict[str, TensorMap]
) -> Source:
    """Returns the source of these functions, which are given as their bodies by their signatures."""
    texts = [f"def {head}:\n" + "\n".join(INDENT + line for line in body) for head, body in functions.items()]
    text = _IMPORTS + "".join(f"\n\n@gluon.jit\n{each}\n" for each in (*helper_functions("".join(texts)), *texts))
    arguments = {buffer.name: buffer.dtype for buffer in kernel.buffers}
    return Source(kernel.name, text, arguments, grid, warps, maps=maps, is_gluon=True)
