"""Builds the charts of one inference by layer: a timeline of launches, and bars for the costliest layers."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Sequence

from passlens.profile.analysis.attribution import Use, Work, work_of
from passlens.profile.analysis.layers import Hosted, Layer
from passlens.profile.analysis.prompt import inference_noun
from passlens.profile.analysis.repeated_blocks import costliest_layers
from passlens.profile.analysis.traced_replay import TracedReplay, traced_replay
from passlens.profile.private_names import public_text
from passlens.profile.record import Run
from passlens.profile.record.inference import TIMESTAMPS
from passlens.profile.record.model_graph import ModulePath
from passlens.profile.text import facts, units
from passlens.profile.text.segment_notes import why
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Bar, Bars, Block, Swatch, Timeline, Track, lines_of, time_bars
from passlens_app.presentation.layer_rows import Entry, layer_tip
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection

_Parts = Sequence[tuple[Layer, float]]
_LEVELS = 4  # how many levels of modules to show below the one that wraps the model
_MODULE = Swatch("layer", colours.MUTED)
_KINDS = {
    Work.MATMUL: Swatch("matmul or conv", colours.BLUE),
    Work.REDUCTION: Swatch("reduction", colours.GREEN),
    Work.POINTWISE: Swatch("other", colours.SKY),
}
_ATTENTION = Swatch("attention", colours.PINK)
_HOST = Swatch("on the host", colours.VIOLET)
_GAP = Swatch("gap", colours.RED)


def inference_timeline(run: Run, levels: int = _LEVELS) -> Timeline:
    """Returns one inference as the device traced it, or else composed from the launches' separate times."""
    layers, traced = Layers.of(run), traced_replay(run)
    tree, title = layers.tree, f"{inference_noun(run).capitalize()} timeline"
    if not tree.root.whole_us:
        return Timeline(title, notice=facts.why_untimed(run))
    first = len(tree.trunk.path)
    deepest = min(first + levels, max(map(len, tree.graph.modules), default=0))
    parts = list(_parts(layers, traced))
    rows = [_modules(layers, parts, depth, is_top=depth == first) for depth in range(first, deepest)]
    tracks = [
        Track(f"level {number}", blocks, "layers" if number == 1 else "")
        for number, blocks in enumerate(rows, 1)
        if blocks
    ]
    if not tree.has_modules and tree.graph.nodes:
        tracks = [Track("nodes", _modules(layers, parts, 0, is_top=True), "nodes")]
    launches = list(_launches(run, layers))
    kernel_tracks = _traced_tracks(launches, traced) if traced else [Track("kernels", launches, "kernels")]
    used = {block.swatch for track in kernel_tracks for block in track.blocks}
    kinds = [each for each in (*_KINDS.values(), _ATTENTION, _HOST, _GAP) if each in used]
    meanings, tracks = [_MODULE, *kinds] if tracks else kinds, [*tracks, *kernel_tracks]
    if traced:
        title, axis = f"{title}, measured: {_gaps_and_overlaps(traced)}", "device time in a traced replay"
        return Timeline(title, axis, tracks, traced.length_us / 1e6, meanings, caption=_traced_caption(run, traced))
    caption = "The timeline is composed: launches are timed separately and laid end to end, with no gap or overlap."
    if reason := run.unknown.get(TIMESTAMPS):
        caption += f" The device's timestamps could not be read: {public_text(reason, run)}."
    axis = "launch times, laid end to end"
    return Timeline(f"{title}, composed", axis, tracks, tree.root.whole_us / 1e6, meanings, caption=caption)


def _gaps_and_overlaps(traced: TracedReplay) -> str:
    gaps = f"{units.microseconds(traced.gaps_us)} of gaps" if traced.gaps else "no gaps"
    if not traced.overlapped:
        return f"{gaps}, no overlap"
    launches = units.counted(traced.overlapped, "launch", "launches")
    return f"{gaps}, {units.microseconds(traced.overlap_us)} of overlap in {launches}"


