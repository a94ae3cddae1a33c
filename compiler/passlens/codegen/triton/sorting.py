"""A merge sort and top-k in Triton. One kernel sorts short runs, and another merges them in several launches.

A run keeps only as many elements as are wanted. So the top k of n take n log k steps, and a whole sort n log n.
"""

from __future__ import annotations

import itertools

from msgspec import Struct
from msgspec.structs import replace

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Generated, Source, SourceStep
from passlens.codegen.triton.language import TritonEmitter, type_name
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Buffer, Kernel, Sorting
from passlens.kernels.spaces.gpu.sort import FIRST_RUN, SortConfig

_FIRST_BLOCK, _WARPS = 128, 4
_MERGE = """\
import triton
import triton.language as tl
{imports}

@triton.jit
def count_ahead(run, low, high, key, wins_ties, reach):
    # How many of a sorted run's keys come before this one. That is from low to high, which are within reach.
    while reach > 0:
        middle = (low + high) // 2
        searching = low < high
        probe = tl.load(run + middle, mask=searching, other=0)
        ahead = (probe < key) | ((probe == key) & wins_ties)
        low = tl.where(searching & ahead, middle + 1, low)
        high = tl.where(searching & ~ahead, middle, high)
        reach = reach // 2
    return low


@triton.jit
def run_length(number, span):
    return tl.maximum(tl.minimum(tl.minimum(span, {wanted}), {length} - number * span), 0)


@triton.jit
def merge_runs(keys, positions, merged_keys, merged_positions, span, width, runs, merged_width):
    # Each of a row's runs stands for `span` columns, and has `width` slots.
    span, width, runs = span.to({index}), width.to({index}), runs.to({index})
    first = tl.program_id(0).to({index}) * {block}
    slot = first + tl.arange(0, {block})
    row, number, rank = slot // width // runs, slot // width % runs, slot % width
    live = (row < {rows}) & (rank < run_length(number, span))
{wait}    key = tl.load(keys + slot, mask=live, other=0)
    for step in range(1, {ways}):
        low = width * 0
        high = width
        if width > {block}:
            # The block lies in one run, so its first and last keys bound the search of all the others.
            own = first // width % runs
            other = own ^ step
            least, most = tl.min(tl.where(live, key, {largest})), tl.max(tl.where(live, key, -{largest} - 1))
            ends = tl.where(tl.arange(0, 2) == 0, least, most)
            none = tl.zeros((2,), {index})
            other_keys = keys + (first // width - own + other) * width
            bounds = count_ahead(other_keys, none, none + run_length(other, span), ends, other < own, width)
            low = tl.min(bounds)
            high = tl.max(bounds)
        sibling = number ^ step
        size = tl.where(live, run_length(sibling, span), 0)
        run = keys + (row * runs + sibling) * width
        rank += count_ahead(run, tl.minimum(low, size), tl.minimum(high, size), key, sibling < number, high - low)
    kept = live & (rank < {wanted})
    merged = (row * ((runs + {ways} - 1) // {ways}) + number // {ways}) * merged_width.to({index}) + rank
    tl.store(merged_keys + merged, key, mask=kept)
    tl.store(merged_positions + merged, tl.load(positions + slot, mask=kept), mask=kept)
"""


class _Runs(Struct, frozen=True):
    """The layout of a row's sorted runs in memory between two launches."""

    span: int  # the columns that a run stands for
    count: int
    width: int  # the slots of a run


def generate(kernel: Kernel, core: Sorting, config: SortConfig, arch: Architecture) -> Generated:
    """Generates all launches of a sort, and the sizes of the workspaces between them."""
    rounds, key_type = _rounds(core, config), DType.I64 if kernel.values[core.key].dtype.size == 8 else DType.I32
    slots = [core.row.extent * runs.count * runs.width for runs in rounds]
    result = len(kernel.buffers) - 1

    def written_by(launch: int) -> tuple[int, int]:
        """Returns the buffers to which a launch writes keys and positions. Two pairs of workspaces alternate."""
        keys = result + 1 + 2 * (launch % 2)
        return keys, result if launch == len(rounds) - 1 else keys + 1

    needs_int64 = 2 * config.ways * core.row.extent * power_of_two(core.column.extent) >= 2**31
    first = _rank_runs(kernel, core, rounds[0], key_type, needs_int64, arch)
    steps = [SourceStep(first, (*range(result), *written_by(0)))]
    merge = _merge_runs(core, config, key_type, needs_int64, arch)
    for launch, (runs, merged) in enumerate(itertools.pairwise(rounds)):
        source = replace(merge, grid=ceil_div(slots[launch], config.block))
        scalars = runs.span, runs.width, runs.count, merged.width
        steps.append(SourceStep(source, (*written_by(launch), *written_by(launch + 1)), scalars))
    workspaces = (max(slots[turn::2], default=1) * dtype.size for turn in (0, 1) for dtype in (key_type, DType.I64))
    return Generated(tuple(steps), tuple(workspaces), main=0)


