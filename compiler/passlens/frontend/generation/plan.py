"""Plans the padded graphs of a decoder with a KV cache: for a prompt, for a step, and for later runs of tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from passlens.errors import Error, InputError, UnsupportedError
from passlens.frontend.generation.causality import PairProbe
from passlens.frontend.generation.graphs import CacheLayout, DecoderImport, keeps_padding
from passlens.frontend.generation.probes import StepProbe
from passlens.frontend.generation.signature import Signature, signature_of, usual_token_axis
from passlens.frontend.model_file import ModelFile
from passlens.frontend.ranges.capacities import PaddedModel, Region, padded_model
from passlens.frontend.ranges.size_values import SizeValues
from passlens.ir import symbolic
from passlens.ir.caches import caches_of
from passlens.ir.symbolic import Length, SizeError, Symbol, Undecided
from passlens.ir.types import DType, Shape
from passlens.options import Options, Precision
from passlens.runtime.generation.decoder import BATCH, PAST, TOKENS, CacheKind, Decoder, Padding, Role
from passlens.runtime.ranges import Ranges

_STORED = {Precision.FP16: DType.F16, Precision.BF16: DType.BF16}
_SHORT_PROMPT_SHARE, _LEAST_SHORT_PROMPT = 8, 64  # a short prompt gets kernels of its own, if it may be this long
# A later call runs in pieces of at most so many tokens. The sizes of such a piece are tables over its cached and its
# new tokens, so a long cache gets shorter pieces.
_LONGEST_PIECE, _LEAST_PIECE, _TABLE_ENTRIES = 128, 8, 1 << 19
_ROW_MULTIPLE = 16  # keeps a cache's rows aligned, even if its tokens are its last axis
_MAX_SPLITS = 4


class GenerationPlan(Struct, frozen=True):
    """A decoder's padded graphs, starting with those of a step."""

    decoder: Decoder
    padded: list[PaddedModel]
    shapes: dict[str, Shape]  # of the caller's inputs, for a step at the largest batch
    warnings: list[str]


def plan_generation(model: ModelFile, options: Options) -> GenerationPlan:
    """Plans the graphs for `options.kv_cache`. Raises UnsupportedError, which names a node, if that is not possible."""
    assert options.kv_cache
    signature = signature_of(model, options.kv_cache, options.input_dims, options.dim_params)
    return _Planner(model, signature, options.kv_cache, _STORED.get(options.precision), options.float32_nodes).plan()


