"""Plans which perf configs a mode tries for a problem, and which it skips."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from passlens.architecture import Architecture
from passlens.errors import OptionError
from passlens.ir.ops import Anchor
from passlens.kernels.config import PerfConfig
from passlens.kernels.problems import KernelProblem
from passlens.kernels.spaces import AnySpace
from passlens.options import Mode, Options
from passlens.platforms import back_end_of
from passlens.profile.record import SkipKind, SkipReason
from passlens.tuning.quick_tune_lists import quick_configs

_FALLBACKS, _LEANER_CHOICES = 4, 16
_FIRST_CHOICES = 24  # enough for a pick, its runners-up and its fallbacks, even if several configs give the same kernel
_NOT_DETERMINISTIC = SkipReason(SkipKind.NOT_DETERMINISTIC, "it sums atomically, which --deterministic leaves out")


class Plan(Struct, frozen=True):
    """The perf configs of one problem, by what the tuner does with them."""

    heuristic: str  # what eager mode would pick
    configs: Sequence[str]  # built and timed; the first is used unless another beats it
    pruned: dict[str, SkipReason]
    fallbacks: Sequence[str]  # tried one at a time if none of the configs can be built
    quick: Sequence[str] = ()  # the configs that balanced mode tries
    places: Mapping[str, int] = {}  # from 1, for those that it tries only because the quick-tune list has them
    must_not_spill: Sequence[str] = ()  # each gives way to the next fallback if its main loop spills

    def quick_place(self, config: str) -> int | None:
        """Returns the shortest length of the quick-tune list with which balanced mode tries a config, if it does."""
        return self.places.get(config, 0) if config in self.quick else None


def plan(problem: KernelProblem, arch: Architecture, options: Options) -> Plan:
    """Returns a problem's plan for the mode of these options.

    Eager mode takes the heuristic's pick. Balanced mode adds the quick-tune list and the heuristic's next picks, and
    max mode adds the whole space. A pin replaces all of them.
    """
    kernel = problem.kernel
    space = back_end_of(arch).space(kernel)
    ranked = space.ranked() if options.mode is Mode.MAX or options.deterministic else space.best(_FIRST_CHOICES)
    if options.deterministic:
        ranked.sort(key=space.is_atomic)
    heuristic = str(ranked[0])
    if pinned := pinned_config(problem, arch, options):
        return Plan(heuristic, [str(pinned)], {}, [])

    listed: list[PerfConfig] = []
    places: dict[str, int] = {}
    if options.mode is not Mode.EAGER:
        listed += map(space.config_type.parse, quick_configs(arch, kernel.family, space.size_class, options))
        picks = _runners_up(space, ranked) + space.other_picks()
        places = {str(config): listed.index(config) + 1 for config in listed if config not in (ranked[0], *picks)}
        listed += picks
    quick = [heuristic, *map(str, listed)]
    if options.mode is Mode.MAX:
        listed += ranked
    kept, pruned = {space.effect(ranked[0]): heuristic}, {}
    for config in dict.fromkeys(listed):
        if config == ranked[0]:
            continue
        if options.deterministic and space.is_atomic(config):
            pruned[str(config)] = _NOT_DETERMINISTIC
        elif why_pruned := space.skip_reason(config):
            pruned[str(config)] = why_pruned
        elif (twin := kept.setdefault(space.effect(config), str(config))) != str(config):
            pruned[str(config)] = SkipReason(SkipKind.DUPLICATE, f"for this problem it is the same kernel as {twin}")
    planned, leaner = list(kept.values()), _leaner_picks(space, ranked, options)
    kept |= {space.effect(config): str(config) for config in leaner}
    for config in ranked:
        if len(kept) == len(planned) + len(leaner) + _FALLBACKS:
            break
        kept.setdefault(space.effect(config), str(config))
    must_not_spill = [heuristic, *map(str, leaner)][:-1]
    return Plan(heuristic, planned, pruned, list(kept.values())[len(planned) :], quick, places, must_not_spill)


def pinned_config(problem: KernelProblem, arch: Architecture, options: Options) -> PerfConfig | None:
    """Returns the config that the options pin for a problem's id or its family, or None."""
    pin = options.pins.get(problem.id, options.pins.get(problem.kernel.family))
    if pin is None:
        return None
    space = back_end_of(arch).space(problem.kernel)
    pinned: PerfConfig = space.config_type.parse(pin)
    if options.deterministic and space.is_atomic(pinned):
        raise OptionError(
            f"The pin {pin} makes {problem.name} sum atomically, which --deterministic forbids. "
            "Pin a config that does not split the sum, or leave --deterministic out."
        )
    return pinned


def _runners_up(space: AnySpace, ranked: Sequence[PerfConfig]) -> list[PerfConfig]:
    """Returns the heuristic's next best configs, one for each distinct kernel."""
    distinct: dict[object, PerfConfig] = {}
    for config in ranked:
        if len(distinct) > space.runners_up:
            break
        distinct.setdefault(space.effect(config), config)
    return list(distinct.values())[1:]


def _leaner_picks(space: AnySpace, ranked: Sequence[PerfConfig], options: Options) -> list[PerfConfig]:
    """Returns what eager mode tries if its pick spills. The other modes find out by timing what a spill costs."""
    if options.mode is not Mode.EAGER:
        return []
    allowed = [
        config for config in ranked[1:_LEANER_CHOICES] if not (options.deterministic and space.is_atomic(config))
    ]
    return [config for config in space.leaner_picks([ranked[0], *allowed]) if not space.skip_reason(config)]


def check_pins(problem_ids: Iterable[str], options: Options) -> None:
    """Raises OptionError if a pin names neither a kernel family nor one of these problems."""
    known = {*Anchor, *problem_ids}
    for selector in options.pins:
        if selector not in known:
            raise OptionError(
                f"The pin '{selector}' names no problem of this model. Use a problem's id from a profile with the "
                f"same dimensions and precision, or one of: {', '.join(Anchor)}."
            )
