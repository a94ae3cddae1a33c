"""The findings of a run: sentences that say what stands out, each with a link to its evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from passlens.descriptions.spans import MEASURE_SPANS
from passlens.descriptions.stages import stage_name
from passlens.profile.analysis import bounds, consistency, disturbance, kernels, passes, roofline, tradeoff
from passlens.profile.analysis.layers import NO_LAYER, layer_tree
from passlens.profile.analysis.prompt import prompt_of
from passlens.profile.analysis.repeated_blocks import costliest_layers
from passlens.profile.record import MEASURE_LANE, Origin, Outcome, Run, RunState, Stage, Verdict
from passlens.profile.record.model_graph import ModulePath
from passlens.profile.text import facts, frame_notes, precision, run_warnings, side_by_side, units
from passlens.profile.text.bounds import where_to_save

# Tuning that gains less than this share of the kernels' time is reported as wasted.
_IDLE_GAIN = 0.01
# A layer with less than this share of the build time does not explain a long compile.
_NOTABLE_SHARE = 0.1
# The Tradeoff view weighs all runs. The findings name only this many, with the run itself first in line.
_MOST_MODES = 2


class Evidence(StrEnum):
    """The view that shows the evidence for a finding."""

    LAYERS = "Layers"
    PASSES = "Passes"
    KERNELS = "Kernels"
    SKIPPED = "Skipped"
    TRADEOFF = "Tradeoff"


@dataclass(frozen=True)
class Finding:
    """A sentence about a run, and what to select to see its evidence."""

    text: str
    evidence: Evidence | None = None
    span: int | None = None
    problem: str | None = None
    config: str | None = None
    alarming: bool = False
    layer: ModulePath | None = None
    variant: str | None = None
    chart: str | None = None  # as `passlens report --chart` names it, if the view's first chart does not show it


def findings(run: Run, runs: Sequence[Run]) -> list[Finding]:
    """Returns the findings of a run, with anything that went wrong first. `runs` are all the runs of the profile."""
    return [
        *alarms(run, runs),
        *_precision(run),
        *_layers(run),
        *_modes(run, runs),
        *_frames(run),
        *_longest_stage(run),
        *_compile_time(run),
        *_variants(run),
        *_kernels_by_phase(run, runs),
        *_providers(run),
        *_trials(run),
        *_skips(run),
        *(Finding(f"Unknown: {what} ({how}).") for what, how in run.unknown.items()),
    ]


def alarms(run: Run, runs: Sequence[Run]) -> list[Finding]:
    """Returns the failures and warnings that every view and report must show beside the run's figures."""
    return [*failures(run), *(Finding(warning, alarming=True) for warning in run_warnings.warnings(run, runs))]


def failures(run: Run) -> list[Finding]:
    """Returns what went wrong in a run. Unlike its warnings, these never fold away."""
    return list(_trouble(run))


def _trouble(run: Run) -> Iterator[Finding]:
    if run.state in (RunState.CANCELLED, RunState.FAILED):
        text = (run.error or f"the run {'failed' if run.state is RunState.FAILED else 'was cancelled'}").rstrip(".")
        yield Finding(f"The figures are partial: {text}.", alarming=True)
    if run.verification.status in (Verdict.FAILED, Verdict.INCONCLUSIVE) or run.verification.empty:
        yield Finding(f"Verification {facts.verification(run).rstrip('.')}.", alarming=True)
    if found := run.verification.divergence:
        text = f"The results first go wrong in {(facts.divergence(run) or '').rstrip('.')}."
        yield Finding(text, Evidence.KERNELS, problem=found.problem, alarming=True)
    if wrong := [pair for pair in run.candidates() if pair[1].outcome is Outcome.WRONG_RESULT]:
        text = f"The tuner rejected {units.counted(len(wrong), 'config')} for computing wrong results."
        yield Finding(text, Evidence.SKIPPED, None, wrong[0][0].id, wrong[0][1].config, alarming=True)


def _precision(run: Run) -> Iterator[Finding]:
    if worst := precision.worst_layer(run):
        yield Finding(worst[1], Evidence.LAYERS, layer=worst[0].path, chart="errors")
    if run.kept_float32 and run.kept_float32.nodes:
        yield Finding(f"Kept in float32: {precision.kept_layers(run)}", Evidence.LAYERS)


