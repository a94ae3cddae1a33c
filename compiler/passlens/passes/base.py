"""What a pass is, and what it may know besides the graph."""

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
    """What passes know of the platform. Its back end has the values."""

    scatters_in_order: bool  # a task can apply updates one after another; otherwise they are sorted first
    channel_multiple: int  # an input image is padded to a multiple of this many channels
    enough_rows: int  # a reduction with this many results has work for every multiprocessor, or thread
    work_worth_a_kernel: int  # a rewrite that leaves more kernels to build must save this many multiply-adds
    unpacks_along_k: bool  # narrow weights are read along the summed axis, and otherwise across it
    # Its products and attention work on tiles: they can take interleaved weights apart, pass over masked tiles, and
    # store what they load. They want aligned, narrow factors.
    has_tensor_cores: bool
    float8_types: tuple[DType, ...] = ()  # that it multiplies and converts by instructions of its own


class Context(Struct, frozen=True):
    options: Options
    traits: Traits
    rewrites: Counter[str] = field(default_factory=Counter)  # a pass counts what it did here, by name


# A pass is named after its function. It returns the graph that it was given when it changes nothing.
Pass = Callable[[Graph, Context], Graph]
