"""The warp-specialised attention schedule for Hopper, after FlashAttention-3.

A persistent block has a producer, which has TMA fill rings of shared-memory slots with keys, values and biases.
Each consumer warp group, called `team` in the source, takes 64 queries through those keys. It computes one tile's
softmax while the tensor cores multiply the previous tile's weights.

The keys go from the last tile to the first, so that only a block's first step needs a mask for the edge.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Source
from passlens.codegen.triton import gluon, tma
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.gluon import GROUP_WARPS, GluonEmitter
from passlens.codegen.triton.language import TileRange, converted, type_name
from passlens.codegen.triton.operands import write_queries
from passlens.codegen.triton.softmax import normalise, scale_row_max, softmax_step, totals_of_queries
from passlens.ir.index import ZERO, Index, Var, unflatten
from passlens.ir.ops import VECTOR_ELEMENTS
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Attention, Kernel
from passlens.kernels.padding_masks import PaddingMask
from passlens.kernels.spaces.gpu import AttentionConfig, head_tile
from passlens.kernels.specialised_attention import TEAM_QUERIES, specialised_attention
from passlens.kernels.tma_views import StridedArray
from passlens.runtime.binary import TensorMap

_SUMMED_ELEMENTS = 64 * 128  # of the values, which a consumer loads at once
_MOST_KEYS_AND_DEPTH = 256
_OF_QUERIES = "gl.DotOperandLayout(0, of_scores, 2)"
_HALF_BYTES = 2


class _SpecialisedAttention:
    """Writes the two roles of the kernel: the producer and the consumer."""

    def __init__(self, kernel: Kernel, core: Attention, config: AttentionConfig, arch: Architecture) -> None:
        self.queries = config.queries
        found = specialised_attention(kernel, core, self.queries, config.keys)
        assert not isinstance(found, str), found
        self.found, self.core, self.config, self.arch = found, found.core, config, arch
        self.blocks, self.key_tiles = ceil_div(core.query.extent, self.queries), ceil_div(core.key.extent, config.keys)
        self.tiles = core.batch.extent * self.blocks
        self.grid = min(self.tiles, arch.units)
        self.maps: dict[str, TensorMap] = {}
        self.block = gluon.Block(kernel, self.maps, config.teams)
        self.biases = {f"bias{number}": number for number in found.biases}
        self.rings = ({"q": 1} if found.q else {}) | {"k": config.stages, "v": config.stages}
        self.slots = self.rings | ({"q": config.teams} if found.q else {})
        # In registers, the queries save a third of the first matmul's reads of shared memory.
        depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
        has_registers = config.keys + max(depth, width) <= _MOST_KEYS_AND_DEPTH and not found.biases
        self.holds_queries = not found.q or has_registers
        used = found.shared_bytes(config.queries, config.keys, config.stages, depth, width)
        self.has_room_for_results = used + config.queries * width * _HALF_BYTES <= arch.shared_bytes
        self.slots |= dict.fromkeys(self.biases, config.stages * config.teams)

    def _start(self) -> GluonEmitter:
        out = GluonEmitter(self.found.kernel, self.arch)
        out.maps = self.maps
        out.line("count = 0  # the steps so far")
        return out

    @contextmanager
    def _each_tile(self, out: GluonEmitter) -> Iterator[Index]:
        """Opens the loop over this block's tiles of queries, and yields the tile's number within its head.

        In the source, `last` is its last tile of keys. The rounds go back and forth over the blocks, which evens out a
        causal mask's work when the longest tiles come first.
        """
        core, causal, (whole, rest) = self.core, self.found.causal, divmod(self.tiles, self.grid)
        forwards, backwards = "gl.program_id(0)", f"{self.grid - 1} - gl.program_id(0)"
        rounds = f"{whole} + ({backwards if whole % 2 else forwards} < {rest}).to(gl.int32)" if rest else str(whole)
        with out.block([f"for round in range({rounds}):"], "round", "tile", "last"):
            out.line(f"tile = round * {self.grid} + gl.where(round % 2 == 0, {forwards}, {backwards})")
            tile = Index.of(Var("tile", self.tiles))
            if causal:
                from_the_end, batch = unflatten(tile, (self.blocks, core.batch.extent))
                block = from_the_end * -1 + (self.blocks - 1)
                diagonal = f"({out.index(block * self.queries + causal.lead)}) // {self.config.keys}"
                out.line(f"last = gl.minimum({diagonal}, {self.key_tiles - 1})")
            else:
                batch, block = unflatten(tile, (core.batch.extent, self.blocks))
                out.line(f"last = {self.key_tiles - 1}")
            out.bind(core.batch, batch)
            yield block

    def producer(self) -> list[str]:
        """Returns the producer's body, which waits for empty slots and starts the TMA loads that fill them."""
        out, core, config, found = self._start(), self.core, self.config, self.found
        out.tile(core.depth, head_tile(core.depth.extent), 1, ZERO)
        out.tile(core.width, head_tile(core.width.extent), 1, ZERO)

        def copy(name: str, view: StridedArray, tile: tuple[Var, Var], slot: str, barrier: str) -> None:
            tiles, position, _ = tma.describe(out, name, view, tile)
            out.line(f"tma.async_copy_global_to_shared({tiles}, {position}, {barrier}, {name}_slots.index({slot}))")

        def await_slot(ring: str, slot: str, lap: str, counts: dict[str, int]) -> str:
            size = " + ".join(f"{count} * {name}_tiles.block_type.nbytes" for name, count in counts.items())
            out.line(
                f"mbarrier.wait({ring}_emptied.index({slot}), ({lap} + 1) % 2)",
                f"mbarrier.expect({ring}_filled.index({slot}), {size})",
            )
            return f"{ring}_filled.index({slot})"

        with self._each_tile(out) as block:
            barrier, ranges = await_slot("q", "0", "round", {"q": config.teams}) if found.q else "", []
            for team in range(config.teams):
                out.tile(core.query, TEAM_QUERIES, 0, block * config.teams + team, f"query{team}")
                ranges.append(out.tile_ranges[core.query])
                if found.q:
                    copy("q", found.q, (core.query, core.depth), str(team), barrier)
            with out.block(["for step in range(last + 1):"], "step", "number"):
                out.line("number = last - step", f"slot = count % {config.stages}", f"lap = count // {config.stages}")
                out.tile(core.key, config.keys, 1, Index.of(Var("number", self.key_tiles)))
                barrier = await_slot("k", "slot", "lap", {"k": 1} | dict.fromkeys(self.biases, config.teams))
                copy("k", found.k, (core.depth, core.key), "slot", barrier)
                for team, queries in enumerate(ranges):
                    out.resume(core.query, queries)
                    for name, number in self.biases.items():
                        slot = f"slot * {config.teams} + {team}"
                        copy(name, found.biases[number], (core.query, core.key), slot, barrier)
                copy("v", found.v, (core.key, core.width), "slot", await_slot("v", "slot", "lap", {"v": 1}))
                out.line("count += 1")
        return out.body()

    def consumer(self) -> list[str]:
        """Returns a consumer's body, which runs the online softmax over each tile's keys, and then its epilogue."""
        out, core, config, causal = self._start(), self.core, self.config, self.found.causal
        width = head_tile(core.width.extent)
        out.line(
            f"of_scores: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [{GROUP_WARPS}, 1], [16, {config.keys}, 16])",
            f"of_result: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [{GROUP_WARPS}, 1], [16, {width}, 16])",
            "of_weights: gl.constexpr = gl.DotOperandLayout(0, of_result, 2)",
            f"unused = gl.zeros(({TEAM_QUERIES}, {config.keys}), gl.float32, of_scores)",
        )
        out.line(f"of_values: gl.constexpr = {_in_vectors(width)}")
        out.declare("team")
        inner_score = self.found.inner_score
        with self._each_tile(out) as block:
            queries = block * config.teams + Index.of(Var("team", config.teams))
            if not self.found.q:
                self._compute_queries(out, queries)
            _enter(out, core.query, "query", queries, TEAM_QUERIES, 0, "of_scores")
            if self.found.padding:
                self._find_open_keys(out, self.found.padding)
            out.line(
                f'top = gl.full(({TEAM_QUERIES},), float("-inf"), gl.float32, gl.SliceLayout(1, of_scores))',
                f"total = gl.zeros(({TEAM_QUERIES}, 1), gl.float32, of_scores)",
                f"result = gl.zeros(({TEAM_QUERIES}, {width}), gl.float32, of_result)",
            )
            if self.found.q:
                self._await_queries(out, self.found.q)
            last = Index.of(Var("last", self.key_tiles)) if causal else Index.of(self.key_tiles - 1)
            self._step(out, last, core.score, is_first=True)
            scale_row_max(out, core, core.score, inner_score)
            with out.block(["for step in range(last):"], "step", "number"):
                out.line("number = last - 1 - step")
                self._step(out, Index.of(Var("number", max(self.key_tiles - 1, 1))), inner_score, is_first=False)
            if not self.holds_queries:
                out.line("mbarrier.arrive(q_emptied.index(0))")
            self._issue_values(out)
            self._await_values(out)
            if core.averages_masked_rows:
                self._average_masked_rows(out)
            out.line("total = gl.convert_layout(total, of_result)")
            normalise(out, core)
            self._store(out, queries)
        return out.body()

    def _store(self, out: GluonEmitter, number: Index) -> None:
        """Writes the epilogue. A plain half-precision result passes through shared memory, to be stored as vectors."""
        core, (store, *others) = self.core, out.kernel.stores
        layout, result, dtype = "of_result", "result", out.kernel.buffers[store.buffer].dtype
        if self.has_room_for_results and not others and store.value == core.result and dtype.is_half:
            layout, result = "of_values", "rounded"
            own = self.block.for_each_team("results", dtype, (TEAM_QUERIES, head_tile(core.width.extent)))
            out.line(f"{own}.store(result.to({type_name(dtype)}))", f"rounded = {own}.load(of_values)")
        _enter(out, core.query, "row", number, TEAM_QUERIES, 0, layout)
        _enter(out, core.width, "width", ZERO, head_tile(core.width.extent), 1, layout)
        out.give(core.result, result, "row", "width")
        out.store_all(out.kernel.stores)

    def _await_queries(self, out: GluonEmitter, view: StridedArray) -> None:
        matrix = self._matrix("q", "team", view, self.core.depth)
        out.line("mbarrier.wait(q_filled.index(0), round % 2)")
        out.line(f"q = {matrix}.load({_OF_QUERIES})" if self.holds_queries else f"q = {matrix}")

    def _compute_queries(self, out: GluonEmitter, number: Index) -> None:
        """Computes the consumer's queries from its own loads, as for a norm or a rotary embedding."""
        core, depth = self.core, head_tile(self.core.depth.extent)
        _enter(out, core.query, "own_query", number, TEAM_QUERIES, 0, _in_vectors(depth))
        _enter(out, core.depth, "depth", ZERO, depth, 1, _in_vectors(depth))
        write_queries(out, core)
        own = self.block.for_each_team("queries", core.operands.dtype, (TEAM_QUERIES, depth))
        out.line(f"{own}.store(q)", f"q = {own}.load({_OF_QUERIES})")

    def _step(self, out: GluonEmitter, number: Index, score: int, is_first: bool) -> None:
        """Writes the softmax of one tile of keys. Meanwhile the previous tile's weights multiply its values."""
        core, config, found = self.core, self.config, self.found
        name, stages = "last_key" if is_first else "key", config.stages
        _enter(out, core.key, name, number, config.keys, 1, "of_scores")
        load_early(out, [score], but=found.biases)
        k = self._matrix("k", "slot", found.k, core.key)
        logits = out.fresh("logits")
        out.line(f"slot = count % {stages}", f"mbarrier.wait(k_filled.index(slot), count // {stages} % 2)")
        out.line(f"{logits} = hopper.warpgroup_mma(q, {k}, unused, use_acc=False, is_async=True)")
        if not is_first:
            self._issue_values(out)
        for bias, value in self.biases.items():
            tile = self._matrix(bias, f"slot * {config.teams} + team", found.biases[value], core.key)
            dtype, loaded = found.kernel.buffers[found.biases[value].buffer].dtype, out.fresh(bias)
            out.line(f"{loaded} = {converted(f'{tile}.load(of_scores)', dtype, dtype.stored.compute)}")
            out.give(value, loaded, "query", name)
        out.line(f"{logits} = hopper.warpgroup_mma_wait({0 if is_first else 1}, [{logits}])")
        frees_queries = is_first and self.holds_queries and found.q is not None
        if self.biases or frees_queries:
            # A barrier alone does not keep TMA from overwriting a slot that a load into registers is still reading.
            out.line("hopper.fence_async_shared()")
        out.line("gl.thread_barrier()", "mbarrier.arrive(k_emptied.index(slot))")
        if frees_queries:
            out.line("mbarrier.arrive(q_emptied.index(0))")
        if found.padding and not is_first:
            with out.block([f"if (number + 1) * {config.keys} > open_end:"], "masked_key"):
                _enter(out, core.key, "masked_key", number, config.keys, 1, "of_scores")
                is_open = f"{out.value(found.padding.mask)} == {out.value(found.padding.neutral)}"
                out.line(f'{logits} = tl.where({is_open}, {logits}, float("-inf"))')
        out.give(core.logit, logits, "query", name)
        rounded = softmax_step(out, core, score, logits, name, "")
        if found.padding and not is_first:
            # ptxas would wait for the matmul straight after the mask's branch. It moves nothing across a barrier.
            out.line(f"mbarrier.wait(v_filled.index(previous), (count - 1) // {stages} % 2)  # this has completed")
        if not is_first:
            self._await_values(out)
            out.line("result = result * gl.convert_layout(rescale, of_result)")
        out.line(f"operand = gl.convert_layout({rounded}, of_weights)", "top = new_top", "count += 1")

    def _find_open_keys(self, out: GluonEmitter, padding: PaddingMask) -> None:
        """Writes `open_end`, the first key that the padding mask hides."""
        keys, size = self.core.key.extent, power_of_two(self.core.key.extent)
        part = size // GROUP_WARPS
        layout = f"gl.BlockedLayout([1, {min(part // 32, 16)}], [1, 32], [{GROUP_WARPS}, 1], [1, 0])"
        warps = f"gl.arange(0, {GROUP_WARPS}, gl.SliceLayout(1, {layout}))"
        within = f"gl.arange(0, {part}, gl.SliceLayout(0, {layout}))"
        numbers = f"{warps}[:, None] * {part} + {within}[None, :]"
        out.enter_range(self.core.key, TileRange("every_key", ZERO, size), None, numbers)
        is_open = f"{out.value(padding.mask)} == {out.value(padding.neutral)}"
        ends = f"gl.min(gl.where({is_open}, {keys}, every_key), 1)"
        out.line(f"open_end = {self._least(out, 'open_ends', ends, DType.I32, GROUP_WARPS)}")

    def _least(self, out: GluonEmitter, name: str, vector: str, dtype: DType, size: int) -> str:
        """Returns the least element of a vector that is spread over a consumer's warps. Each warp reads all of it."""
        own = self.block.for_each_team(name, dtype, (size,))
        out.line(f"{own}.store({vector})")
        layout = f"gl.SliceLayout(0, gl.BlockedLayout([1, 1], [1, 32], [{GROUP_WARPS}, 1], [1, 0]))"
        return f"gl.min({own}.load({layout}), 0)"

    def _average_masked_rows(self, out: GluonEmitter) -> None:
        """Gives each query that saw no key the sum of all values. That is rare, so the consumer loads them itself."""
        core, width = self.core, head_tile(self.core.width.extent)
        size = min(_SUMMED_ELEMENTS // width, head_tile(core.key.extent))
        steps = ceil_div(core.key.extent, size)
        totals = f"gl.min({totals_of_queries(out)}, 1)"
        with out.block([f"if {self._least(out, 'totals', totals, DType.F32, TEAM_QUERIES)} == 0.0:"]):
            # Each warp sums its own columns.
            lanes = max(width // (GROUP_WARPS * VECTOR_ELEMENTS), 1)
            layout = f"gl.BlockedLayout([1, {VECTOR_ELEMENTS}], {[32 // lanes, lanes]}, [1, {GROUP_WARPS}], [1, 0])"
            out.line(f"sums = gl.zeros(({width},), gl.float32, gl.SliceLayout(0, {layout}))")
            with out.block([f"for part in range({steps}):"], "part"):
                _enter(out, core.key, "any_key", Index.of(Var("part", steps)), size, 0, layout)
                _enter(out, core.width, "any_width", ZERO, width, 1, layout)
                out.line(f"sums += gl.sum({out.value(core.v)}, 0)")
            own = self.block.for_each_team("column_sums", DType.F32, (width,))
            out.line(
                f"{own}.store(sums)",
                f"row_of_sums = {own}.load(gl.SliceLayout(0, of_result))[None, :]",
                "result = gl.where(gl.convert_layout(total, of_result) == 0.0, row_of_sums, result)",
                f"total = gl.where(total == 0.0, {float(core.key.extent)}, total)",
            )

    def _issue_values(self, out: GluonEmitter) -> None:
        stages = self.config.stages
        v = self._matrix("v", "previous", self.found.v, self.core.width)
        out.line(
            f"previous = (count - 1) % {stages}",
            f"mbarrier.wait(v_filled.index(previous), (count - 1) // {stages} % 2)",
            f"running = hopper.warpgroup_mma(operand, {v}, result, is_async=True)",
        )

    def _await_values(self, out: GluonEmitter) -> None:
        out.line(
            "result, operand = hopper.warpgroup_mma_wait(0, [running, operand])",
            "gl.thread_barrier()",
            "mbarrier.arrive(v_emptied.index(previous))",
        )

    def _matrix(self, name: str, slot: str, view: StridedArray, columns: Var) -> str:
        """Returns a slot as a matrix whose columns run along this variable."""
        matrix = gluon.as_matrix(f"{name}_slots.index({slot})", self.maps[f"{name}_tiles"])
        return matrix if view.axes[-1] == columns else f"{matrix}.permute((1, 0))"

    def source(self) -> Source:
        producer, consumer = self.producer(), self.consumer()
        for name, count in self.slots.items():
            self.block.slots(f"{name}_slots", f"{name}_tiles", count)
        for ring, count in self.rings.items():
            self.block.barriers(f"{ring}_filled", count)
            self.block.barriers(f"{ring}_emptied", count, self.config.teams)
        return self.block.source(producer, consumer, self.grid)


def _in_vectors(columns: int) -> str:
    """Returns the layout in which a consumer's threads hold vectors along the rows of a tile."""
    threads = [32 * VECTOR_ELEMENTS // columns, columns // VECTOR_ELEMENTS]
    return f"gl.BlockedLayout([1, {VECTOR_ELEMENTS}], {threads}, [{GROUP_WARPS}, 1], [1, 0])"


def _enter(out: GluonEmitter, variable: Var, name: str, number: Index, size: int, axis: int, layout: str) -> None:
    """Runs a variable along one axis of tile `number`, in an accumulator's layout."""
    numbers = f"gl.arange(0, {size}, gl.SliceLayout({1 - axis}, {layout})){('[:, None]', '[None, :]')[axis]}"
    out.enter_range(variable, TileRange(name, number * size, size), axis, numbers)


def generate(kernel: Kernel, core: Attention, config: AttentionConfig, arch: Architecture) -> Source:
    return _SpecialisedAttention(kernel, core, config, arch).source()
