"""Writes the sentence that says what bounds a kernel, how far it is from that bound, and on what evidence."""

from __future__ import annotations

from passlens.profile.analysis import schedules
from passlens.profile.analysis.bounds import UNITS, Cause, KernelBound, Sign
from passlens.profile.record import Run
from passlens.profile.text import counters, machine_code, units
from passlens.profile.text.counters import share

_NAMED_CAUSE = 0.1  # a summary leaves out a cause with less of the time
_UNIT_OF_CEILING = {Cause.MEMORY: "dram_use", Cause.ARITHMETIC: "tensor_use"}


def cause_name(cause: Cause, run: Run) -> str:
    """Returns a cause in the device's own terms."""
    return "too few tasks" if cause is Cause.TOO_FEW_BLOCKS and run.on_cpu else cause.value


def block_and_units(run: Run) -> tuple[str, str]:
    """Returns the device's own words for a part of a grid, and for the units that such parts are spread over."""
    return ("task", "threads") if run.on_cpu else ("block", "multiprocessors")


def sentence(bound: KernelBound) -> str:
    assert bound.cause
    start = "Bound" if bound.is_certain else "Probably bound"
    distance = _distance(bound)
    return f"{start} by {cause_name(bound.cause, bound.run)}{distance and f', {distance}'}: {_evidence(bound)}."


def where_to_save(worst: KernelBound) -> str:
    """Returns two sentences on the kernel that could save the most time."""
    text = f"The most time could be saved in {worst.kernel.label}, up to {units.microseconds(worst.saving_us)}."
    why = sentence(worst)
    return f"{text} It is {why[0].lower()}{why[1:]}"


def summary(shares: dict[Cause, float], run: Run) -> str:
    """Returns a sentence on how the kernels' time divides among the causes. It is empty if none is known."""
    parts = [f"{cause_name(cause, run)} ({share(part)})" for cause, part in shares.items() if part >= _NAMED_CAUSE]
    return f"The kernels' time is bound by {' and '.join(parts)}." if parts else ""


def _distance(bound: KernelBound) -> str:
    if bound.use_us is None:
        return "though it was not timed"
    if bound.sign is Sign.SHORT:
        shortest = bound.roof and bound.roof.launch_us
        if shortest and not bound.run.on_cpu:
            times = bound.use_us / shortest
            return f"at {times:.1f} times the shortest launch" if times >= 1.05 else "as fast as the shortest launch"
        return ""
    if bound.sign is Sign.COUNTER and bound.busiest and not _has_ceiling(bound):
        return f"at {share(bound.busiest[1])} of the peak"
    if bound.cause is Cause.ARITHMETIC and bound.multiplies and bound.arithmetic_us is None:
        return "whose ceiling was not measured for its type"
    return _of_ceiling(bound)


def _has_ceiling(bound: KernelBound) -> bool:
    """Returns whether the ceiling that the kernel comes nearest is that of its busiest unit. No cache has one."""
    return bool(bound.ceiling and bound.busiest and bound.busiest[0] == _UNIT_OF_CEILING[bound.ceiling[0]])


def _of_ceiling(bound: KernelBound) -> str:
    if bound.ceiling is None:
        return ""
    cause, part = bound.ceiling
    how_near = f"{part:.1f} times" if bound.is_beyond_the_ceiling else f"{share(part)} of"
    is_the_cause = bound.sign is Sign.CEILING or (bound.sign is Sign.COUNTER and _has_ceiling(bound))
    return f"at {how_near} the {'measured' if is_the_cause else cause} ceiling"


def _evidence(bound: KernelBound) -> str:
    match bound.sign:
        case Sign.CEILING:
            return _speed(bound)
        case Sign.COUNTER:
            return _busy_unit(bound)
        case Sign.BUILD:
            return _spills(bound) if bound.cause is Cause.SPILLS else _blocks(bound)
        case Sign.SHORT:
            return _short(bound)
        case Sign.RELOADS:
            return f"its tiles reload their operands from the cache, at about {units.rate(bound.tile_rate or 0, 'B')}"
        case Sign.INTENSITY:
            return _intensity(bound)
        case _:
            return _waiting(bound)


