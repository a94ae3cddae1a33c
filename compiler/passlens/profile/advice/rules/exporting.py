"""Advises another export, where one part of the model makes many distinct kernels or has to run on the host."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from passlens.profile.advice import commands
from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis import segments
from passlens.profile.analysis.layers import LayerTree, layer_tree
from passlens.profile.analysis.model_parts import UnrolledLoop, end_before, unrolled_loops
from passlens.profile.analysis.passes import pass_tree, stage_seconds
from passlens.profile.record import Engine, Metric, Problem, Run, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

_LEAST_SHARE = 0.25  # of the compile time or of the latency
_LEAST_SECONDS = 1.0
# Changing the model takes more work than changing a flag, so an equal gain ranks lower.
_NEEDS_EXPORT = 0.8

_MASK = "Keep the shapes static: use a mask with Where, or TopK with a fixed k, in place of selecting by the data."
_NOISE = "Draw the random numbers in your own code, and pass them in as an input."
_TEXT = "Do the work on strings in your own code, and pass the model numbers."
_REMEDIES = {
    "NonMaxSuppression": "Return all boxes and scores from the model, and suppress overlaps in your own code.",
    "If": "Export each branch as a model of its own, or compute both and choose with Where.",
    "Loop": "Export it with a constant trip count, or export one step and loop in your own code.",
    "ImageDecoder": "Decode the image in your own code, and pass the model its pixels.",
    **dict.fromkeys(["NonZero", "Compress", "Unique"], _MASK),
    **dict.fromkeys(["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"], _NOISE),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike"], _NOISE),
    **dict.fromkeys(["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"], _TEXT),
}


def share_kernels(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    """Names the unrolled loop whose kernels take much of the compile."""
    if not (run.capabilities.problems_are_kernels and run.compile_s and (all_s := _worker_s(run.problems))):
        return
    tree = layer_tree(run)
    if (loop := max(unrolled_loops(tree), key=lambda each: _worker_s(each.problems), default=None)) is None:
        return
    stages = stage_seconds(pass_tree(run))
    building_s = stages.get(Stage.BUILD, 0.0) + stages.get(Stage.BENCHMARK, 0.0)
    loop_s = building_s * _worker_s(loop.problems) / all_s
    saved = loop_s * (1 - len(loop.series) / len(loop.problems))  # one kernel of each series is still built
    if saved < max(_LEAST_SHARE * run.compile_s, _LEAST_SECONDS):
        return
    why = (
        f"An unrolled loop {_place_of(tree, loop)} makes {len(loop.problems):,} of the {len(run.problems):,} "
        f"distinct kernels, which differ only in {'their sizes' if loop.sizes_differ else 'offsets or constants'} "
        f"and took about {loop_s / run.compile_s:.0%} of the compile."
    )
    if loop.sizes_differ:
        how = "Pad every step to the longest and mask it, or compute all steps in one batched operation."
    else:
        how = "Compute all steps in one batched operation, or export one step and loop in your own code."
    left = run.compile_s - saved
    yield Action(
        "distinct_kernels",
        "Export the loop so that its steps share their kernels",
        Finding(why, Evidence.LAYERS, problem=loop.problems[0].id, layer=loop.layer.path or None),
        [effect_on(run, Metric.COMPILE, (0.6 * left, 1.2 * left))],  # the passes and the linking shrink too
        weight=1.2,  # a cache hides this cost only until the model changes
        how=how,
    )


def leave_the_host(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    """Names the node whose host segment takes much of the latency."""
    hosted = [segment for segment in segments.on_host(run) if segment.reasons and segment.time_us]
    if not (hosted and run.latency_us and run.graph):
        return
    # The parts are timed in other inferences than the whole, so they are compared with their own sum.
    compiled_us = sum(segment.time_us or 0 for segment in run.segments if segment.engine is Engine.PASSLENS)
    lost_us = segments.host_us(run) + segments.transfer_us(run)
    if (share := lost_us / (lost_us + compiled_us)) < _LEAST_SHARE:
        return
    tree = layer_tree(run)
    name, reason = next(iter(max(hosted, key=lambda segment: segment.time_us or 0).reasons.items()))
    leaf = next((leaf for leaf in tree.leaves if leaf.node and leaf.node.name == name), None)
    why = (
        f"The host and its transfers take {units.microseconds(lost_us)}, against {units.microseconds(compiled_us)} in "
        f"compiled kernels, and {name} cannot be compiled: {reason.partition('. ')[0].rstrip('.')}."
    )
    action = Action(
        "host_segment",
        f"Export the model without {name}",
        Finding(why, Evidence.LAYERS, layer=leaf.path if leaf else None),
        [effect_on(run, Metric.LATENCY)],
        weight=_NEEDS_EXPORT * share,
        how=_remedy(leaf.node.operator if leaf and leaf.node else "", reason),
    )
    on_host = {node for segment in segments.on_host(run) for node in segment.nodes}
    tail = [place for place, node in enumerate(run.graph.nodes) if node.name in on_host and not node.constant]
    if not segments.compiled_for_data(run) and (end := end_before(run.graph.nodes, tail)):
        action = dataclasses.replace(
            action,
            effects=[effect_on(run, Metric.LATENCY, (0.65 * compiled_us / 1000, 1.3 * compiled_us / 1000))],
            changes={"until": end.name, **commands.family_pins(run)},
            weight=_NEEDS_EXPORT,
            how=f"{action.how} Ending the model at {end.name} shows its latency without that work or any transfer.",
        )
    yield action


def _remedy(operator: str, reason: str) -> str:
    """Returns how to export around a node. The importer's reason may end in a remedy of its own."""
    own = reason.partition(". ")[2]
    general = "Build it from operators that Passlens compiles, or move it to the start or the end of the model."
    return _REMEDIES.get(operator) or (f"{own.rstrip('.')}." if own else general)


def _place_of(tree: LayerTree, loop: UnrolledLoop) -> str:
    """Names the loop's module or node. A module that is nearly the whole model says little, so its nodes are named."""
    if loop.layer.path and loop.layer is not tree.trunk:
        return f"in {tree.short_name(loop.layer)}"
    first, last = (tree.graph.nodes[loop.places[at]].name for at in (0, -1))
    nodes = f"from {first} to {last}"
    return f"in {tree.short_name(loop.layer)}, {nodes}," if loop.layer.path else nodes


def _worker_s(problems: Sequence[Problem]) -> float:
    return sum(candidate.cost_s for problem in problems for candidate in problem.candidates)
