"""The constants by which the GPU spaces rank configs. They decide a pick, and are never shown as times."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from passlens.architecture import GPUS
from passlens.ir.ops import Operands


class MatmulCosts(Struct, frozen=True):
    """The costs of a pipelined GEMM.

    Times are in nanoseconds, and rates are per nanosecond on one multiprocessor. A penalty multiplies a time.
    """

    # One step along K, whose loads overlap its arithmetic.
    tma_byte_rate: float  # where TMA loads both operands
    pointer_byte_rate: float
    tall_tile: int  # the fewest rows for which the large tensor-core instructions are used
    tall_flop_rate: float
    short_flop_rate: float
    operand_penalties: Mapping[Operands, float]  # relative to half-precision operands
    crowded_area: int  # up to this area, a tile has too little work for more than four warps
    crowded_penalty: float
    two_dots_penalty: float  # for a width that is no power of two, and so takes two `tl.dot` calls
    small_box_area: int  # TMA is slow when it copies many tiles of up to this area at once
    small_box_penalty: float
    prologue_columns: int  # computing a convolution's first operand takes as long as multiplying this many columns
    prologue_groups_penalty: float  # for two warp groups with such an operand

    # The stalls of one step.
    tma_stall: float
    pointer_stall: float
    load_latency: float  # falls with the square of the steps that loads are issued ahead
    mask_time: float  # for each element of a masked first operand that a warp holds

    # The epilogue, counted in plain elements.
    operand_weight: float  # for each load that is as large as the tile
    operation_weight: float
    tma_element_rate: float
    pointer_element_rate: float
    warp_element_rate: float

    # Starting a block, and further launches.
    block_start: float
    first_loads: float  # steps' worth of loading before the first multiplication
    tensor_map_start: float  # paid for the operands' tensor maps, and again for the results'
    stage_start: float
    next_tile: float  # for a persistent block to move to its next tile
    split_launches: float  # split-K's zero-fill and atomics
    peeled_launch: float
    peeled_penalty: float  # how much slower the peeled rows' small tiles are than large ones
    full_wave: float  # a last wave with more than this share of its blocks is not worth peeling

    # Eager mode waits for the build, whose time grows with the instructions in a thread's epilogue.
    free_instructions: float
    doubling_instructions: float  # this many further instructions double the estimate
    slow_build_area: int
    slow_build_penalty: float

    # Warp specialisation, against persistent blocks with the same tile.
    ping_pong_factor: float
    ping_pong_terms: int  # up to this K, even the shortest epilogue is worth hiding
    cooperative_factor: float
    warp_specialisation_penalty: float  # for consumers that take turns, where that hides little


class SlicedKCosts(Struct, frozen=True):
    """The costs of a sliced-K GEMM. The unit is one element of the first operand that a multiprocessor loads."""

    late_weight: float  # for each weight that is not loaded ahead
    wave: float  # for each wave of blocks
    round_of_loads: float  # for each round of loads that a block waits for
    term_of_a_warp: float  # for each element of a warp's slice of K, since its multiply-adds depend on each other
    # The width is the smaller of N and K. Sliced-K beats a pipelined GEMM while rows times width is at most this.
    row_elements: int
    # With one row, sliced-K beats the GEMV schedule up to this K, or up to this width if the epilogue sums atomically.
    one_row_width: int


class Im2colCosts(Struct, frozen=True):
    """The costs of a convolution whose image TMA loads, in nanoseconds on one multiprocessor."""

    # One step along K.
    line: float  # for TMA to copy 128 bytes of one pixel or filter
    half_line: float
    cache_byte: float  # while all multiprocessors load from the L2 cache
    flop_rate: float
    two_dots_penalty: float
    two_groups_penalty: float  # for two warp groups, which wait for each other at every step
    shared_byte: float  # for each byte of the image that the tensor cores read
    issue: float  # the least time of a step, in which one warp issues the copies between its multiplications
    specialised_issue: float
    load_latency: float  # falls with the square of the steps that loads are issued ahead
    skipped_weight: float  # how much of the time of taps that are all padding is saved

    # The epilogue, counted in plain elements.
    operation_weight: float
    operand_weight: float
    element: float
    warp_element: float

    # Starting a block, and further launches.
    block_start: float
    stage_start: float
    next_tile: float
    peeled_launch: float
    specialised_start: float
    peeled_term: float  # the few blocks of the peeled rows take all of K in turn
    peeled_penalty: float


class AttentionCosts(Struct, frozen=True):
    """The costs of an attention, in arbitrary units.

    Each is for one tile of keys, unless its comment says otherwise.
    """

    step_latency: float
    hiding_blocks: int  # up to this many blocks on a multiprocessor hide each other's latency
    tall_tile: int  # the fewest queries for which the large tensor-core instructions are used
    tall_score: float  # for each score that a warp computes
    short_score: float
    doubling_scores: float  # a warp with this many scores runs short of registers, and takes twice as long for each
    shared_tile: tuple[int, int]  # the tile of queries by keys that works best when blocks share a multiprocessor
    sharing_penalty: float  # for any other tile
    tall_penalty: float  # for more queries than `tall_tile`, whose warps wait for each other or run short of registers
    block_start: float
    tail_launch: float  # for the launch that combines the parts of a split-KV
    tail_part: float
    copying_step: float  # a step that writes the KV cache does not overlap the next


class Multiprocessor(Struct, frozen=True):
    """The limits, besides shared memory, on how many blocks are resident on a multiprocessor at once."""

    threads: int
    blocks: int
    registers: int
    reserved_shared_bytes: int  # what the driver takes beside each block's own


class GpuCosts(Struct, frozen=True):
    """All constants of one architecture's cost model."""

    matmul: MatmulCosts
    sliced: SlicedKCosts
    im2col: Im2colCosts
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
        prologue_columns=26,
        prologue_groups_penalty=1.3,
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
        ping_pong_factor=0.93,
        ping_pong_terms=768,
        cooperative_factor=1.01,
        warp_specialisation_penalty=1.25,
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
    # Fitted to sweeps of about 40 convolutions, each timed alone.
    Im2colCosts(
        line=0.215,
        half_line=0.74,
        cache_byte=0.0092,
        flop_rate=11700,
        two_dots_penalty=1.65,
        two_groups_penalty=1.33,
        shared_byte=0.0055,
        issue=115,
        specialised_issue=53,
        load_latency=250,
        skipped_weight=0.7,
        operation_weight=0.56,
        operand_weight=2.5,
        element=0.025,
        warp_element=0.051,
        block_start=1800,
        stage_start=14,
        next_tile=470,
        peeled_launch=800,
        specialised_start=1500,
        peeled_term=2.2,
        peeled_penalty=2.8,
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
        tall_penalty=1.4,
        block_start=300,
        tail_launch=1000,
        tail_part=5,
        copying_step=600,
    ),
    Multiprocessor(threads=2048, blocks=32, registers=65536, reserved_shared_bytes=1024),
)

# By architecture. Only sm_90 has been measured; the others borrow its costs until they have a fit of their own.
COSTS: dict[str, GpuCosts] = dict.fromkeys(GPUS, H100)
FITTED = ("sm_90",)
