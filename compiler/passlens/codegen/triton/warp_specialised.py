"""The warp-specialised GEMM schedule for Hopper, written in Gluon, Triton's lower-level language.

A producer warp group has TMA fill a ring of shared-memory slots. Consumer groups multiply and run the epilogue. The
config field `teams` counts the consumers, and the generated source calls a consumer `team`.

Two consumers take turns on the tensor cores (ping-pong), so that one's epilogue runs while the other multiplies. A tile
that is too large for one consumer's registers is divided between both by rows (cooperative).
"""

from __future__ import annotations

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Source
from passlens.codegen.triton import gluon, im2col, tma
from passlens.codegen.triton.deinterleave import give_accumulators, go_to_results
from passlens.codegen.triton.epilogue import load_early, load_scalars, shorten_gelu
from passlens.codegen.triton.language import TritonEmitter, type_name
from passlens.codegen.triton.matmul import Part, column_slices, tile_count, tile_position
from passlens.ir.index import Index, Var
from passlens.ir.ops import Operands
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Kernel, Matmul
from passlens.kernels.im2col import im2col_operands
from passlens.kernels.spaces.gpu import MatmulConfig
from passlens.kernels.tma_views import result_slices, warp_specialised_operands, warp_specialised_result
from passlens.runtime.binary import TensorMap

_INSTRUCTION_BYTES = 32  # the bytes along K that one wgmma instruction takes
_WIDEST_INTEGER_INSTRUCTION = 128  # Triton has none for 256 columns


