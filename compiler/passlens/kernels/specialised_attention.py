"""Decides whether an attention suits the warp-specialised schedule, and finds what its producer loads."""

from __future__ import annotations

from msgspec import Struct

from passlens.ir.index import Index, Lookup, Var
from passlens.ir.types import DType
from passlens.kernels.attention_masks import logit_scale, split_off_tests, with_window_mask_for_tiles
from passlens.kernels.bias_loads import bias_views, gathers
from passlens.kernels.binary_masks import with_binary_mask
from passlens.kernels.description import Attention, Kernel
from passlens.kernels.padding_masks import PaddingMask, with_padding_mask
from passlens.kernels.relative_terms import ROWS_OF_A_WARP
from passlens.kernels.tma_views import StridedArray, operand_view

TEAM_QUERIES = 64  # the rows of one wgmma instruction
_BARRIER_BYTES = 512


class Causal(Struct, frozen=True):
    """A causal mask under which each block has one tile of keys on the diagonal, and hides none before it."""

    lead: int  # the last key that a query sees lies this far beyond it
    unmasked_score: int


class SpecialisedAttention(Struct, frozen=True):
    """An attention whose keys, values and biases TMA can load."""

    kernel: Kernel  # with the values of `causal`
    core: Attention
    q: StridedArray | None  # None if the consumers compute the queries
    k: StridedArray
    v: StridedArray
    biases: dict[int, StridedArray]  # by value number
    causal: Causal | None
    padding: PaddingMask | None  # only one that sets scores to -inf, which are otherwise scaled logits

    @property
    def inner_score(self) -> int:
        """The score in every tile of keys but the last."""
        return mask.unmasked_score if (mask := self.padding or self.causal) else self.core.score

    def shared_bytes(self, queries: int, keys: int, stages: int, depth: int, width: int) -> int:
        """Returns the size of a block's queries and of its rings, for heads that are padded to this depth and width."""
        size = self.core.operands.dtype.size
        bias = sum(self.kernel.buffers[view.buffer].dtype.size for view in self.biases.values())
        rings = stages * keys * ((depth + width) * size + queries * bias)
        sums = queries // ROWS_OF_A_WARP * width * DType.F32.size if self.core.averages_masked_rows else 0
        return queries * depth * size + rings + sums + _BARRIER_BYTES


def specialised_attention(kernel: Kernel, core: Attention, queries: int, keys: int) -> SpecialisedAttention | str:
    """Returns the attention as the schedule needs it for blocks of this many queries and keys, or else why not."""
    if reason := _why_unsupported(kernel, core):
        return reason

    def view(number: int, *tile: Var) -> StridedArray | None:
        return operand_view(kernel, number, core.operands, core.batch, (tile[0], tile[1]))

    q, k, v = (
        view(core.q, core.query, core.depth),
        view(core.k, core.depth, core.key),
        view(core.v, core.key, core.width),
    )
    if not (k and v):
        return "warp specialisation needs keys and values that TMA can copy: aligned, and already in the operands' type"
    biases = bias_views(kernel, core, core.score)
    axes = (axis for each in (q, k, v, *biases.values()) if each for axis in each.axes)
    if any(isinstance(atom, Lookup) for axis in axes for atom in Index.of(axis).atoms()):
        return "warp specialisation cannot load operands or biases that are gathered"
    kernel, core = with_binary_mask(kernel, core)
    if core.is_query_seen is not None:
        return "warp specialisation cannot apply a mask that hides whole queries"
    kernel, window = with_window_mask_for_tiles(kernel, core, keys)
    kernel, padding = with_padding_mask(kernel, core, window, keys)
    if logit_scale(kernel, core, split_off_tests(kernel, core.score)[1]) is None:
        padding = None
    if window is None:
        return SpecialisedAttention(kernel, core, q, k, v, biases, None, padding)
    if window.bound is not None:
        return "warp specialisation needs a mask that surely hides its keys, as -inf does and -65504 may not"
    if window.high < 0 or core.query.extent - 1 + window.low > 0:
        return "warp specialisation can skip keys by a causal mask, but not by a sliding window or another band"
    if window.high % queries:
        return f"under a causal mask, warp specialisation needs a multiple of {queries} past keys, not {window.high}"
    if keys % queries:
        return f"under a causal mask, warp specialisation needs keys={queries} or a multiple"
    return SpecialisedAttention(kernel, core, q, k, v, biases, Causal(window.high, window.unmasked_score), padding)


def _why_unsupported(kernel: Kernel, core: Attention) -> str | None:
    """Returns which feature of the attention the schedule lacks, whatever the layouts and masks."""
    if not core.operands.dtype.is_half:
        return "warp specialisation needs operands in fp16 or bf16"
    if kernel.limits:
        return "warp specialisation needs fixed sizes, and not a range of them"
    if core.relative_terms or gathers(kernel, core, core.score):
        return "warp specialisation cannot add relative position terms, or a bias that is gathered for each score"
    if core.has_further_uses_for_keys or core.sinks:
        return "warp specialisation cannot write a KV cache, quantise the softmax or add attention sinks"
    return None