def _traced_caption(run: Run, traced: TracedReplay) -> str:
    return (
        "Each launch's start and end are the device's own timestamps in one graph replay. A launch that starts early "
        "(programmatic dependent launch) spends part of its time waiting for the one before it. The traced replay took "
        f"{units.microseconds(traced.length_us)}; untraced, an inference takes {units.microseconds(run.latency_us)}."
    )


def _traced_tracks(launches: Sequence[Block], traced: TracedReplay) -> list[Track]:
    """Moves the launches to their timestamps. One that overlaps an earlier launch goes in a further row."""
    rows: dict[int, list[Block]] = collections.defaultdict(list)
    for block, (start, end), lane in zip(launches, traced.launches, traced.lanes, strict=True):
        rows[lane].append(block._replace(start=start / 1e6, end=end / 1e6))
    tracks = [Track(f"kernels {lane + 1}" if lane else "kernels", blocks, "kernels") for lane, blocks in rows.items()]
    gaps = [Block(None, "gap", start / 1e6, end / 1e6, _GAP, "No kernel is running.") for start, end in traced.gaps]
    return [*tracks, Track("gaps", gaps, "gaps", thin=True)] if gaps else tracks


def highlighted_keys(layers: Layers, selection: Selection) -> list[Hashable]:
    """Returns the timeline keys to highlight for a selection: its blocks, and the modules above and below them."""
    if layer := layers.find(selection.layer):
        members = layer.repeats or (layer,)
        around = [each for member in members for each in (*member.lineage(), *member.walk())]
        keys = [Selection(layer=member.path) for member in members]
        hosted = [("host", each.number) for each in layers.tree.hosted if each.layer in around]
        return [*keys, *layer.shares, *hosted, *(each.path for each in around if not each.node)]
    owners = layers.tree.owners_of_problem(selection.problem)
    uses = [
        number for number, use in enumerate(layers.tree.uses) if use.problem and use.problem.id == selection.problem
    ]
    return [*uses, *(each.path for owner in owners for each in owner.lineage())]


def _steps(layers: Layers) -> list[int | Hosted]:
    """Returns the indices of the kernel uses, and the host segments, in execution order."""
    tree, run = layers.tree, layers.run
    if not (run and tree.hosted):
        return list(range(len(tree.uses)))
    segment_of = {node: number for number, segment in enumerate(run.segments, 1) for node in segment.nodes}
    steps: list[int | Hosted] = []
    waiting = collections.deque(tree.hosted)
    for number, use in enumerate(tree.uses):
        # A constant is listed under the first segment that needs it.
        segment = max((segment_of.get(tree.graph.nodes[place].name, 0) for place in use.nodes), default=0)
        while waiting and waiting[0].number < segment:
            steps.append(waiting.popleft())
        steps.append(number)
    return [*steps, *waiting]


def _parts(layers: Layers, traced: TracedReplay | None) -> Iterator[tuple[Layer, float]]:
    """Yields layers and their microseconds in execution order. A shared launch is divided among its layers.

    In a traced replay, a kernel's layers have the time from the end of the previous kernel to its own end.
    """
    tree = layers.tree
    times: Sequence[float | None] = tree.use_times
    if traced:
        done_at = traced.done_at
        times = [done_at[use.launches.stop] - done_at[use.launches.start] for use in tree.uses]
    for step in _steps(layers):
        if isinstance(step, Hosted):
            yield step.layer, step.segment.time_us or 0.0
        elif time := times[step]:
            use = tree.uses[step]
            for owner, share in zip(tree.owners(use), use.shares.values() or [1.0], strict=True):
                yield owner, time * share


