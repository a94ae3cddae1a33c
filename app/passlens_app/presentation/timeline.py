"""Builds the timeline of a run, with one track per worker, and the texts for a block or a marked range."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict

from passlens.descriptions.stages import stage_name
from passlens.profile.analysis import kernels, passes
from passlens.profile.record import BEFORE_LANE, BENCHMARK_LANE, MAIN_LANE, MEASURE_LANE, Run, Span, Stage
from passlens.profile.text import units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Block, Swatch, SwatchShape, Timeline, Track, lines_of
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.meanings import span_meaning
from passlens_app.presentation.passes import KERNEL_SPANS, is_builder, stage_swatch
from passlens_app.presentation.selection import Selection

_FIRST_TRACKS = (BEFORE_LANE, MAIN_LANE, MEASURE_LANE, BENCHMARK_LANE)
_NAMED_PROBLEMS = 4  # more would crowd the plot out of its panel
_MEASURED = "The main track adds up to the compile time. Workers run beside it, and timing and verifying follow it."
_END_TO_END = (
    "Durations are measured, but this compiler reports no start times. Other tracks are not part of the total."
)
_LARGEST_IN_RANGE = 2


def timeline(run: Run) -> Timeline:
    every_span = sorted(passes.on_one_clock(run), key=lambda span: span.start)
    spans = [span for span in every_span if span.parent is None]
    now = max([passes.lead_time(run) + passes.elapsed(run), *(span.end or span.start for span in spans)])
    labels, stages = kernels.problem_labels(run), {stage: stage_swatch(stage) for stage in Stage}
    built = dict.fromkeys(span.problem for span in spans if span.problem and span.stage is Stage.BUILD)
    problems = {
        problem: Swatch(labels.get(problem, problem), colour)
        for problem, colour in zip(built, itertools.cycle(colours.PROBLEMS))
    }
    failures = {(problem.id, c.config): c.reason or c.outcome for problem, c in kernels.skipped(run) if c.cost_s}
    layers = Layers.of(run)
    places = {problem.id: f"in {names}" for problem in run.problems if (names := layers.layers_in_brief(problem.id))}

    def block(span: Span) -> Block:
        end = now if span.end is None else span.end
        if span.problem is None:
            name, other = span.name, stage_name(span.stage)
            if name in KERNEL_SPANS:  # it is the stage itself, so it takes the legend's name
                name, other = other, name
            details = lines_of(other, span_meaning(run, span))
            return Block(Selection(span.id), name, span.start, end, stages[span.stage], details)
        failure = failures.get((span.problem, span.config or ""))
        return Block(
            Selection(problem=span.problem, config=span.config),
            labels.get(span.problem, span.name),
            span.start,
            end,
            problems[span.problem] if span.stage is Stage.BUILD and span.parent is None else stages[span.stage],
            lines_of(stage_name(span.stage), span.config, places.get(span.problem), failure and f"failed: {failure}"),
            whole=Selection(problem=span.problem),
            failed=failure is not None,
        )

    tracks: dict[str, list[Block]] = defaultdict(list)
    steps: dict[str, list[Block]] = defaultdict(list)  # the spans' children, by track
    for span in spans:
        tracks[span.lane].append(block(span))
    outer = {span.id for span in spans}
    for span in (span for span in every_span if span.parent in outer):
        steps[span.lane].append(block(span))
    rows = []
    for name in sorted(tracks, key=_order):
        rows.append(Track(name, tracks[name], _clock(name), is_builder(name)))
        if steps[name]:
            rows.append(Track("", steps[name], clock="", thin=True))
    blocks = [block for track in rows for block in track.blocks]
    used = {block.swatch for block in blocks}
    meanings = [swatch for swatch in stages.values() if swatch in used]
    if len(problems) > _NAMED_PROBLEMS:
        meanings.append(Swatch("builds, coloured by kernel", "", SwatchShape.STRIPES))
    else:
        meanings += problems.values()
    if any(block.failed for block in blocks):
        meanings.append(Swatch("failed", colours.RED, SwatchShape.CROSS))
    end_to_end = not run.capabilities.pass_starts
    return Timeline(
        f"The passes of {run.label}, laid end to end" if end_to_end else f"Timeline of the {run.label} run",
        "wall time",
        rows,
        now or 1.0,
        meanings,
        notice="" if tracks else "No pass was recorded.",
        caption=_END_TO_END if end_to_end else _MEASURED,
    )


def _clock(track: str) -> str:
    return {MAIN_LANE: "compile, wall time", MEASURE_LANE: "after the compile", BEFORE_LANE: "wall time"}.get(
        track, "worker time"
    )


def _order(track: str) -> tuple[int, bool, int]:
    rank = _FIRST_TRACKS.index(track) if track in _FIRST_TRACKS else len(_FIRST_TRACKS)
    return rank, is_builder(track), int(re.sub(r"\D", "", track) or 0)


def block_tip(figure: Timeline, block: Block) -> str:
    seconds = block.end - block.start
    length = f"{units.seconds(seconds)} · {units.percent(seconds / figure.total)} of the timeline"
    return lines_of(block.name, length, block.details)


def range_summary(figure: Timeline, start: float, end: float, room: int = 10) -> list[str]:
    """Returns lines that summarise a time range: its length, and a separate sum for each clock.

    Each sum is followed by its largest parts, as far as `room` lines allow.
    """
    inside: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for track in (track for track in figure.tracks if track.clock):
        overlaps = ((block.name, min(block.end, end) - max(block.start, start)) for block in track.blocks)
        inside[track.clock] += (pair for pair in overlaps if pair[1] > 0)
    lines = [f"{units.seconds(end - start)}, from {units.seconds(start)}"]
    inside = {clock: parts for clock, parts in inside.items() if parts}
    for clock, parts in inside.items():
        by_name: dict[str, float] = defaultdict(float)
        for name, seconds in parts:
            by_name[name] += seconds
        lines.append(f"{clock}: {units.seconds(sum(by_name.values()))} in {units.counted(len(parts), 'span')}")
        listed = min(max((room - 1) // len(inside) - 1, 0), _LARGEST_IN_RANGE)
        largest = sorted(by_name.items(), key=lambda pair: -pair[1])[:listed]
        lines += (f"    {name}: {units.seconds(seconds)}" for name, seconds in largest)
    return lines
