"""Compares two runs layer by layer. That works even for two compilers whose kernels have nothing in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.analysis.layers import NO_LAYER, Layer, LayerTree, layer_tree
from passlens.profile.analysis.repeated_blocks import grouped_blocks
from passlens.profile.diff.changes import Change, LayerLaunches, largest_first
from passlens.profile.record import Run

_ALONE = 0.75  # a repeated block with this share of its group's change is named by itself


def layer_changes(base: Run, new: Run) -> list[Change]:
    """Returns the change in each innermost module's time per inference.

    Repeated blocks are summed, and listed as the children of their sum.
    """
    before, after = _tree(base, new), _tree(new, base)
    # If one run's kernels name no nodes, every layer of the other would seem to be new.
    if any(tree.root.whole_us is None or not any(use.nodes for use in tree.uses) for tree in (before, after)):
        return []
    return largest_first(list(_below(grouped_blocks(after), before, after)))


def most_changed(changes: Sequence[Change], direction: float) -> Change | None:
    """Returns the layer whose time changed most in the direction of the sign of `direction`."""
    along = (change for change in changes if change.delta * direction > 0 and change.name != NO_LAYER)
    if (found := next(along, None)) is None:
        return None
    return next((block for block in found.children if block.delta / found.delta >= _ALONE), found)


def _tree(run: Run, other: Run) -> LayerTree:
    """Returns the run's layer tree.

    A run without a graph uses the other run's, if its kernels name nodes of that graph.
    """
    if run.graph is None and other.graph:
        borrowed = LayerTree(other.graph, run)
        if any(use.nodes for use in borrowed.uses):
            return borrowed
    return layer_tree(run)


def _below(parent: Layer, before: LayerTree, after: LayerTree) -> Iterator[Change]:
    for layer in parent.children:
        members = layer.repeats or (layer,)
        if not _has_time(layer, before):
            continue
        if layer.path == after.trunk.path or any(
            _has_time(child, before) for child in layer.children if not child.node
        ):
            yield from _below(layer, before, after)
            continue
        blocks = [_change(member, [member], before, after) for member in members] if len(members) > 1 else []
        change = _change(layer, members, before, after)
        change.children = largest_first(blocks)
        yield change
    for counterpart in _counterparts(parent.repeats, before):
        for gone in counterpart.children:
            if gone.whole_us is not None and gone.path not in after.by_path:
                yield Change(before.short_name(gone), gone.whole_us / 1e6, None, LayerLaunches(gone.launches, None))


def _has_time(layer: Layer, before: LayerTree) -> bool:
    return bool(layer.has_cost or _counterparts(layer.repeats or (layer,), before))


def _counterparts(layers: Sequence[Layer], tree: LayerTree) -> list[Layer]:
    """Returns the layers of another tree that have the same paths and take time there."""
    return [
        counterpart
        for layer in layers
        if (counterpart := tree.by_path.get(layer.path)) and counterpart.whole_us is not None
    ]


def _change(layer: Layer, members: Sequence[Layer], before: LayerTree, after: LayerTree) -> Change:
    counterparts = _counterparts(members, before)
    launches = sum(
        len(before.uses[number].launches) for number in {n for counterpart in counterparts for n in counterpart.shares}
    )
    return Change(
        after.short_name(layer),
        sum(counterpart.whole_us or 0.0 for counterpart in counterparts) / 1e6 if counterparts else None,
        None if layer.whole_us is None else layer.whole_us / 1e6,
        LayerLaunches(launches, layer.launches, layer.host_us is not None),
        problem=next(iter(after.problems_of(layer)), None),
        layer=layer.path,
    )
