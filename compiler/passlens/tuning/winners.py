"""Selects each problem's winner, and stores it in the tuning cache or reads it from there."""

from __future__ import annotations

from msgspec.structs import replace

from passlens.codegen.artifacts import Executable
from passlens.errors import CompileError, DeviceError
from passlens.ir.graph import joined_origin
from passlens.profile.record import Outcome
from passlens.runtime.device import Resources
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.caches import Winner
from passlens.tuning.candidate_builds import build_fallback
from passlens.tuning.candidates import Built, Candidates


def recall(candidates: Candidates) -> bool:
    """Looks a problem up in the tuning cache, and returns whether its winner was there.

    If it was, the plan's other configs become fallbacks.
    """
    context = candidates.context
    recalled = context.caches.winner(candidates.problem.id, candidates.plan, context.target)
    if recalled is None:
        return False
    others = [config for config in candidates.in_order() if config != recalled.config]
    candidates.plan = replace(candidates.plan, configs=[recalled.config], fallbacks=others)
    candidates.recalled, candidates.used_cache = recalled, True
    return True


def remember(candidates: Candidates) -> None:
    """Stores a problem's best usable candidate in the tuning cache."""
    if usable := candidates.usable():
        context, best = candidates.context, (candidates.winner or usable[0]).candidate
        outcomes = {candidate.outcome for candidate in candidates.reported.values()}
        cut_short = Outcome.OVER_BUDGET in outcomes or candidates.winner is None
        winner = Winner(best.config, best.time_us)
        context.caches.remember(candidates.problem.id, candidates.plan, context.target, winner, cut_short)


def select(candidates: Candidates, builders: BuilderPool, resources: Resources | None) -> Executable:
    """Returns the winner's executable, loaded on the device if there is one.

    If the winner fails to load, the next usable config takes its place.
    """
    winner = _best_usable(candidates, builders)
    while resources and not _loads(candidates, winner, resources):
        winner = _best_usable(candidates, builders)
    winner.candidate.selected = True
    if layouts := candidates.context.layouts:
        layouts.note(candidates.problem, candidates.context.target.arch, winner.candidate.config)
    for built in candidates.usable():
        # MLIR and assembly are long, so they are kept only for the winner and the heuristic's pick.
        if built is winner or built.candidate.heuristic:
            built.candidate.artifacts |= {kind: candidates.recorder.artifact(x) for kind, x in built.texts.items()}
            candidates.report(built.candidate)
    return winner.executable


def _best_usable(candidates: Candidates, builders: BuilderPool) -> Built:
    """Returns the winner, or else the first usable candidate. Raises CompileError if none can be built."""
    build_fallback(candidates, builders)
    if usable := candidates.usable():
        return candidates.winner or usable[0]
    problem, failure = candidates.problem, candidates.first_failure
    assert failure
    raise CompileError(
        f"No config of {problem.name} (at {', '.join(joined_origin(problem.nodes)[:3])}) could be used. "
        f"{failure.config}: {(failure.reason or '').rstrip('.')}. "
        f"Try another {'config' if candidates.is_pinned else 'precision'} or target."
    )


def _loads(candidates: Candidates, built: Built, resources: Resources) -> bool:
    """Loads a candidate on the device, and returns whether that worked. A failure is recorded."""
    try:
        for step in built.executable.steps:
            resources.load(step.binary)
    except DeviceError as error:
        candidates.fail(built.candidate, Outcome.LAUNCH_ERROR, str(error).rstrip("."))
        return False
    return True
