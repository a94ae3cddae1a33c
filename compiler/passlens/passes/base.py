"""The signature of a pass, and the context that a pass gets besides the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct, field

from passlens.ir.graph import Graph
from passlens.ir.types import DType

if TYPE_CHECKING:
    from passlens.options import Options


class Traits(Struct, frozen=True):
    """The facts about a platform that passes need. Each back end supplies its own values."""

    scatters_in_order: bool  # one task can apply a scatter's updates in order; otherwise they are sorted first
    channel_multiple: int  # an input image is padded to a multiple of this many channels
    enough_rows: int  # a reduction with this many results keeps every multiprocessor or thread busy
    work_worth_a_kernel: int  # a rewrite that adds a kernel to build must save this many multiply-adds
    unpacks_along_k: bool  # quantised weights are read along K; otherwise they are read along N
    # Matmuls and attention run in tiles on tensor cores (AMD: matrix cores). Such kernels can separate interleaved
    # weights, skip masked tiles and store what they load. They want aligned, low-precision operands.
    has_tensor_cores: bool
    float8_types: tuple[DType, ...] = ()  # the float8 types that the hardware can multiply and convert
    computes_queries: bool = False  # an attention has the registers to compute a whole tile of queries itself
    skews_tiles: bool = False  # an attention can shift each row of a tile, and so compute relative position terms
    selects_addresses: bool = False  # one load can take each element from one of several tensors


class Context(Struct, frozen=True):
    """The options and platform traits for one run of a pass, and its counts of rewrites."""

    options: Options
    traits: Traits
    rewrites: Counter[str] = field(default_factory=Counter)  # how often each rule applied; users see these names


# A pass that changes nothing returns the graph that it was given.
Pass = Callable[[Graph, Context], Graph]
