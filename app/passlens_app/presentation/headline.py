"""A run's headline figures."""

from __future__ import annotations

from passlens.profile import facts, kernels, passes, units
from passlens.profile.record import (
    Run,
    RunState,
    Verdict,
)
from passlens_app.presentation import colours
from passlens_app.presentation.figures import (
    Tile,
    Tiles,
)


def headline(run: Run) -> Tiles:
    check, noise = run.verification, run.latency and run.latency.noise
    errors = [output.relative_l2 for output in check.outputs if output.relative_l2 is not None]
    absent = "unknown" if run.source else units.NOT_MEASURED
    if run.compile_s is not None:
        compile_time = units.seconds(run.compile_s), "from a log" if run.source else f"{run.label}, {run.cache} cache"
    elif run.source:
        compile_time = absent, f"passes: {units.seconds(passes.elapsed(run))}" * bool(run.spans)
    else:
        compile_time = units.seconds(passes.elapsed(run)), "so far" if run.state is RunState.RUNNING else run.state
    spread = f"± {units.microseconds(noise)} · " if noise else ""
    launches = units.counted(len(run.launches), "launch", "launches") * bool(run.launches)
    tiles = [
        Tile("Compile time", *compile_time, view="Passes"),
        Tile(
            "Latency", units.microseconds(run.latency_us) if run.latency else absent, spread + launches, view="Kernels"
        ),
        Tile(
            "Verification",
            check.status.replace("_", " "),
            f"error {max(errors):.2g}, limit {check.outputs[0].limit:g}"
            if errors
            else "only compiled"
            if run.hardware and not run.hardware.device and not run.source
            else check.message or facts.verdict(check.status),
            colours.VERDICTS[check.status] * (check.status is not Verdict.NOT_RUN),
        ),
        Tile(
            "Candidates",
            f"{kernels.candidate_count(run):,}",
            f"{units.counted(kernels.tuned_problem_count(run), 'problem')} · {len(kernels.skipped(run)):,} skipped",
            view="Skipped",
        ),
    ]
    return Tiles("Headline figures", tiles)