class _WarpSpecialisedMatmul:
    """Writes the two roles of the kernel: the producer and the consumer."""

    def __init__(self, kernel: Kernel, core: Matmul, config: MatmulConfig, arch: Architecture) -> None:
        self.kernel, self.core, self.config, self.arch = kernel, core, config, arch
        self.convolution = im2col_operands(kernel, core) if config.im2col else None
        self.tiles = tile_count(core, config)
        self.steps = self.convolution.steps(config.k) if self.convolution else ceil_div(core.k.extent, config.k)
        self.grid = min(self.tiles, arch.units)
        self.sharing = config.teams if config.is_cooperative else 1  # the consumers that work on one tile
        self.rows = config.m // self.sharing  # of a consumer
        self.slice_width, self.result_slots = result_slices(kernel, core, config.n)
        self.maps: dict[str, TensorMap] = {}
        result = warp_specialised_result(kernel, core)
        assert result
        self.result = result

    def _start(self) -> gluon.GluonEmitter:
        out = gluon.GluonEmitter(self.kernel, self.arch)
        out.maps = self.maps
        out.swaps_in_registers = False  # Triton crashes on that for a tile whose layout it has yet to infer
        out.declare("team")
        return out

    def _go_to_tile(self, out: TritonEmitter, sharing: int) -> None:
        """Enters the current tile. If several consumers are `sharing` it, it enters this one's rows."""
        batch, row, column = tile_position(self.core, self.config, Index.of(Var("tile", self.tiles)))
        out.bind(self.core.batch, batch)
        out.tile(self.core.m, self.config.m // sharing, 0, row * sharing + Index.of(Var("team", sharing)))
        out.tile(self.core.n, self.config.n, 1, column)

    def producer(self) -> list[str]:
        """Returns the producer's body, which waits for an empty slot and starts the TMA loads that fill it."""
        out, config = self._start(), self.config
        out.line("count = 0")
        with out.block([f"for tile in range(gl.program_id(0), {self.tiles}, {self.grid}):"], "tile"):
            self._go_to_tile(out, 1)
            with out.block([f"for step in range({self.steps}):"], "step"):
                copies = self._copies(out, Var("step", self.steps))
                out.line(
                    f"slot = count % {config.stages}",
                    f"mbarrier.wait(emptied.index(slot), (count // {config.stages} + 1) % 2)",
                    "mbarrier.expect(filled.index(slot), a_tiles.block_type.nbytes + b_tiles.block_type.nbytes)",
                )
                for name, (tiles, position) in zip("ab", copies, strict=True):
                    slot = f"{name}_slots.index(slot)"
                    out.line(f"tma.async_copy_global_to_shared({tiles}, {position}, filled.index(slot), {slot})")
                out.line("count += 1")
        return out.body()

    def _copies(self, out: TritonEmitter, step: Var) -> list[im2col.Copy]:
        """Describes the copies of both operands for one step."""
        core, depth = self.core, self.config.k
        if operands := self.convolution:
            image = im2col.image_copy(out, core, operands, step, depth)
            return [image, im2col.filters_copy(out, "b", core, operands, step, depth)]
        views = warp_specialised_operands(self.kernel, core)
        assert views
        out.tile(core.k, depth, 1, Index.of(step))
        sides = zip("ab", views, (core.m, core.n), strict=True)
        return [tma.describe(out, name, view, (side, core.k))[:2] for name, view, side in sides]

    def consumer(self) -> list[str]:
        """Returns a consumer's body, which multiplies each of its tiles and then runs the tile's epilogue."""
        out, config = self._start(), self.config
        operands = self.core.operands
        depth = _INSTRUCTION_BYTES // operands.dtype.size
        width = min(config.n, _WIDEST_INTEGER_INSTRUCTION) if operands is Operands.I8 else config.n
        layout = f"gl.NVMMADistributedLayout([3, 0], [{config.warps}, 1], [16, {width}, {depth}])"
        tiles = f"range(gl.program_id(0), {self.tiles}, {self.grid})"
        if config.takes_turns:
            tiles = f"range(gl.program_id(0) + team * {self.grid}, {self.tiles}, {2 * self.grid})"
        with out.block([f"for tile in {tiles}:"], "tile", footer=["tma.store_wait(0)"]):
            self._go_to_tile(out, self.sharing)
            load_scalars(out)
            out.line(f"product = gl.zeros(({self.rows}, {config.n}), {type_name(operands.accumulator)}, {layout})")
            out.line(f"count = tile // {self.grid} * {self.steps}")
            self._multiply(out)
            self._finish(out)
        return out.body()

    def _own_rows(self) -> str:
        """Returns a consumer's rows of the first operand in the current slot."""
        if not self.config.is_cooperative:
            return gluon.as_matrix("a_slots.index(slot)", self.maps["a_tiles"])
        shape = self.config.stages * self.sharing, self.rows, self.config.k
        return f"{gluon.regrouped('a_slots', self.core.operands.dtype, shape)}.index(slot * {self.sharing} + team)"

    def _multiply(self, out: TritonEmitter) -> None:
        config, stages = self.config, self.config.stages
        if config.takes_turns:
            out.line(f"mbarrier.wait(turns.index(team), (tile // {2 * self.grid} + 1 - team) % 2)")
        with out.block([f"for step in range({self.steps}):"], "step"):
            out.line(
                f"slot = count % {stages}",
                f"mbarrier.wait(filled.index(slot), count // {stages} % 2)",
                f"a = {self._own_rows()}",
                f"b = {gluon.as_matrix('b_slots.index(slot)', self.maps['b_tiles'])}.permute((1, 0))",
                "running = hopper.warpgroup_mma(a, b, product, is_async=True)",
                "product = hopper.warpgroup_mma_wait(1, [running])  # for the step before this one",
                "gl.thread_barrier()",
                f"mbarrier.arrive(emptied.index((count + {stages - 1}) % {stages}), pred=step > 0)",
                "count += 1",
            )
        if config.takes_turns:
            out.line("mbarrier.arrive(turns.index(1 - team))")
        out.line(
            "product = hopper.warpgroup_mma_wait(0, [product])",
            "gl.thread_barrier()",
            f"mbarrier.arrive(emptied.index((count - 1) % {stages}))",
        )

    def _finish(self, out: TritonEmitter) -> None:
        """Writes the epilogue. Results leave through shared memory, in slices of columns."""
        core, (store,), count = self.core, self.kernel.stores, self.result_slots
        whole = Part("product", out.tile_ranges[core.n])
        for number, part in enumerate(column_slices(out, core, whole, self.slice_width)):
            go_to_results(out, core, part.columns, 1)
            give_accumulators(out, core, part.accumulator)
            load_early(out, [store.value])
            shorten_gelu(out)
            tiles, position, _ = tma.describe(out, "result", self.result, (core.m, core.column))
            slot, result = f"result_slots.index(team * {count} + {number % count})", out.fresh("result")
            out.line(
                f"{result} = {out.value(store.value)}.to({type_name(self.kernel.buffers[store.buffer].dtype)})",
                f"tma.store_wait({count - 1})  # the slot's earlier results have left",
                "gl.thread_barrier()",
                f"{gluon.as_matrix(slot, self.maps[tiles])}.store({result})",
                "hopper.fence_async_shared()",
                "gl.thread_barrier()",
                f"tma.async_copy_shared_to_global({tiles}, {position}, {slot})",
            )


def generate(kernel: Kernel, core: Matmul, config: MatmulConfig, arch: Architecture) -> Source:
    schedule = _WarpSpecialisedMatmul(kernel, core, config, arch)
    producer, consumer = schedule.producer(), schedule.consumer()
    block = gluon.Block(kernel, schedule.maps, config.teams)
    block.slots("a_slots", "a_tiles", config.stages)
    block.slots("b_slots", "b_tiles", config.stages)
    block.slots("result_slots", "result_tiles", config.teams * schedule.result_slots)
    block.barriers("filled", config.stages)
    block.barriers("emptied", config.stages, schedule.sharing)
    block.barriers("turns", 2)
    return block.source(producer, consumer, schedule.grid)