def _modes(run: Run, runs: Sequence[Run]) -> Iterator[Finding]:
    measured = tradeoff.points(tradeoff.comparable(run, runs))
    usable = [point for point in measured if point.verdict is not Verdict.FAILED]
    front = tradeoff.pareto_front(usable)
    cheapest = tradeoff.cheapest_from(measured)
    telling = sorted(usable[1:], key=lambda point: (point.holds(run), point in front, point.compile_s))[-_MOST_MODES:]
    for point in sorted(telling, key=lambda point: point.compile_s):
        # Compare with the point that this one takes over from, so that the count matches the table.
        others = cheapest if point in cheapest else front
        if not (quicker := [each for each in others if each is not point and each.compile_s <= point.compile_s]):
            continue
        quick = quicker[-1]
        longer = f"compiles {units.seconds(point.compile_s - quick.compile_s)} longer than {quick.name}"
        change = units.percent(abs(point.latency_us / quick.latency_us - 1))
        if (count := tradeoff.break_even(quick, point)) is not None:
            result = f"cuts latency by {change}, which pays off after {units.count(count)} inferences"
            if point not in cheapest:
                result = f"cuts latency by {change}, but another run is cheaper for any number of inferences"
        else:
            result = f"runs {change} slower" if quick.leads(point) else "makes no difference beyond the noise"
        for slower, faster in ((quick, point), (point, quick)):
            if tradeoff.disturbed_rivals(faster, [slower]):
                result += f", though the timing of {slower.name} was disturbed"
        yield Finding(f"{point.name[:1].upper()}{point.name[1:]} {longer} and {result}.", Evidence.TRADEOFF)
    for note in side_by_side.notes([each for point in measured for each in point.runs]):
        yield Finding(note, Evidence.TRADEOFF)


def _frames(run: Run) -> Iterator[Finding]:
    if breaks := frame_notes.breaks_note(run):
        yield Finding(f"torch.compile met {breaks}.", Evidence.PASSES)
    if recompiles := frame_notes.recompiles_note(run):
        yield Finding(f"{recompiles}.", Evidence.PASSES)
    if uncompiled := [frame for frame in run.frames if frame.fallback]:
        text = f"{units.counted(len(uncompiled), 'frame')} got no compiled code, such as {uncompiled[0].function}: "
        yield Finding(f"{text}{(uncompiled[0].error or '').rstrip('.')}.", Evidence.PASSES)


def _longest_stage(run: Run) -> Iterator[Finding]:
    parts, total = passes.stage_parts(run), passes.elapsed(run)
    if not total or not parts:
        return
    part = max(parts, key=lambda part: part.seconds)
    spans, share = part.main_pass, f"{units.percent(part.seconds / total)} of {facts.what_elapsed(run)}"
    time = units.seconds(passes.total_seconds(spans)) + (f" in {len(spans):,} calls" if len(spans) > 1 else "")
    name = f"'{spans[0].name}'" if " " in spans[0].name else spans[0].name  # another compiler's may be a phrase
    text = f"The {stage_name(part.stage)} stage took {share} "
    if len(part.passes) == 1:
        text += f"({time}), all in {name}"
    else:
        text += f"({units.seconds(part.seconds)}), and its longest pass is {name} ({time})"
    graph = sum(each.seconds for each in parts if each.stage in passes.GRAPH_STAGES)
    if graph and part.stage in (Stage.BUILD, Stage.BENCHMARK):
        text += f"; graph passes took {units.percent(graph / total)}"
    yield Finding(f"{text}.", Evidence.PASSES, spans[0].id)