def _speed(bound: KernelBound) -> str:
    assert bound.use_us and bound.ceiling
    problem, is_above = bound.kernel.problem, bound.ceiling[1] > 1
    if bound.cause is Cause.MEMORY:
        text = f"it moves {units.size(problem.bytes)} at {units.rate((problem.bytes or 0) / bound.use_us * 1e6, 'B')}"
        return f"{text}, so some of that stays in a cache" if is_above else text
    text = f"it computes {units.rate((problem.flops or 0) / bound.use_us * 1e6, 'FLOP')}"
    return f"{text}, more than the matmul that measured the ceiling" if is_above else text


def _busy_unit(bound: KernelBound) -> str:
    assert bound.busiest and bound.counters
    field, use = bound.busiest
    counted, needed = bound.counters, bound.kernel.problem.bytes
    text = f"the counters show the {counters.UNIT_NAMES[field]} {share(use)} busy"
    moved = counted.dram_bytes if field == "dram_use" else counted.l2_bytes
    if UNITS[field] is Cause.MEMORY and moved and needed and moved >= 4 * needed:
        where = "DRAM" if field == "dram_use" else "L2"
        text += f", and {units.size(moved)} of {where} traffic for {units.size(needed)} of data"
    elif not bound.is_certain and (stall := counters.main_stall(counted)):
        text += f", and {stall}"
    return text


def _spills(bound: KernelBound) -> str:
    text, loop = f"each thread spills {units.size(bound.winner.spill_bytes)}", bound.winner.main_loop
    if loop and loop.spills and loop.is_loop:
        text += f", with {machine_code.loop_spills(loop)}"
    if bound.counters and bound.counters.spill_bytes:
        text += f", and the counters show {units.size(bound.counters.spill_bytes)} of spill traffic"
    return text


def _blocks(bound: KernelBound) -> str:
    spread = bound.spread
    assert spread
    block, unit = block_and_units(bound.run)
    idle = spread.units * spread.rounds - spread.blocks
    text = f"with {units.counted(spread.blocks, block)}, {idle:,} of {spread.units:,} {unit} "
    text += "is idle" if idle == 1 else "are idle"
    if spread.rounds > 1:
        text += " while the others finish"
    if bound.counters and bound.counters.active_share is not None:
        text += f", and the counters show them active {share(bound.counters.active_share)} of the time"
    return text


def _short(bound: KernelBound) -> str:
    text = f"it takes only {units.microseconds(bound.use_us)}"
    if bound.ceiling and bound.use_us:
        return f"{text}, and its work would take {units.microseconds(bound.ceiling[1] * bound.use_us)} at the ceilings"
    return f"{text}, and the device's ceilings were not measured"


def _intensity(bound: KernelBound) -> str:
    problem = bound.kernel.problem
    per_byte = units.significant((problem.flops or 0) / (problem.bytes or 1), 2)
    if bound.cause is Cause.MEMORY:
        text = f"it does only {per_byte} operations a byte" if problem.flops else "it only moves data"
        widest = max(bound.winner.main_loop.global_loads, default=0) if bound.winner.main_loop else 0
        return f"{text}, in loads of at most {widest} B a thread" if 0 < widest < 8 else text
    if bound.sorts:
        return "it sorts, and so compares each value many times"
    if bound.multiplies:
        return f"it does {per_byte} operations a byte" + (f" in {problem.operands}" if problem.operands else "")
    names = list(dict.fromkeys(bound.costly_ops))
    return f"it does {per_byte} operations a byte" + (f", with costly ones ({', '.join(names)})" if names else "")


def _waiting(bound: KernelBound) -> str:
    resident = bound.winner.occupancy
    if bound.counters and bound.busiest:
        text = f"the counters show no unit over {share(bound.busiest[1])} busy"
        if (achieved := bound.counters.achieved_occupancy) is not None:
            text += f" at {share(achieved)} occupancy"
        return f"{text}, and {stall}" if (stall := counters.main_stall(bound.counters)) else text
    text = "it is near neither ceiling"
    if resident and (warps := schedules.resident_warps(bound.run, bound.winner)):
        text += f", with {warps:.0f} of {resident.max_warps} warps on a multiprocessor to hide its loads"
    if schedules.config_fields(bound.winner).get("stages") == 1:
        text += ", and it has no software pipelining"
    return text
