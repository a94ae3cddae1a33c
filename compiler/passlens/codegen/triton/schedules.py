"""Picks the Triton schedule of a kernel, and holds the pointwise and reduce schedules."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from msgspec.structs import replace

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Source
from passlens.codegen.emitter import Code
from passlens.codegen.reduce_common import reduced_values, split_stores
from passlens.codegen.triton import matmul, specialised_attention, warp_specialised
from passlens.codegen.triton.attention import attention
from passlens.codegen.triton.dies import group_blocks_by_die
from passlens.codegen.triton.epilogue import load_early, load_starts, store_results
from passlens.codegen.triton.gather_hints import hint_shared_indices
from passlens.codegen.triton.gemv import gemv
from passlens.codegen.triton.language import TritonEmitter
from passlens.codegen.triton.padding import load_lengths, return_if_empty, return_if_unneeded, skipping_pays
from passlens.codegen.triton.prefetch import prefetch_weights
from passlens.codegen.triton.reduce_tile import reduce_tile
from passlens.codegen.triton.scan import scan
from passlens.codegen.triton.sliced_k import sliced_k_matmul
from passlens.codegen.triton.strips import reduce_in_strips
from passlens.ir.index import ZERO, Index, Var, flatten, unflatten
from passlens.ir.ops import SKINNY_GEMM_ROWS
from passlens.kernels.config import PerfConfig, ceil_div
from passlens.kernels.dataflow import largest_constant, weights_of
from passlens.kernels.description import Attention, Elements, Kernel, Matmul, Reduction, Scan
from passlens.kernels.read_once import read_once
from passlens.kernels.spaces.gpu import AttentionConfig, MatmulConfig, PointwiseConfig, ReduceConfig
from passlens.kernels.spaces.gpu.attention_registers import register_limit
from passlens.kernels.spaces.gpu.dependent_launch import GpuConfig, Release
from passlens.kernels.spaces.gpu.matrix_config import MatrixConfig
from passlens.kernels.transposes import transposed_sides

_EARLY_LOADS_PER_WARP = 1024  # the elements of each operand that a warp's registers can hold until they are used
_WAITING_LAUNCHES = 8
_SMALL_WORK = 512  # elements for each multiprocessor


def generate(kernel: Kernel, config: PerfConfig, arch: Architecture) -> Source:
    """Generates the Triton source of a kernel with this config."""
    if isinstance(kernel.core, Matmul) and isinstance(config, MatmulConfig) and config.teams:
        return warp_specialised.generate(kernel, kernel.core, config, arch)
    if isinstance(kernel.core, Attention) and isinstance(config, AttentionConfig) and config.teams:
        return specialised_attention.generate(kernel, kernel.core, config, arch)
    out = TritonEmitter(kernel, arch)
    out.line(f"block = {out.program_id()}")
    out.declare("block")
    load_lengths(out)
    if isinstance(kernel.core, Matmul):
        return_if_empty(out)
    is_loop_step = load_starts(out)
    if isinstance(kernel.core, Matmul) and isinstance(config, MatmulConfig) and config.is_gemv:
        grid = gemv(out, kernel.core, config)
        return _source(out, grid, config.warps)
    if isinstance(kernel.core, Matmul) and isinstance(config, MatmulConfig) and config.sliced:
        grid = sliced_k_matmul(out, kernel.core, config)
        return replace(_source(out, grid, config.warps), loads_half_lines=True)
    if isinstance(kernel.core, Matmul) and isinstance(config, MatmulConfig) and config.prefetch:
        prefetch_weights(out, weights_of(kernel, kernel.core), matmul.block_count(kernel.core, config, arch))
    if isinstance(config, ReduceConfig) and config.windows(kernel) and not config.takes_whole_windows(kernel):
        # Each step of the loop would otherwise wait for its own line of the filter to come from memory.
        prefetch_weights(out, largest_constant(kernel, reduced_values(kernel)), config.blocks(kernel))
    out.await_inputs(release_next=_releases_at_once(kernel, config) or (is_loop_step and _is_small(out, config)))
    match kernel.core, config:
        case Scan() as core, PointwiseConfig(warps=warps):
            grid, stages = scan(out, core, config), 1
        case Elements() as core, PointwiseConfig(warps=warps):
            grid, stages = _pointwise(out, core, config), 1
        case Reduction() as core, ReduceConfig(warps=warps):
            grid, stages = (reduce_in_strips if config.windows(kernel) else _reduce)(out, core, config), 1
        case Matmul() as core, MatmulConfig(warps=warps, stages=stages):
            grid = matmul.matmul(out, core, config)
        case Attention() as core, AttentionConfig(warps=warps, stages=stages):
            grid = attention(out, core, config)
        case _:
            raise TypeError(f"{config} does not schedule a {kernel.family} kernel")
    cluster = config.cluster if isinstance(config, MatmulConfig) else 1
    if not isinstance(config, MatrixConfig):
        return _source(out, grid, warps)
    group_blocks_by_die(out, grid, config.dies)
    options = config.triton_options
    if isinstance(config, AttentionConfig) and (limit := register_limit(kernel, config, arch)):
        options["maxnreg"] = limit
    return replace(_source(out, grid, warps, stages, cluster), options=options)


def _source(out: TritonEmitter, grid: int, warps: int, stages: int = 1, cluster: int = 1) -> Source:
    kernel = out.kernel
    arguments = {buffer.name: buffer.dtype for buffer in kernel.buffers}
    hinted = read_once(kernel) if out.arch.is_nvidia else ()
    return Source(kernel.name, out.source(), arguments, grid, warps, stages, cluster, maps=out.maps, read_once=hinted)


def _releases_at_once(kernel: Kernel, config: PerfConfig) -> bool:
    """Returns whether the kernel lets the next one start as soon as it starts itself (PDL).

    A decode step's normalisations and split-KV attention always do, whatever the config says: the matmul that follows
    can load its weights meanwhile.
    """
    release = config.release if isinstance(config, GpuConfig) else Release.AT_THE_END
    match kernel.core:
        case Reduction(row=row) if row.extent <= SKINNY_GEMM_ROWS:
            return True
        case Attention(split_kv=split_kv) if split_kv:
            return True
        case Matmul() | Attention():
            return release == Release.AT_THE_START
    return release != Release.AT_THE_END


def _is_small(out: TritonEmitter, config: PerfConfig) -> bool:
    """Returns whether the kernel leaves room for several more launches, whose blocks would wait beside it (PDL).

    The steps of a loop that share such a kernel release the next at once. That one then has its starts loaded in time.
    """
    core = out.kernel.core
    if isinstance(core, Matmul) and isinstance(config, MatmulConfig):
        return matmul.block_count(core, config, out.arch) * _WAITING_LAUNCHES <= out.arch.units
    return not isinstance(core, Attention) and out.kernel.work <= _SMALL_WORK * out.arch.units


def _pointwise(out: TritonEmitter, core: Elements, config: PointwiseConfig) -> int:
    if config.rows > 1 and (sides := transposed_sides(out.kernel, core)):
        return _transpose(out, core, config, *sides)
    grid = ceil_div(core.element.extent, config.block)
    if skipping_pays(out, grid * config.warps):
        return_if_unneeded(out, core.element, Index.of(Var("block", grid)) * config.block, config.block)
    out.tile(core.element, config.block, None, Index.of(Var("block", grid)))
    hint_shared_indices(out, (store.value for store in out.kernel.stores), core.element, rank=1)
    if not out.kernel.accumulates:
        store_results(out, out.kernel.stores)
        return grid
    for store in out.kernel.stores:  # each element adds its own term, even if all have the same value and address
        term = Code(out.value(store.value).text, frozenset([core.element.name]))
        out.store(store, out.index(out.bound(store.index)), term)
    return grid


def _transpose(out: TritonEmitter, core: Elements, config: PointwiseConfig, line: Var, column: Var) -> int:
    """Writes a pointwise kernel in 2D tiles, which Triton transposes through shared memory."""
    shape = core.element.extent // (line.extent * column.extent), line.extent, column.extent
    width = config.block // config.rows
    tiles = shape[0], ceil_div(line.extent, config.rows), ceil_div(column.extent, width)
    matrix, down, across = unflatten(Index.of(Var("block", math.prod(tiles))), tiles)
    out.tile(line, config.rows, 0, down)
    out.tile(column, width, 1, across)
    out.bind(core.element, flatten((matrix, Index.of(line), Index.of(column)), shape))
    store_results(out, out.kernel.stores)
    return math.prod(tiles)


def _reduce(out: TritonEmitter, core: Reduction, config: ReduceConfig) -> int:
    grid, width = ceil_div(core.row.extent, config.rows), config.width(core.column.extent)
    steps = ceil_div(core.column.extent, width)
    if skipping_pays(out, grid * config.warps * steps):
        return_if_unneeded(out, core.row, Index.of(Var("block", grid)) * config.rows, config.rows)
    out.tile(core.row, config.rows, 0, Index.of(Var("block", grid)))
    if steps == 1:
        out.tile(core.column, width, 1, ZERO)
        if config.rows * width <= _EARLY_LOADS_PER_WARP * config.warps:
            load_early(out, (store.value for store in out.kernel.stores))

    @contextlib.contextmanager
    def each_column(stores: bool = False) -> Iterator[None]:
        if steps == 1:
            yield
        elif width == 1:
            unrolled = config.unrolled_steps(steps, stores)
            counter = (
                f"tl.static_range({steps})"
                if unrolled == steps
                else f"tl.range({steps}, loop_unroll_factor={unrolled})"
            )
            with out.block([f"for column in {counter}:"], "column"):
                yield
        else:
            with out.block([f"for step in range({steps}):"], "step"):
                out.tile(core.column, width, 1, Index.of(Var("step", steps)))
                yield

    for number, reduced in reduced_values(out.kernel).items():
        name, shape = out.fresh(reduced.reduce_op.value), (config.rows, width)
        identity = out.literal(reduced.reduce_op.identity(reduced.dtype), reduced.dtype)
        if steps > 1:
            out.line(f"{name} = tl.broadcast_to({out.tensor(Code(identity))}, {shape})")
        with each_column():
            hint_shared_indices(out, [reduced.argument], core.row, rank=2)
            term = out.spread(out.value(reduced.argument), shape)
            if inside := out.limit("column"):
                term = f"tl.where({inside}, {term}, {identity})"
            if steps > 1:
                term = out.apply(reduced.reduce_op.fn, reduced.dtype, [Code(name), Code(term)])
            out.line(f"{name} = {term}")
        if width > 1:
            out.line(f"{name} = {reduce_tile(reduced, name, 1)}")
        out.give(number, name, "row")

    per_row, per_element = split_stores(out.kernel, core)
    store_results(out, per_row)
    if per_element:
        with each_column(stores=True):
            store_results(out, per_element)
    return grid
