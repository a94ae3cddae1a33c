"""Rebuilds the nesting of passes from lines that give each one's time as it ends, children before their parent."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from passlens.profile.record import MAIN_LANE, Span, Stage

CLEAN_UP = "dead_code_elimination"
COMPILE_OPS = "gpu::compile_ops"
FIRST_PASSES = frozenset({"split_single_dyn_dim", "simplify_dyn_ops", "normalize_ops"})
_BEFORE_KERNELS = frozenset({"replace_allocate", "adjust_allocation"})
_TIDYING = frozenset({CLEAN_UP, "eliminate_common_subexpression"})
_SIMPLIFYING = _TIDYING | {"simplify_reshapes", "simplify_algebra", "eliminate_convert", "propagate_constant"}
_RESHAPING = _TIDYING | {"eliminate_identity", "rewrite_reshapes", "simplify_reshapes"}
_FUSING = _RESHAPING | {"fuse_pointwise", "fuse_reduce"}
# What each pass may run inside itself.
_CHILDREN = {
    "optimize_module": _SIMPLIFYING,
    "rewrite_reshapes": _TIDYING | {"simplify_reshapes"},
    "fuse_pointwise": _RESHAPING,
    "fuse_reduce": _RESHAPING,
    "split_reduce": _TIDYING,
    "fuse_pointwise_reduce": _FUSING | {"split_reduce", "optimize_module"},
    "fuse_attention": _TIDYING | {"simplify_reshapes"},
    "fuse_concat": _TIDYING | {"fuse_pointwise"},
    "layout_convolution": _TIDYING | {"eliminate_contiguous"},
    "layout_nhwc": _TIDYING | {"eliminate_contiguous"},
    "simplify_qdq": _TIDYING,
    "rewrite_reduce": _SIMPLIFYING,
    "propagate_precision": _TIDYING | {"eliminate_convert"},
    "gpu::eliminate_data_type_for_gpu": _TIDYING | {"eliminate_data_type"},
    "gpu::prefuse_ops": _TIDYING | {"simplify_reshapes"},
    "gpu::fuse_mlir": _TIDYING,
    "gpu::fuse_ops": _TIDYING,
}
_FOR_KERNELS = (
    _SIMPLIFYING
    | {"rewrite_quantization", "optimize_module", "gpu::prepare_mlir", "gpu::prepare_reduce"}
    | {"eliminate_identity", "memory_coloring"}
)
_PASS_NAME = re.compile(
    r"(?:gpu|cpu|ref)::\w+|id|schedule|dead_code_elimination|memory_coloring|auto_contiguous|optimize_module"
    r"|normalize_(?:ops|attributes)|split_(?:reduce|single_dyn_dim)|(?:replace|adjust)_allocat\w+|inline_module"
    r"|insert_pad|check_context|promote_literals|preallocate_param|capture_arguments|fp8_ocp_to_fnuz"
    r"|(?:fuse|simplify|eliminate|rewrite|propagate|layout|truncate|quantize)_\w+"
)
_MAX_UNPLACED, _MAX_NAMES = 20_000, 500
_ROUNDING = 1 + 1e-5  # times are printed to six digits


@functools.lru_cache(maxsize=1024)
def is_pass(name: str) -> bool:
    return _PASS_NAME.fullmatch(name) is not None


@dataclass(slots=True)
class Pass:
    name: str
    seconds: float
    children: list[Pass] = field(default_factory=list)
    # Totals by name of the passes that kernel generation and benchmarks ran. They overlap, and are not wall time.
    beside: dict[str, float] | None = None


class PassTimes:
    def __init__(self) -> None:
        self.top: list[Pass] = []  # the passes that no parent has claimed yet
        self.kernels_built = False

    def add(self, name: str, seconds: float) -> None:
        node = Pass(name, seconds)
        if name == COMPILE_OPS:
            node.beside, self.kernels_built = self._take_kernel_passes(), True
        elif name in _CHILDREN:
            self._claim_children(node)
        self.top.append(node)
        if len(self.top) > _MAX_UNPLACED:
            self._condense()

    def ends_early(self) -> bool:
        """Whether these are a GPU compile's passes that stop short of its kernels."""
        return not self.kernels_built and any(node.name.startswith("gpu::") for node in self.top)

    def take_next_compiles(self) -> list[Pass]:
        """Gives up the passes at the end that open another pipeline, such as one that is switched off."""
        cut = len(self.top)
        while cut and self.top[cut - 1].name in ("id", CLEAN_UP):
            cut -= 1
        taken, self.top = self.top[cut:], self.top[:cut]
        return taken

    def spans(self, compile_s: float | None) -> list[Span]:
        """The passes laid end to end. Those that do not fit a stated compile time ran before it, as quantising does."""
        if self.ends_early() and any(node.name in _BEFORE_KERNELS for node in self.top):
            self._take_kernel_passes()
        top = _merged_neighbours(self.top)
        if compile_s is not None and sum(node.seconds for node in top) > compile_s + 0.001:
            top = top[next((number for number, node in enumerate(top) if node.name in FIRST_PASSES), 0) :]
        spans: list[Span] = []
        start, stage = 0.0, Stage.OPTIMISE
        for node in top:
            stage = _stage(node.name, stage)
            _lay_out(node, None, stage, start, spans)
            start += node.seconds
        return spans

    def _claim_children(self, parent: Pass) -> None:
        """Takes the passes before it that it may have run, for as long as their times fit into its own."""
        top, allowed, room = self.top, _CHILDREN[parent.name], parent.seconds * _ROUNDING
        first = len(top)
        while first and top[first - 1].name in allowed and (room := room - top[first - 1].seconds) >= 0:
            first -= 1
        # The pipeline follows a pass with a clean-up of its own, which only seems to be this one's first child.
        if 0 < first < len(top) and top[first].name == CLEAN_UP and top[first - 1].name not in _FUSING | {CLEAN_UP}:
            first += 1
        parent.children = _merged_by_name(top[first:])
        del top[first:]

    def _kernel_passes_start(self) -> int:
        top = self.top
        first = next((n + 1 for n in reversed(range(len(top))) if top[n].name in _BEFORE_KERNELS | {COMPILE_OPS}), 0)
        if not first:
            first = next((n + 1 for n in reversed(range(len(top))) if top[n].name not in _FOR_KERNELS), 0)
        return first + (0 < first < len(top) and top[first].name == CLEAN_UP and top[first - 1].name != COMPILE_OPS)

    def _take_kernel_passes(self) -> dict[str, float]:
        first = self._kernel_passes_start()
        totals: dict[str, float] = {}
        for node in _descendants(self.top[first:]):
            totals[node.name] = totals.get(node.name, 0.0) + node.seconds
        del self.top[first:]
        return totals

    def _condense(self) -> None:
        """Bounds the memory: older passes keep their totals and lose their order."""
        first, last = self._kernel_passes_start(), len(self.top) - _MAX_UNPLACED // 10
        first = first if first < _MAX_UNPLACED // 2 else 0
        self.top[first:last] = _merged_by_name(self.top[first:last])


