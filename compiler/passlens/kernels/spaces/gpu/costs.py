"""The constants by which the GPU spaces rank configs. They decide a pick, and are never shown as times."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from passlens.architecture import GPUS
from passlens.ir.ops import Operands


class MatmulCosts(Struct, frozen=True):
    """Times are nanoseconds, and rates are for each nanosecond on one multiprocessor. A penalty is a factor."""

    # A step through k: its loads overlap its arithmetic.
    tma_byte_rate: float  # where the copy engine loads both factors
    pointer_byte_rate: float
    tall_tile: int  # the least rows for which the large matrix instructions are used
    tall_flop_rate: float
    short_flop_rate: float
    operand_penalties: Mapping[Operands, float]  # against half types
    crowded_area: int  # up to this area, a tile has too little for each of more than four warps
    crowded_penalty: float
    two_dots_penalty: float  # for a width that is no power of two
    small_box_area: int  # the copy engine is slow at many boxes of up to this area at once
    small_box_penalty: float

    # What a step waits for.
    tma_stall: float
    pointer_stall: float
    load_latency: float  # falls with the square of the steps that loads are issued ahead
    mask_time: float  # for each element of a masked first factor that a warp has

    # The epilogue, counted in plain elements.
    operand_weight: float  # of each load as large as the tile
    operation_weight: float
    tma_element_rate: float
    pointer_element_rate: float
    warp_element_rate: float

    # Starting a block, and further launches.
    block_start: float
    first_loads: float  # steps' worth of loading before the first product
    tensor_map_start: float  # for the factors' maps, and again for the results'
    stage_start: float
    next_tile: float  # of a persistent block
    split_launches: float  # a prefill, and atomics
    peeled_launch: float
    peeled_penalty: float  # of small tiles against large ones
    full_wave: float  # a last wave with more than this share of its blocks is not worth peeling

    # Eager mode waits for the build, whose time goes with the instructions that a thread has in its epilogue.
    free_instructions: float
    doubling_instructions: float  # so many more count as much as the kernel's own time
    slow_build_area: int
    slow_build_penalty: float
    warp_specialisation_penalty: float  # they take three times as long to build, for a few percent


class SlicedKCosts(Struct, frozen=True):
    """In elements of the first factor that one multiprocessor loads."""

    late_weight: float  # a weight that is not loaded ahead
    wave: float  # of blocks
    round_of_loads: float  # that a block waits for
    term_of_a_warp: float  # whose products wait for each other
    # A model's width is the lesser side of its weights. Slices beat a pipeline up to this many rows times that width,
    row_elements: int
    one_row_width: int  # and the schedule without matrix cores up to this many terms, or this width if it accumulates


class AttentionCosts(Struct, frozen=True):
    """In units of their own, for one step through the keys unless it says otherwise."""

    step_latency: float
    hiding_blocks: int  # up to this many blocks on a multiprocessor hide each other's latency
    tall_tile: int  # the least queries for which the large matrix instructions are used
    tall_score: float  # for each score that a warp computes
    short_score: float
    doubling_scores: float  # a warp with so many takes twice as long for each, for want of registers
    shared_tile: tuple[int, int]  # the queries and keys of which several blocks share a multiprocessor best
    sharing_penalty: float  # of any other tile
    block_start: float
    tail_launch: float  # that joins the parts of split keys
    tail_part: float
    copying_step: float  # a step that stores its keys and values does not overlap the next


class Multiprocessor(Struct, frozen=True):
    """What limits the blocks that are resident at once, besides shared memory."""

    threads: int
    blocks: int
    registers: int
    reserved_shared_bytes: int  # what the driver takes beside each block's own


class GpuCosts(Struct, frozen=True):
    matmul: MatmulCosts
    sliced: SlicedKCosts
    attention: AttentionCosts
    multiprocessor: Multiprocessor


# Fitted to max profiles of ResNet-50 and BERT at several batch sizes.
H100 = GpuCosts(
    MatmulCosts(
        tma_byte_rate=260,
        pointer_byte_rate=146,
        tall_tile=64,
        tall_flop_rate=13100,
        short_flop_rate=1490,
        operand_penalties={Operands.F32: 6, Operands.TF32: 2} | {each: 0.5 for each in Operands if each.are_8_bit},
        crowded_area=8192,
        crowded_penalty=1.23,
        two_dots_penalty=1.37,
        small_box_area=2048,
        small_box_penalty=1.3,
        tma_stall=38,
        pointer_stall=82,
        load_latency=423,
        mask_time=0.028,
        operand_weight=1.2,
        operation_weight=0.56,
        tma_element_rate=66,
        pointer_element_rate=44,
        warp_element_rate=16.8,
        block_start=676,
        first_loads=1.5,
        tensor_map_start=280,
        stage_start=44,
        next_tile=560,
        split_launches=1540,
        peeled_launch=3000,
        peeled_penalty=2.8,
        full_wave=0.6,
        free_instructions=600,
        doubling_instructions=6700,
        slow_build_area=128 * 192,
        slow_build_penalty=1.1,
        warp_specialisation_penalty=2,
    ),
    # Fitted to trials inside decoders, an LSTM and ResNet-50 on an H200, which has the same multiprocessors.
    SlicedKCosts(
        late_weight=0.25,
        wave=20_000,
        round_of_loads=10_000,
        term_of_a_warp=64,
        row_elements=16 * 4096,
        one_row_width=1024,
    ),
    AttentionCosts(
        step_latency=400,
        hiding_blocks=3,
        tall_tile=64,
        tall_score=0.25,
        short_score=0.6,
        doubling_scores=8192,
        shared_tile=(64, 64),
        sharing_penalty=1.5,
        block_start=300,
        tail_launch=1000,
        tail_part=5,
        copying_step=600,
    ),
    Multiprocessor(threads=2048, blocks=32, registers=65536, reserved_shared_bytes=1024),
)

# By architecture. Only sm_90 has been measured; the others borrow its costs until they have a fit of their own.
COSTS: dict[str, GpuCosts] = dict.fromkeys(GPUS, H100)
