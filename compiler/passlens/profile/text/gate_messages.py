"""Says why a comparison exceeds a limit of `--fail-on`, or why that cannot be told."""

from __future__ import annotations

from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.diff.gate import Limit, Result, skips
from passlens.profile.text import units


def breach(limit: Limit, comparison: Comparison) -> str | None:
    """Says by how much a figure rose, if it is certainly over the limit."""
    if limit.check(comparison) is not Result.EXCEEDED:
        return None
    if limit.figure == "skipped":
        return f"skipped configs rose from {skips(comparison.base):,} to {skips(comparison.new):,}, over {limit.text}"
    return f"{limit.figure_name} rose {_from_to(limit.shift(comparison))}, over {limit.text}"


def doubt(limit: Limit, comparison: Comparison) -> str | None:
    """Says why the check is inconclusive and what to do about it, if it is."""
    if (result := limit.check(comparison)) in (Result.PASSED, Result.EXCEEDED):
        return None
    shift = limit.shift(comparison)
    went = f"{limit.text} is inconclusive: {limit.figure_name} went {_from_to(shift)}"
    if result is Result.NEW_RUN_DISTURBED:
        return f"{went}, but the new run was disturbed. Record it again on a quiet machine."
    if result is Result.BASELINE_DISTURBED:
        return f"{went}, but the baseline was disturbed, which can hide a rise. Record it again on a quiet machine."
    return f"{went}, inside the {units.seconds(shift.noise)} allowed for noise. Record both again, or raise the limit."


def _from_to(shift: Shift) -> str:
    return f"from {units.seconds(shift.before)} to {units.seconds(shift.after)} ({shift.fraction:+.1%})"