def _compile_time(run: Run) -> Iterator[Finding]:
    total = passes.elapsed(run)
    if (after := passes.after_compile(run)) and sum(after.values()) > total:
        name = max(after, key=after.__getitem__)
        text = f"Timing and verifying took {units.seconds(sum(after.values()))} after the compile. "
        longest_step = next(span.id for span in run.spans if span.name == name and span.lane == MEASURE_LANE)
        text += f"The longest step was {name} ({units.seconds(after[name])})"
        text += f", which {what[0].lower()}{what[1:]}" if (what := MEASURE_SPANS.get(name)) else "."
        yield Finding(f"{text} --compile-only skips all that.", Evidence.PASSES, longest_step)
    builds = [(c.compile_s, problem, c) for problem, c in run.candidates() if c.compile_s]
    if len(builds) > 3 and not disturbance.compile_was_disturbed(run):  # each build is a single sample
        builds.sort(key=lambda build: build[0])
        (longest, problem, candidate), usual = builds[-1], builds[len(builds) // 2][0]
        if longest > 5 * usual:
            text = f"One config of {kernels.problem_labels(run)[problem.id]} took {units.seconds(longest)} to build, "
            text += f"{longest / usual:.0f} times the median."
            yield Finding(text, Evidence.KERNELS, None, problem.id, candidate.config)


def _variants(run: Run) -> Iterator[Finding]:
    if not (tried := run.variants):
        return
    kept = [variant for variant in tried if variant.kept]
    labels = " and ".join(variant.label for variant in kept)
    if not kept:
        text = f"Max mode tried {units.counted(len(tried), 'variant')} of the whole model, and kept none."
    elif ratio := run.variants_ratio:
        text = f"Max mode tried {units.counted(len(tried), 'variant')} of the whole model: "
        text += f"compiled {labels}, it is {units.percent(1 - ratio)} faster."
    else:
        text = f"The model is compiled {labels}, as an earlier run on this device chose."
    yield Finding(text, Evidence.KERNELS, variant=(kept or tried)[0].name)


def _trials(run: Run) -> Iterator[Finding]:
    tried = [
        (each.trial.after_us - each.trial.before_us, problem, each) for problem, each in run.candidates() if each.trial
    ]
    if not tried:
        return
    won = [entry for entry in tried if entry[2].selected]
    _, problem, candidate = min(won or tried, key=lambda entry: entry[0])
    text = f"Tuning also timed {units.counted(len(tried), 'runner-up', 'runners-up')} inside the whole model, "
    text += f"and {len(won) or 'none'} won there."
    yield Finding(text, Evidence.KERNELS, problem=problem.id, config=candidate.config)


def _kernels_by_phase(run: Run, runs: Sequence[Run]) -> Iterator[Finding]:
    """Yields the findings on kernels. With a KV cache, a step and the prompt each have their own."""
    prompt = prompt_of(run)
    for where, phase in (("In a step", run), ("In the prompt", prompt)) if prompt else (("", run),):
        for finding in (*_tuning(phase), *_inference(phase, runs)):
            if where and finding.evidence:
                yield replace(finding, text=f"{where}, {finding.text[0].lower()}{finding.text[1:]}")
            elif phase is run:
                yield finding


def _tuning(run: Run) -> Iterator[Finding]:
    rows = [row for row in kernels.kernel_summaries(run) if row.problem.uses or not run.generation]
    tuned = [(row, gain) for row in rows if (gain := row.gain_us) is not None]
    untuned = sum(row.untuned_us for row in rows)
    cost = sum(row.tuning_s for row, _ in tuned)
    if not untuned or not cost:
        return
    best, gain = max(tuned, key=lambda pair: pair[1])
    if gain <= 0:
        text = f"Tuning took {units.seconds(cost)} of worker time, and no config was clearly faster than eager mode's."
        yield Finding(text, Evidence.KERNELS, chart="tuning")
        return
    total = sum(gain for _, gain in tuned)
    if total >= gain:
        text = f"Tuning cut kernel time by {units.percent(total / untuned)}, as the tuner timed it; "
        text += f"{best.label} gave {units.percent(gain / total)} of that ({units.microseconds(gain)})."
    else:
        text = f"By the tuner's own timings, {best.label} gained {units.microseconds(gain)}, "
        text += f"and the other kernels together lost {units.microseconds(gain - total)}."
    yield Finding(text, Evidence.KERNELS, problem=best.problem.id, chart="tuning")
    idle, gained = [], 0.0
    for row, gain in sorted(tuned, key=lambda pair: pair[1] / (pair[0].tuning_s or 1e-9)):
        if gained + gain > _IDLE_GAIN * untuned:
            break
        idle.append(row)
        gained += max(gain, 0.0)
    if (share := sum(row.tuning_s for row in idle) / cost) >= 0.1 and len(idle) < len(tuned):
        text = f"{len(idle)} of {len(tuned)} tuned kernels took {units.percent(share)} of the tuning time, "
        text += f"and saved {units.percent(gained / untuned)} of kernel time."
        costliest = max(idle, key=lambda row: row.tuning_s)
        yield Finding(text, Evidence.KERNELS, problem=costliest.problem.id, chart="tuning")


def _layers(run: Run) -> Iterator[Finding]:
    tree = layer_tree(run)
    ranked = costliest_layers(tree)
    named = [layer for layer in ranked if layer.name != NO_LAYER]
    if len(named) < 2:
        return
    slowest, costliest = named[0], max(named, key=lambda layer: layer.build_s)
    clauses = []
    share = tree.share(slowest) if consistency.can_rank(run, tree.problems_of(slowest)) else None
    if share:
        blocks = f" in {len(slowest.repeats)} repeated blocks" if len(slowest.repeats) > 1 else ""
        of = "kernel and host time" if tree.hosted else "a step's kernel time" if run.generation else "kernel time"
        time = f"{units.percent(share)} of {of} ({units.microseconds(slowest.whole_us)}{blocks})"
        noun = "layer" if slowest is ranked[0] else "named layer"
        clauses.append(f"The slowest {noun} is {tree.short_name(slowest)}, with {time}")
    # Nodes share a kernel's cost, so without modules the costliest node need not have the costliest kernel.
    if tree.has_modules and costliest.build_s > _NOTABLE_SHARE * tree.root.build_s:
        name = "it also" if clauses and costliest is slowest else tree.short_name(costliest)
        cost = f"{units.percent(costliest.build_s / tree.root.build_s)} of the worker time"
        clauses.append(f"{name if clauses else f'The layer {name}'} took longest to compile, with {cost}")
    if clauses:
        layer = slowest if share else costliest
        problem = next(iter(tree.problems_of(layer)), None)
        yield Finding(f"{'; '.join(clauses)}.", Evidence.LAYERS, problem=problem, layer=layer.path)


def _inference(run: Run, runs: Sequence[Run]) -> Iterator[Finding]:
    summaries = kernels.kernel_summaries(run)
    if summaries and (row := summaries[0]).share and consistency.can_rank(run, [row.problem.id]):
        text = f"The costliest kernel, {row.label}, takes {units.percent(row.share)} of kernel time"
        text += f" in {units.counted(row.launches, 'launch', 'launches')}"
        if row.is_split and row.launches_per_use > 1:
            text += f" (split-K takes {row.launches_per_use} launches per use)"
        roof = roofline.ceilings(run, runs)
        if roof and (spot := next((k for k in roofline.roofline_points(run) if k.problem is row.problem), None)):
            text += f", at {facts.ceiling_share(roof, spot)}"
        yield Finding(f"{text}.", Evidence.KERNELS, problem=row.problem.id)
    if worst := bounds.most_to_save(run, runs):
        yield Finding(where_to_save(worst), Evidence.KERNELS, problem=worst.kernel.problem.id, chart="savings")
    used = [row for row in summaries if row.launches or not run.generation]
    if spills := [(w.spill_bytes, row) for row in used if (w := row.problem.winner) and w.spill_bytes]:
        most, row = max(spills, key=lambda pair: pair[0])
        text = f"Registers spill in {units.counted(len(spills), 'chosen kernel')}, "
        yield Finding(f"{text}the most in {row.label} ({units.size(most)}).", Evidence.KERNELS, problem=row.problem.id)
    if run.problems and run.latency is None and run.state is RunState.FINISHED and run.origin is Origin.LIVE:
        yield Finding(facts.why_untimed(run))


def _providers(run: Run) -> Iterator[Finding]:
    if total := kernels.kernel_sum_us(run):
        parts = [
            f"{name} {units.percent(time / total)} ({units.microseconds(time)} in {units.counted(count, 'node')})"
            for name, (count, time) in kernels.launches_by_provider(run).items()
        ]
        if parts:
            yield Finding(f"Kernel time by provider: {'; '.join(parts)}.", Evidence.KERNELS)


def _skips(run: Run) -> Iterator[Finding]:
    if by_outcome := kernels.skips_by_outcome(run):
        reasons = ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, (count, _) in by_outcome.items())
        count, cost = (sum(column) for column in zip(*by_outcome.values(), strict=True))
        text = f"Skipped: {count:,} of {units.counted(kernels.candidate_count(run), 'candidate')} ({reasons})"
        lost = f", which cost {units.seconds(cost)} of worker time" if cost else ""
        yield Finding(f"{text}{lost}.", Evidence.SKIPPED)