def _stretches(layers: Layers, parts: _Parts, depth: int, is_top: bool) -> list[tuple[ModulePath, float, float]]:
    """Returns the start and end of each module at this depth, in microseconds.

    With `is_top`, what lies outside the wrapping modules is included under its own innermost module. In a
    model without modules, the nodes stand in for them.
    """
    tree, has_modules, now = layers.tree, layers.tree.has_modules, 0.0
    stretches: list[tuple[ModulePath, float, float]] = []
    for owner, time in parts:
        start, now = now, now + time
        module = owner.path[:-1] if owner.node and has_modules else owner.path
        outside = module[:depth] != tree.trunk.path
        if len(module) > depth or (is_top and module and outside):
            path = module[: depth + 1]
            if stretches and stretches[-1][0] == path and stretches[-1][2] == start:
                start = stretches.pop()[1]
            stretches.append((path, start, now))
    return stretches


def _modules(layers: Layers, parts: _Parts, depth: int, is_top: bool) -> list[Block]:
    return [
        Block(Selection(layer=path), path[-1], start / 1e6, end / 1e6, _MODULE, "/".join(path), whole=path)
        for path, start, end in _stretches(layers, parts, depth, is_top)
    ]


def _launches(run: Run, layers: Layers) -> Iterator[Block]:
    now = 0.0
    for step in _steps(layers):
        if isinstance(step, Hosted):
            start, now = now, now + (step.segment.time_us or 0.0) / 1e6
            name = f"host segment {step.number}"
            details = lines_of(f"{units.counted(len(step.segment.nodes), 'node')} in ONNX Runtime", why(step.segment))
            yield Block(Selection(layer=step.layer.path), name, start, now, _HOST, details, ("host", step.number))
            continue
        use = layers.tree.uses[step]
        name, swatch = layers.kernel_name(use), _kind(layers, use)
        key = Selection(problem=use.problem.id) if use.problem else None
        where = ", ".join(owner.full_name for owner in layers.tree.owners(use)[:3])
        for launch in run.launches[use.launches.start : use.launches.stop]:
            start, now = now, now + (launch.time_us or 0.0) / 1e6
            yield Block(key, name, start, now, swatch, lines_of(launch.name, where), whole=step)


def _kind(layers: Layers, use: Use) -> Swatch:
    if use.problem and use.problem.family == "attention":
        return _ATTENTION
    if use.problem and use.problem.family == "pointwise":  # includes a copy whose cost is attributed to a matmul
        return _KINDS[Work.POINTWISE]
    node = layers.tree.owners(use)[0].node
    return _KINDS.get(work_of(node.operator) if node else Work.VIEW, _KINDS[Work.POINTWISE])


def layer_times(run: Run) -> Bars:
    """Returns bars of inference time by layer, or of build time if the run was not timed."""
    layers = Layers.of(run)
    tree, timed = layers.tree, layers.tree.root.whole_us is not None

    def bar(layer: Layer) -> Bar:
        seconds = (layer.whole_us or 0.0) / 1e6 if timed else layer.build_s
        caption = (
            f"{units.seconds(seconds)} · {units.percent(tree.share(layer) or 0)}" if timed else units.seconds(seconds)
        )
        swatch, tip = Swatch("", colours.BLUE if timed else colours.ORANGE), layer_tip(Entry(layers, layer))
        if tree.hosted:
            swatch = _HOST if (layer.host_us or 0) > (layer.time_us or 0) else Swatch("in kernels", colours.BLUE)
        return Bar(Selection(layer=layer.path), tree.short_name(layer), seconds, swatch, caption, tip=tip)

    bars = [bar(layer) for layer in costliest_layers(tree)] if tree.graph.nodes else []
    why_empty = "The kernels of this run name no ONNX nodes."
    if not timed:
        return time_bars("Build time by layer", "summed worker time", [each for each in bars if each.value], why_empty)
    caption = (
        "Innermost modules, with repeated blocks summed. A fused kernel counts towards the layer of its main operator."
    )
    noun = inference_noun(run)
    return time_bars(f"{noun.capitalize()} time by layer", f"time per {noun}", bars, why_empty, caption)