class _Planner:
    def __init__(
        self, model: ModelFile, signature: Signature, capacity: int, half: DType | None, kept: Sequence[str]
    ) -> None:
        self._model, self._signature, self._capacity = model, signature, capacity
        sizes, counts = signature.sizes, signature.counts
        self._others = {name: np.array(span) for name, span in sizes.ranges.items() if name != TOKENS}
        largest = {name: int(values[-1]) for name, values in self._others.items()}
        self._shapes = sizes.shapes_for({**largest, TOKENS: counts[0]})
        self._batch = self._shapes[signature.tokens][0]
        self._piece = min(_LONGEST_PIECE, max(_TABLE_ENTRIES // capacity, _LEAST_PIECE), counts[-1], capacity - 1)
        # A piece's kernels may write their whole capacity, even at the end of the cache.
        rows = (signature.whole_buffer or capacity) + (self._piece if len(counts) > 1 else 0)
        self._layout = CacheLayout(rows + -rows % _ROW_MULTIPLE, {**largest, BATCH: self._batch}, half, kept)
        self._output_axes: dict[str, int | None] = {}
        self._warnings: list[str] = []

    def plan(self) -> GenerationPlan:
        counts, capacity, step = self._signature.counts, self._capacity, self._signature.counts[0]
        ranges = self._ranges()
        try:
            prompts = self._prompts()
            pair = self._pair_probe(0)
            # Zeroing slows a prompt, so only a model that may need it gets it.
            if self._layout.stored() and (pair is None or pair.padding_gives_nan()):
                self._layout.zeroes_padding = True
                prompts = self._prompts()
            steps = self._cover(range(1, capacity - step + 1), counts[:1])
        except SizeError as error:
            raise UnsupportedError(
                f"{self._model.name} cannot run on a KV cache of {capacity} tokens. {error.where or 'An input'} "
                f"{error}. Try a smaller cache, or leave out --kv-cache."
            ) from None
        pieces = []
        try:
            pieces = self._cover(range(1, capacity - 1), range(2, self._piece + 1)) if len(counts) > 1 else []
        except SizeError as error:
            self._warnings.append(
                f"Calls after the first run one token at a time. With more, {error.where or 'an input'} {error}."
            )
        padded = [replace(each, graph=self._layout.completed(each.graph)) for each in (*steps, *prompts, *pieces)]
        return GenerationPlan(self._decoder(ranges, steps, pair, bool(pieces)), padded, self._shapes, self._warnings)

    def _prompts(self) -> list[PaddedModel]:
        return [each for part in _prompt_counts(self._signature.counts) for each in self._cover(range(1), part)]

    def _ranges(self) -> Ranges:
        sizes = self._signature.sizes
        limits = {name: (int(values[0]), int(values[-1])) for name, values in self._others.items()}
        ranges = Ranges(sizes.axes(), limits, dict(sizes.ties))
        if hidden := [name for name in limits if name not in ranges.sizes_of(self._shapes)]:
            raise InputError(f"With a KV cache, '{hidden[0]}' cannot be a range: no input has it as an axis.")
        return ranges

    def _cover(self, pasts: range, counts: range) -> list[PaddedModel]:
        """Returns the graphs for these counts of cached and new tokens. There are several if the model needs that."""
        if not pasts or not counts:
            return []
        pending: list[Region] = [{**self._others, PAST: np.array(pasts), TOKENS: np.array(counts)}]
        padded, splits = [], 0
        while pending:
            try:
                padded.append(self._pad(region := pending.pop()))
            except SizeError as error:
                if (splits := splits + 1) > _MAX_SPLITS or not (parts := _split(region, error)):
                    raise
                pending += parts
        return padded

    def _pad(self, region: Region) -> PaddedModel:
        symbols = [Symbol(name, values) for name, values in region.items()]
        sizes = {symbol.name: symbol.size() for symbol in symbols}
        # The tables have every combination, but no call goes past the capacity.
        sizes[PAST] = symbolic.minimum(sizes[PAST], self._capacity - sizes[TOKENS])
        values = SizeValues()
        graph = DecoderImport(self._model, self._signature, self._layout, sizes).graph(values)
        cached = {cache.label for cache in caches_of(graph).values()}
        self._note_outputs({name: x.shape for name, x in graph.outputs.items() if name not in cached}, sizes[TOKENS])
        return padded_model(graph, {}, values, symbols)

    def _note_outputs(self, shapes: Mapping[str, Shape], count: Any) -> None:
        """Finds each output's axis of tokens, along which the results of a call's pieces are joined."""
        for name, shape in shapes.items():
            varying = [axis for axis, size in enumerate(shape) if _follows_tokens(size)]
            if len(varying) > 1 or any(shape[axis] != count for axis in varying):
                raise UnsupportedError(
                    f"The output '{name}' is no present that can be kept on the device, and it does not have one "
                    "element for each new token. Export the model without it, or leave out --kv-cache."
                )
            usual = usual_token_axis(len(shape))
            fixed = [usual] if not symbolic.varies(count) and shape[usual : usual + 1] == (count,) else []
            self._output_axes.setdefault(name, next(iter(varying + fixed), None))

    def _decoder(
        self, ranges: Ranges, steps: Sequence[PaddedModel], pair: PairProbe | None, has_pieces: bool
    ) -> Decoder:
        signature = self._signature
        probes = [StepProbe(step, signature, self._batch_of(step)) for step in steps]
        if misplaced := next(filter(None, (probe.misplaced_write(ragged=False) for probe in probes)), None):
            raise UnsupportedError(
                f"Node '{(misplaced.origin or ['?'])[0]}' cannot be shown to put the new tokens right after the cached "
                "ones. Export the model with its place to write as an input, or leave out --kv-cache."
            )
        limit = min([self._capacity, *(most for probe in probes if (most := probe.most_tokens()) is not None)])
        if limit < self._capacity:
            self._warnings.append(f"The model has positions for only {limit} tokens, so a sequence ends there.")
        padding = self._padding(probes)
        return Decoder(
            self._capacity,
            limit,
            signature.tokens,
            ranges,
            {name: signature.dtypes[name] for name in ranges.inputs},
            signature.token_axes,
            self._output_axes,
            signature.supplied,
            [self._layout.infos[cache.past] for cache in signature.caches],
            padding,
            starts_zeroed=bool(signature.whole_buffer) or (padding is Padding.BY_ROW and self._batch > 1),
            stored=self._layout.stored() if padding is Padding.MASKED else (),
            divisible=self._divisible(pair, limit, has_pieces),
            turns=() if pair is None else _turns(steps),
        )

    def _divisible(self, pair: PairProbe | None, limit: int, has_pieces: bool) -> int | None:
        """Returns the longest text within which a call may run in pieces, or None if any may."""
        if pair is None:
            return None
        has_branches = any(each.role is Role.HAS_PAST for each in self._signature.supplied.values())
        later = self._pair_probe(1) if has_branches and has_pieces else None
        if any(probe.looks_ahead(self._layout.growing()) for probe in (pair, later) if probe):
            return 0
        return pair.steady_positions(limit)

    def _pair_probe(self, past: int) -> PairProbe | None:
        """Returns None if the model cannot take two tokens in a call, as when it was traced for one."""
        if self._signature.fixes_count or self._capacity < 2:
            return None
        sizes = {**{name: int(values[-1]) for name, values in self._others.items()}, PAST: past, TOKENS: 2}
        try:
            graph = DecoderImport(self._model, self._signature, self._layout, sizes).graph(SizeValues())
        except (Error, SizeError):
            return None
        return PairProbe(graph, self._signature, {**sizes, BATCH: self._batch})

    def _batch_of(self, padded: PaddedModel) -> int:
        largest = {name: size for name, size in padded.capacity.largest.items() if name != PAST}
        return self._signature.sizes.shapes_for(largest)[self._signature.tokens][0]

    def _padding(self, probes: Sequence[StepProbe]) -> Padding:
        """Returns how the rows of a batch can differ in length. Each must get its own positions and its own mask."""
        signature, supplied = self._signature, self._signature.supplied.values()
        shared = {each.role for each in supplied if BATCH not in each.axes and self._batch > 1}
        shared -= {Role.TOTAL, Role.HAS_PAST}
        if not keeps_padding(signature):
            return Padding.NONE if shared or any(x.misplaced_write(ragged=True) for x in probes) else Padding.BY_ROW
        only_concat = all(cache.kind in (CacheKind.CONCAT, CacheKind.CROSS) for cache in signature.caches)
        if not (only_concat and shared <= {Role.COLUMNS} and self._layout.stored()):
            return Padding.NONE
        return Padding.NONE if any(probe.positions_count_padding() for probe in probes) else Padding.MASKED


def _prompt_counts(counts: range) -> list[range]:
    """Divides the lengths of a prompt among its capacities, the largest first."""
    short = counts[-1] // _SHORT_PROMPT_SHARE // _LEAST_SHORT_PROMPT * _LEAST_SHORT_PROMPT
    return [counts[short:], counts[:short]] if 0 < short < len(counts) else [counts]


def _turns(steps: Sequence[PaddedModel]) -> tuple[int, ...]:
    """Returns the counts of cached tokens at which another graph of a step takes over, but for a split at 1."""
    return tuple(sorted({int(step.capacity.dimensions[PAST][0]) for step in steps} - {1, 2}))


def _split(region: Region, error: SizeError) -> list[Region]:
    """Splits a region where the model behaves differently: by the condition that varies, or else at a size of 1.

    The larger part comes last. There are no parts if neither applies.
    """
    if isinstance(error, Undecided) and len(error.condition.symbols) == 1:
        name, chosen = error.condition.symbols[0].name, error.condition.values.astype(bool)
    elif names := [name for name, sizes in region.items() if len(sizes) > 1 and sizes[0] == 1]:
        name, chosen = names[-1], region[names[-1]] == 1
    else:
        return []
    return [{**region, name: sizes} for sizes in sorted((region[name][chosen], region[name][~chosen]), key=len)]


def _follows_tokens(size: int | Length) -> bool:
    return isinstance(size, Length) and any(symbol.name in (PAST, TOKENS) for symbol in size.symbols)
