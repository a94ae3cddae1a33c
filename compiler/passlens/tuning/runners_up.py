"""Which candidates are worth a trial inside the model, and in what order. Dear problems go first."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.options import Mode
from passlens.platforms import back_end_of
from passlens.tuning.candidates import Built, Candidates

Chosen = Mapping[Candidates, Built]

_MARGINS = {Mode.BALANCED: 1.1, Mode.MAX: 1.25}  # how much slower alone a rival may be
_FURTHER_RIVALS = {Mode.BALANCED: 1, Mode.MAX: 4}
_LEAST_SHARE = 0.01  # of all kernels' time, for a problem to have trials of its own
_OVERLAPPED_RIVALS = 3


def close_swaps(chosen: Chosen, mode: Mode) -> list[Chosen]:
    """First the whole programs that the shorter modes would have made, so that a longer one is no slower."""
    eager = {candidates: built for candidates in chosen for built in candidates.timed() if built.candidate.heuristic}
    quick = {candidates: built for candidates in chosen if (built := _best_of_the_list(candidates))}
    programs = [eager, quick] if mode is Mode.MAX else [eager]
    ranked = []
    for candidates in costliest(chosen):
        winner = chosen[candidates]
        close = _close(candidates, winner, mode)
        picks = [built for built in close if any(built is program.get(candidates) for program in programs)]
        rest = [built for built in close if all(built is not pick for pick in picks)]
        # The winner itself is a rival once one of those programs has taken its place.
        ranked += [(-1, {candidates: built}) for built in (winner, *picks)]
        ranked += [(rank, {candidates: built}) for rank, built in enumerate(rest[: _FURTHER_RIVALS[mode]])]
    return [*programs, *(swap for _, swap in sorted(ranked, key=lambda pair: pair[0]))]


def _best_of_the_list(candidates: Candidates) -> Built | None:
    listed = (built for built in candidates.timed() if built.candidate.config in candidates.plan.quick)
    return min(listed, key=lambda built: built.time, default=None)


def pdl_configs(chosen: Chosen) -> dict[Candidates, list[str]]:
    """Each problem's winner in its likeliest overlapped form. A dear one's other forms and its rivals' follow."""
    configs, dear = {}, costliest(chosen)
    for candidates, winner in chosen.items():
        if candidates.is_pinned or not (forms := _overlapped(candidates, winner)):
            continue
        configs[candidates] = forms[:1]
        if candidates in dear:
            rivals = _close(candidates, winner, Mode.MAX)[:_OVERLAPPED_RIVALS]
            configs[candidates] = [*forms, *(form for rival in rivals for form in _overlapped(candidates, rival)[:1])]
    return configs


def pdl_swaps(chosen: Chosen, configs: Mapping[Candidates, list[str]]) -> list[Chosen]:
    """All at once first, since a kernel's early start needs the one before it to allow that. Then each alone."""
    forms = {candidates: candidates.usable_of(listed) for candidates, listed in configs.items()}
    together = {candidates: usable[0] for candidates, usable in forms.items() if usable}
    dear = [candidates for candidates in costliest(chosen) if candidates in together]
    alone = [{candidates: built} for candidates in dear for built in (chosen[candidates], *forms[candidates])]
    return [together, *alone]


def costliest(chosen: Chosen) -> list[Candidates]:
    costs = {candidates: built.time * len(candidates.problem.nodes) for candidates, built in chosen.items()}
    least = _LEAST_SHARE * sum(costs.values())
    worthwhile = (candidates for candidates, cost in costs.items() if candidates.winner and cost >= least)
    return sorted(worthwhile, key=costs.__getitem__, reverse=True)


def _close(candidates: Candidates, winner: Built, mode: Mode) -> list[Built]:
    timed = sorted(candidates.timed(), key=lambda built: built.time)
    return [built for built in timed if built is not winner and built.time <= _MARGINS[mode] * winner.time]


def _overlapped(candidates: Candidates, built: Built) -> list[str]:
    arch = candidates.context.target.arch
    space = back_end_of(arch).space(candidates.problem.kernel)
    forms = space.pdl_configs(space.config_type.parse(built.candidate.config)) if arch.has_dependent_launch else []
    return [text for text in map(str, forms) if text != built.candidate.config]
