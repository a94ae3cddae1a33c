"""One inference by layer: its launches end to end under their modules, and the costliest layers as bars."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from passlens.profile import facts, units
from passlens.profile.attribution import Use, Work, work_of
from passlens.profile.layers import Layer
from passlens.profile.model_graph import ModulePath
from passlens.profile.record import Run
from passlens.profile.repeats import costliest_layers
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Bar, Bars, Block, Lane, Swatch, Timeline, lines_of, time_bars
from passlens_app.presentation.layer_rows import Entry, layer_tip
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection

_LEVELS = 4  # of modules, below the one that wraps the model
_MODULE = Swatch("layer", colours.MUTED)
_KINDS = {
    Work.PRODUCT: Swatch("product", colours.BLUE),
    Work.REDUCTION: Swatch("reduction", colours.GREEN),
    Work.POINTWISE: Swatch("other", colours.SKY),
}
_ATTENTION = Swatch("attention", colours.PINK)
_TITLE = "Inference timeline"


def inference_timeline(run: Run, levels: int = _LEVELS) -> Timeline:
    layers = Layers.of(run)
    tree = layers.tree
    if not tree.root.time_us:
        return Timeline(_TITLE, notice=facts.why_untimed(run))
    first = len(tree.trunk.path)
    deepest = min(first + levels, max(map(len, tree.graph.modules), default=0))
    rows = [_modules(layers, depth, is_top=depth == first) for depth in range(first, deepest)]
    lanes = [Lane(f"level {number}", blocks, f"level {number}") for number, blocks in enumerate(rows, 1) if blocks]
    if not tree.has_modules and tree.graph.nodes:
        lanes = [Lane("nodes", _modules(layers, 0, is_top=True), "nodes")]
    launches = list(_launches(run, layers))
    used = {block.swatch for block in launches}
    return Timeline(
        _TITLE,
        "composed from per-launch times",
        [*lanes, Lane("kernels", launches, "kernels")],
        tree.root.time_us / 1e6,
        [*([_MODULE] if lanes else []), *(each for each in (*_KINDS.values(), _ATTENTION) if each in used)],
        caption="Each launch's own time, laid end to end under its modules. It is no trace: launches may overlap.",
    )


def stand_out(layers: Layers, selection: Selection) -> list[Hashable]:
    """The keys that make the timeline show a selection: its blocks, and the modules above and below them."""
    if layer := layers.find(selection.layer):
        members = layer.repeats or (layer,)
        around = [each for member in members for each in (*member.lineage(), *member.walk())]
        keys = [Selection(layer=member.path) for member in members]
        return [*keys, *layer.shares, *(each.path for each in around if not each.node)]
    owners = layers.tree.owners_of_problem(selection.problem)
    uses = [
        number for number, use in enumerate(layers.tree.uses) if use.problem and use.problem.id == selection.problem
    ]
    return [*uses, *(each.path for owner in owners for each in owner.lineage())]


def _stretches(layers: Layers, depth: int, is_top: bool) -> list[tuple[ModulePath, float, float]]:
    """From when to when each module at this depth runs, in microseconds. A shared launch is cut up among its layers.

    With `is_top`, what lies outside the wrapping modules is included under its own innermost module. In a
    model without modules, the nodes stand in for them.
    """
    tree, has_modules, now = layers.tree, layers.tree.has_modules, 0.0
    stretches: list[tuple[ModulePath, float, float]] = []
    for use, time in zip(tree.uses, tree.use_times, strict=True):
        for owner, share in zip(tree.owners(use), use.shares.values() or [1.0], strict=True):
            start, now = now, now + time * share
            module = owner.path[:-1] if owner.node and has_modules else owner.path
            outside = module[:depth] != tree.trunk.path
            if not time or not (len(module) > depth or (is_top and module and outside)):
                continue
            path = module[: depth + 1]
            if stretches and stretches[-1][0] == path and stretches[-1][2] == start:
                start = stretches.pop()[1]
            stretches.append((path, start, now))
    return stretches


def _modules(layers: Layers, depth: int, is_top: bool) -> list[Block]:
    return [
        Block(Selection(layer=path), path[-1], start / 1e6, end / 1e6, _MODULE, "/".join(path), whole=path)
        for path, start, end in _stretches(layers, depth, is_top)
    ]


def _launches(run: Run, layers: Layers) -> Iterator[Block]:
    now = 0.0
    for number, use in enumerate(layers.tree.uses):
        name, swatch = layers.kernel_name(use), _kind(layers, use)
        key = Selection(problem=use.problem.id) if use.problem else None
        where = ", ".join(owner.full_name for owner in layers.tree.owners(use)[:3])
        for launch in run.launches[use.launches.start : use.launches.stop]:
            start, now = now, now + (launch.time_us or 0.0) / 1e6
            yield Block(key, name, start, now, swatch, lines_of(launch.name, where), whole=number)


def _kind(layers: Layers, use: Use) -> Swatch:
    if use.problem and use.problem.family == "attention":
        return _ATTENTION
    node = layers.tree.owners(use)[0].node
    return _KINDS.get(work_of(node.operator) if node else Work.VIEW, _KINDS[Work.POINTWISE])


def layer_times(run: Run) -> Bars:
    """Of a run that was not timed, the build times."""
    layers = Layers.of(run)
    tree, timed = layers.tree, layers.tree.root.time_us is not None

    def bar(layer: Layer) -> Bar:
        seconds = (layer.time_us or 0.0) / 1e6 if timed else layer.build_s
        caption = (
            f"{units.seconds(seconds)} · {units.percent(tree.share(layer) or 0)}" if timed else units.seconds(seconds)
        )
        swatch, tip = Swatch("", colours.BLUE if timed else colours.ORANGE), layer_tip(Entry(layers, layer))
        return Bar(Selection(layer=layer.path), tree.short_name(layer), seconds, swatch, caption, tip=tip)

    bars = [bar(layer) for layer in costliest_layers(tree)] if tree.graph.nodes else []
    why_empty = "The kernels of this run name no ONNX nodes."
    if not timed:
        return time_bars("Build time by layer", "worker time", [each for each in bars if each.value], why_empty)
    caption = (
        "The innermost modules, with like blocks summed. A fused node's time is in the layer of its kernel's anchor."
    )
    return time_bars("Inference time by layer", "all launches", bars, why_empty, caption)
