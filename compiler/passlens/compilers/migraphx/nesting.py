"""Rebuilds the nesting of MIGraphX's passes from its log, which prints each time as a pass ends, children first."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from passlens.profile.record import MAIN_LANE, Span, Stage

CLEAN_UP = "dead_code_elimination"
COMPILE_OPS = "gpu::compile_ops"
_SWITCHED_OFF = "id"
_OPENING = frozenset({"split_single_dyn_dim", "simplify_dyn_ops"})  # a GPU pipeline's first passes
_BEFORE_KERNELS = frozenset({"replace_allocate", "adjust_allocation"})
_JUST_BEFORE_KERNELS = frozenset({CLEAN_UP, "lower_device_ops", "gpu::lower_device_ops"})
# For each target, a pass that only the end of its pipeline has, and the very last one.
_ENDINGS = {
    "gpu": ("check_context", "eliminate_identity"),
    "cpu": ("preallocate_param", CLEAN_UP),
    "ref": ("ref::lowering", CLEAN_UP),
}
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
    r"|insert_pad|check_context|sync_device|preallocate_param|capture_arguments|fp8_ocp_to_fnuz"
    r"|(?:fuse|simplify|eliminate|rewrite|propagate|promote|lower|layout|truncate|quantize)_\w+"
)
_MAX_UNPLACED, _MAX_NAMES = 20_000, 500
_ROUNDING = 1 + 1e-5  # times are printed to six digits


@functools.lru_cache(maxsize=1024)
def is_pass(name: str) -> bool:
    """Returns whether a name looks like that of a MIGraphX pass."""
    return _PASS_NAME.fullmatch(name) is not None


@dataclass(slots=True)
class Pass:
    """A logged pass, with the passes that it ran."""

    name: str
    seconds: float
    children: list[Pass] = field(default_factory=list)
    # Totals by name of the passes that kernel generation and benchmarks ran. They overlap, and are not wall time.
    parallel: dict[str, float] | None = None


class PassTimes:
    """The passes of one pipeline, or of what prepares a model for one."""

    def __init__(self) -> None:
        self.top: list[Pass] = []  # the passes that no parent has claimed yet
        self.target: str | None = None  # gpu, cpu or ref, once a pass shows it
        self.is_pipeline = False
        self.building = False  # whether the GPU's kernels are being built and tuned
        self._past_opening = self._kernels_built = self._near_end = False

    def add(self, name: str, seconds: float) -> None:
        """Adds a pass that has just ended, and nests the passes that it ran under it."""
        node = Pass(name, seconds)
        if name == COMPILE_OPS:
            first = self._kernel_passes_start()
            node.parallel = _totals(self.top[first:])
            del self.top[first:]
        elif name in _CHILDREN:
            self._claim_children(node)
        self.top.append(node)
        self._follow(name)
        if len(self.top) > _MAX_UNPLACED:
            self._condense()

    @property
    def seconds(self) -> float:
        return sum(node.seconds for node in self._in_order())

    @property
    def lacks_start(self) -> bool:
        """Whether these are the later passes of a pipeline, as in a log that kept only its last lines."""
        return bool(self.target and self.top and self.top[0].name not in {*_OPENING, _SWITCHED_OFF, "normalize_ops"})

    @property
    def ended(self) -> bool:
        """Whether the last pass is one that a pipeline ends with."""
        if self.target is None or not self.top or self.top[-1].name != _ENDINGS[self.target][1]:
            return False
        return self._near_end or (self._kernels_built and self.top[-2].name == CLEAN_UP)

    def is_over_before(self, name: str) -> bool:
        """Returns whether a pass of this name must belong to a later pipeline than these passes."""
        if name in _OPENING:
            return self._past_opening
        return self._near_end and self.ended and name != self.top[-1].name

    def take_opening(self) -> list[Pass]:
        """Removes and returns the last passes if they open the next pipeline: a disabled pass and its clean-up."""
        cut = len(self.top)
        while cut and self.top[cut - 1].name in (_SWITCHED_OFF, CLEAN_UP):
            cut -= 1
        while cut < len(self.top) and self.top[cut].name == CLEAN_UP:
            cut += 1
        taken, self.top = self.top[cut:], self.top[:cut]
        return taken

    def spans(self) -> list[Span]:
        """Returns the passes as spans laid end to end."""
        spans: list[Span] = []
        start, stage = 0.0, Stage.OPTIMISE
        for node in _merged_neighbours(self._in_order()):
            stage = _stage(node.name, stage)
            _lay_out(node, None, stage, start, spans)
            start += node.seconds
        return spans

    def _in_order(self) -> list[Pass]:
        """Returns the top-level passes, without those of a kernel build that has not ended."""
        return self.top[: self._kernel_passes_start()] if self.building else self.top

    def _follow(self, name: str) -> None:
        """Notes how far the pipeline has come."""
        namespace, separator, _ = name.partition("::")
        if separator and namespace in _ENDINGS and self.target is None:
            self.target = namespace
        if name in _OPENING or self.target:
            self.is_pipeline = True
        if name not in _OPENING and name not in (_SWITCHED_OFF, CLEAN_UP):
            self._past_opening = True
        if name == "replace_allocate" and self.target == "gpu":
            self.building = True
        if name == COMPILE_OPS:
            self.building, self._kernels_built = False, True
        if self.target and name == _ENDINGS[self.target][0]:
            self.building, self._near_end = False, True

    def _claim_children(self, parent: Pass) -> None:
        """Nests the preceding passes that `parent` may have run under it, while their times fit into its own."""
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
        """Returns the index of the first pass that ran as part of building kernels."""
        top = self.top
        first = next((n + 1 for n in reversed(range(len(top))) if top[n].name in _BEFORE_KERNELS | {COMPILE_OPS}), 0)
        if not first:
            first = next((n + 1 for n in reversed(range(len(top))) if top[n].name not in _FOR_KERNELS), 0)
        if first and top[first - 1].name != COMPILE_OPS:
            while first < len(top) and top[first].name in _JUST_BEFORE_KERNELS:
                first += 1
        return first

    def _condense(self) -> None:
        """Merges older passes by name to bound the memory. They keep their totals but lose their order."""
        first, last = self._kernel_passes_start(), len(self.top) - _MAX_UNPLACED // 10
        first = first if first < _MAX_UNPLACED // 2 else 0
        self.top[first:last] = _merged_by_name(self.top[first:last])


def _descendants(nodes: Iterable[Pass]) -> Iterator[Pass]:
    for node in nodes:
        yield node
        yield from _descendants(node.children)


def _totals(nodes: Iterable[Pass]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for node in _descendants(nodes):
        totals[node.name] = totals.get(node.name, 0.0) + node.seconds
    return totals


def _joined(name: str, nodes: list[Pass]) -> Pass:
    if len(nodes) == 1 and nodes[0].name == name:
        return nodes[0]
    children = _merged_by_name(child for node in nodes for child in node.children)
    parallel = _totals(Pass(*total) for node in nodes for total in (node.parallel or {}).items())
    return Pass(name, sum(node.seconds for node in nodes), children, parallel)


def _merged_by_name(nodes: Iterable[Pass]) -> list[Pass]:
    groups: dict[str, list[Pass]] = {}
    for node in nodes:
        name = node.name if node.name in groups or len(groups) < _MAX_NAMES else "other passes"
        groups.setdefault(name, []).append(node)
    return [_joined(name, group) for name, group in groups.items()]


def _merged_neighbours(nodes: Iterable[Pass]) -> list[Pass]:
    """Merges consecutive passes of one name, since a pass prints a line for each module."""
    return [_joined(name, list(group)) for name, group in itertools.groupby(nodes, lambda node: node.name)]


def _stage(name: str, previous: Stage) -> Stage:
    if name in (CLEAN_UP, _SWITCHED_OFF):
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
    for name, seconds in list((node.parallel or {}).items())[:_MAX_NAMES]:
        spans.append(Span(len(spans), own, f"{name}, summed", name, stage, start, start + seconds))
    for child in node.children:
        _lay_out(child, own, stage, start, spans)
        start += child.seconds