def _rounds(core: Sorting, config: SortConfig) -> list[_Runs]:
    """Returns the layout after each launch. The last has one run for each row."""
    length, wanted = core.column.extent, core.rank.extent
    rounds, span = [], min(FIRST_RUN, power_of_two(length))
    while span < length:
        rounds.append(_Runs(span, ceil_div(length, span), min(span, power_of_two(wanted))))
        span *= config.ways
    return [*rounds, _Runs(span, 1, wanted)]


def _rank_runs(
    kernel: Kernel, core: Sorting, runs: _Runs, key_type: DType, needs_int64: bool, arch: Architecture
) -> Source:
    """Generates the first kernel, which makes ordered integer keys and sorts short runs by comparing all pairs."""
    written = Buffer("keys", key_type, 0), Buffer("positions", DType.I64, 0)
    out = TritonEmitter(replace(kernel, buffers=(*kernel.buffers[:-1], *written)), arch)
    out.int64_indices |= needs_int64
    rows, length, span, groups = core.row.extent, core.column.extent, runs.span, _FIRST_BLOCK // runs.span
    out.line(f"block = {out.program_id()}")
    if arch.has_dependent_launch:
        out.line("gdc_wait()  # the kernel before this one may still be running")
    out.lanes("slot", _FIRST_BLOCK, None, f"block * {_FIRST_BLOCK} + ")
    out.line(f"run = slot // {span}", f"position = run % {runs.count} * {span} + slot % {span}")
    out.line(f"live = (run < {rows * runs.count}) & (position < {length})")
    out.bind(core.row, out.derive("row", rows, f"tl.minimum(run // {runs.count}, {rows - 1})"))
    out.bind(core.column, out.derive("column", length, f"tl.minimum(position, {length - 1})"))
    x, largest = out.value(core.key), int(key_type.limits[1])
    if kernel.values[core.key].dtype.is_float:
        out.line(
            f"number = {out.tensor(x)}",
            "# Integers in the floats' order. NaN is the largest number, and -0 is 0.",
            f"bits = tl.where(number == 0.0, 0, number.to({type_name(key_type)}, bitcast=True))",
            f"key = tl.where(number != number, {largest}, tl.where(bits < 0, bits ^ {largest}, bits))",
        )
    else:
        out.line(f"key = {x}")
    out.line(
        f"key = tl.where(live, {'~key' if core.descending else 'key'}, {largest})",
        f"own, other = tl.reshape(key, ({groups}, {span}, 1)), tl.reshape(key, ({groups}, 1, {span}))",
        f"earlier = tl.arange(0, {span})[None, None, :] < tl.arange(0, {span})[None, :, None]",
        "ahead = (other < own) | ((other == own) & earlier)",
        f"rank = tl.reshape(tl.sum(ahead.to(tl.int32), 2), ({_FIRST_BLOCK},))",
        f"kept = live & (rank < {core.rank.extent})",
        f"tl.store(keys + run * {runs.width} + rank, key, mask=kept)",
        f"tl.store(positions + run * {runs.width} + rank, position, mask=kept)",
    )
    arguments = {buffer.name: buffer.dtype for buffer in out.kernel.buffers}
    return Source(kernel.name, out.source(), arguments, ceil_div(rows * runs.count, groups), _WARPS)


def _merge_runs(core: Sorting, config: SortConfig, key_type: DType, needs_int64: bool, arch: Architecture) -> Source:
    text = _MERGE.format(
        imports="from triton.language.extra.cuda import gdc_wait\n" if arch.has_dependent_launch else "",
        wait="    gdc_wait()\n" if arch.has_dependent_launch else "",
        index="tl.int64" if needs_int64 else "tl.int32",
        rows=core.row.extent,
        length=core.column.extent,
        wanted=core.rank.extent,
        largest=int(key_type.limits[1]),
        block=config.block,
        ways=config.ways,
    )
    arguments = {"keys": key_type, "positions": DType.I64, "merged_keys": key_type, "merged_positions": DType.I64}
    return Source("merge_runs", text, arguments, 0, _WARPS, scalars=("span", "width", "runs", "merged_width"))