def _descendants(nodes: Iterable[Pass]) -> Iterator[Pass]:
    for node in nodes:
        yield node
        yield from _descendants(node.children)


def _absorb(into: Pass, other: Pass) -> None:
    into.seconds += other.seconds
    if other.children:
        into.children = _merged_by_name(into.children + other.children)
    if other.beside:
        own = into.beside or {}
        into.beside = own | {name: own.get(name, 0.0) + seconds for name, seconds in other.beside.items()}


def _merged_by_name(nodes: Iterable[Pass]) -> list[Pass]:
    merged: dict[str, Pass] = {}
    for node in nodes:
        if node.name not in merged and len(merged) >= _MAX_NAMES:
            node.name = "other passes"
        if merged.setdefault(node.name, node) is not node:
            _absorb(merged[node.name], node)
    return list(merged.values())


def _merged_neighbours(nodes: Iterable[Pass]) -> list[Pass]:
    """A pass prints a line for each module."""
    merged: list[Pass] = []
    for node in nodes:
        if merged and merged[-1].name == node.name:
            _absorb(merged[-1], node)
        else:
            merged.append(node)
    return merged


def _stage(name: str, previous: Stage) -> Stage:
    if name in (CLEAN_UP, "id"):
        return Stage.BACK_END if previous is Stage.BUILD else previous
    if name == COMPILE_OPS:
        return Stage.BUILD
    if "fuse" in name:
        return Stage.FUSE
    lowered = name.endswith("lowering") or previous in (Stage.BUILD, Stage.BACK_END)
    return Stage.BACK_END if lowered or name in _BEFORE_KERNELS else Stage.OPTIMISE


def _lay_out(node: Pass, parent: int | None, stage: Stage, start: float, spans: list[Span]) -> None:
    own = len(spans)
    spans.append(Span(own, parent, MAIN_LANE, node.name, stage, start, start + node.seconds))
    for name, seconds in list((node.beside or {}).items())[:_MAX_NAMES]:
        spans.append(Span(len(spans), own, f"{name}, summed", name, stage, start, start + seconds))
    for child in node.children:
        _lay_out(child, own, stage, start, spans)
        start += child.seconds
