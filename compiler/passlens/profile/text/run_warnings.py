"""The warnings that every view shows beside a run's figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.analysis import consistency, disturbance, roofline
from passlens.profile.analysis.kernels import problem_labels
from passlens.profile.analysis.prompt import inference_noun, step_and_prompt
from passlens.profile.record import Disturbance, Run
from passlens.profile.text import segment_notes, units
from passlens.profile.text.ranges import range_warning

_REMEDY = "Run it again on a quiet machine."


def warnings(run: Run, runs: Sequence[Run] = ()) -> list[str]:
    """Returns the recorded warnings, and warnings about a busy machine and figures that contradict each other.

    `runs` are all the runs of the profile.
    """
    return [
        *filter(None, [segment_notes.host_note(run), segment_notes.recompile_note(run)]),
        *filter(None, [range_warning(run.ranges) if run.ranges else None]),
        *run.warnings,
        *_disturbances(run),
        *(text for each in step_and_prompt(run) for text in _contradicting_sums(each)),
        *_outlying_kernel(run),
        *_kernel_above_ceiling(run, runs),
    ]


def _disturbances(run: Run) -> Iterator[str]:
    if (compiling := run.compile_disturbance) and disturbance.compile_was_disturbed(run):
        share = units.percent(min(disturbance.compile_lost_s(run) / compiling.seconds, 1))
        yield (
            f"The machine was busy during the compile: {_outside_load(compiling)}, "
            f"which explains up to {share} of the compile time. {_REMEDY}"
        )
    timing, latency = run.timing_disturbance, run.latency
    if timing is None or latency is None:
        return
    if disturbance.was_busy(run, timing):
        yield (
            f"The machine was busy while the model was timed: {_outside_load(timing)}, "
            f"so the measured times may be too high. {_REMEDY}"
        )
    elif disturbance.has_drifted(latency):
        usual, fastest = map(units.microseconds, (latency.usual, latency.median))
        yield (
            "The machine's speed drifted while the model was timed: "
            f"the latency was {usual} in most timing rounds, and {fastest} in the fastest. {_REMEDY}"
        )
    if timing.gpu_users:
        users = units.counted(timing.gpu_users, "other process", "other processes")
        yield f"The GPU was shared with {users}, so the measured times may be too high. Run it again on an idle GPU."
    if disturbance.was_throttled(timing):
        yield (
            f"The GPU was throttled to {units.percent(timing.gpu_clock)} of its clock, by heat or by its power limit. "
            "Compare this run only with runs at the same clock."
        )


def _outside_load(found: Disturbance) -> str:
    if found.stolen_s > min(found.other_s, found.waited_s):
        return f"its hypervisor took {units.percent(found.stolen_s / found.seconds)} of each core's time"
    return f"other programs used {found.other_s / found.seconds:.1f} cores"


def _contradicting_sums(run: Run) -> Iterator[str]:
    sums = {
        "kernels": consistency.contradicting_kernel_sum(run),
        "segments": consistency.contradicting_segment_sum(run),
    }
    whole = f"the {inference_noun(run)}" if run.generation else "an inference"
    for parts, sum_us in sums.items():
        if sum_us is not None:
            yield (
                f"The {parts} sum to {units.microseconds(sum_us)}, but {whole} took "
                f"{units.microseconds(run.latency_us)}. One of the two measurements was disturbed. {_REMEDY}"
            )


def _outlying_kernel(run: Run) -> Iterator[str]:
    if found := consistency.outliers(run):
        problem_id, worst = max(found.items(), key=lambda pair: pair[1].time_us - pair[1].expected_us)
        source = "the tuner's timing" if worst.by_tuner else "its other launches"
        yield (
            f"{problem_labels(run)[problem_id]} took {units.microseconds(worst.time_us)} in an inference, but "
            f"should take {units.microseconds(worst.expected_us)} according to {source}. Its time was probably "
            f"disturbed, so the ranking of kernels and layers may be wrong. {_REMEDY}"
        )


def _kernel_above_ceiling(run: Run, runs: Sequence[Run]) -> Iterator[str]:
    if (roof := roofline.ceilings(run, runs)) and (fastest := consistency.kernel_above_ceiling(run, roof)):
        yield (
            f"{problem_labels(run)[fastest.problem.id]} reaches {units.percent(fastest.flops / roof.flops)} of the "
            f"arithmetic ceiling, so the ceiling was measured too low. Do not rely on the roofline. {_REMEDY}"
        )
