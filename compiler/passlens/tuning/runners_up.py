"""Chooses which runners-up get a trial inside the whole model, and in what order. Costly problems go first.

A swap is what one trial changes: a new candidate for one problem, or for several at once.
"""

from __future__ import annotations

from collections.abc import Mapping

from passlens.options import Mode
from passlens.platforms import back_end_of
from passlens.tuning.candidates import Built, Candidates

Chosen = Mapping[Candidates, Built]

_MARGINS = {Mode.BALANCED: 1.1, Mode.MAX: 1.25}  # how much slower than the winner a runner-up may be alone
_PICK_MARGIN = 1.25  # for a shorter mode's choice; a small kernel that beats it by a tenth often loses in the model
_FURTHER_RUNNERS_UP = {Mode.BALANCED: 1, Mode.MAX: 4}
_LEAST_SHARE = 0.01  # a problem needs this share of all kernel time to get trials of its own
_PDL_RUNNERS_UP = 3


def close_swaps(chosen: Chosen, mode: Mode) -> list[Chosen]:
    """Returns the swaps for runners-up that were almost as fast as their winners.

    The whole programs that the shorter modes would have made come first, so that a longer mode is never slower.
    """
    eager = {candidates: built for candidates in chosen for built in candidates.timed() if built.candidate.heuristic}
    quick = {candidates: built for candidates in chosen if (built := _best_quick_config(candidates))}
    programs = [quick, eager] if mode is Mode.MAX else [eager]
    ranked = []
    for candidates in costliest(chosen):
        winner = chosen[candidates]
        near, close = _close(candidates, winner, _PICK_MARGIN), _close(candidates, winner, _MARGINS[mode])
        picks = [built for built in near if any(built is program.get(candidates) for program in programs)]
        rest = [built for built in close if all(built is not pick for pick in picks)]
        # The winner gets a trial too, in case one of those whole programs has replaced it.
        ranked += [(-1, {candidates: built}) for built in (winner, *picks)]
        ranked += [(rank, {candidates: built}) for rank, built in enumerate(rest[: _FURTHER_RUNNERS_UP[mode]])]
    return [*programs, *(swap for _, swap in sorted(ranked, key=lambda pair: pair[0]))]


def _best_quick_config(candidates: Candidates) -> Built | None:
    """Returns the fastest of the candidates that balanced mode would have tried."""
    listed = (built for built in candidates.timed() if built.candidate.config in candidates.plan.quick)
    return min(listed, key=lambda built: built.time, default=None)


def pdl_configs(chosen: Chosen) -> dict[Candidates, list[str]]:
    """Returns, for each problem, the configs with programmatic dependent launch (PDL) that are worth a trial.

    Every problem gets the most promising PDL form of its winner. A costly problem also gets the winner's other forms,
    and the first form of each close runner-up.
    """
    configs, costly = {}, costliest(chosen)
    for candidates, winner in chosen.items():
        if candidates.is_pinned or not (forms := _pdl_forms(candidates, winner)):
            continue
        configs[candidates] = forms[:1]
        if candidates in costly:
            others = _close(candidates, winner, _MARGINS[Mode.MAX])[:_PDL_RUNNERS_UP]
            configs[candidates] = [*forms, *(form for other in others for form in _pdl_forms(candidates, other)[:1])]
    return configs


def pdl_swaps(chosen: Chosen, configs: Mapping[Candidates, list[str]]) -> list[Chosen]:
    """Returns the swaps for PDL configs: first all at once, then each alone.

    They go together first because a kernel can start early only if the kernel before it allows that.
    """
    forms = {candidates: candidates.usable_of(listed) for candidates, listed in configs.items()}
    together = {candidates: usable[0] for candidates, usable in forms.items() if usable}
    costly = [candidates for candidates in costliest(chosen) if candidates in together]
    alone = [{candidates: built} for candidates in costly for built in (chosen[candidates], *forms[candidates])]
    return [together, *alone]


def costliest(chosen: Chosen) -> list[Candidates]:
    """Returns the problems that take at least 1% of all kernel time, the costliest first."""
    costs = {candidates: built.time * len(candidates.problem.nodes) for candidates, built in chosen.items()}
    least = _LEAST_SHARE * sum(costs.values())
    worthwhile = (candidates for candidates, cost in costs.items() if candidates.winner and cost >= least)
    return sorted(worthwhile, key=costs.__getitem__, reverse=True)


def _close(candidates: Candidates, winner: Built, margin: float) -> list[Built]:
    """Returns the runners-up that are within this margin of the winner, the fastest first."""
    timed = sorted(candidates.timed(), key=lambda built: built.time)
    return [built for built in timed if built is not winner and built.time <= margin * winner.time]


def _pdl_forms(candidates: Candidates, built: Built) -> list[str]:
    """Returns a candidate's config with each other PDL setting, the most promising first."""
    arch = candidates.context.target.arch
    space = back_end_of(arch).space(candidates.problem.kernel)
    forms = space.pdl_configs(space.config_type.parse(built.candidate.config)) if arch.has_dependent_launch else []
    return [text for text in map(str, forms) if text != built.candidate.config]
