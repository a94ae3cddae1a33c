"""What the rules for other compilers share: the evidence that a compile is long, and where its time went.

These rules give no range. A log does not say what each candidate cost, nor how fast a config that it did not try is.
"""

from __future__ import annotations

from passlens.profile.analysis.passes import stage_parts
from passlens.profile.record import Origin, Run, RunState, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

_LONG_COMPILE_S = 2.0
MOST = 0.5  # of a compile or an inference


def is_of(run: Run, compiler: str) -> bool:
    return run.compiler.name == compiler and run.state is RunState.FINISHED


def if_live(run: Run, **changes: object) -> dict[str, object]:
    """Returns these changes to Passlens's own options for a live run, and none for a log."""
    return changes if run.origin is Origin.LIVE else {}


def is_long(run: Run) -> bool:
    """Returns whether a compile is long enough to be worth shortening."""
    return (run.compile_s or 0.0) >= _LONG_COMPILE_S


def stage_share(run: Run, *stages: Stage) -> float:
    """Returns the share of a long compile that these stages took, and 0 for a short one."""
    seconds = sum(part.seconds for part in stage_parts(run) if part.stage in stages)
    return min(seconds / run.compile_s, 1.0) if run.compile_s and is_long(run) else 0.0


def took(run: Run, what: str, *stages: Stage, clause: str = "") -> Finding:
    """Returns the evidence that `what`, which these stages do, took much of the compile."""
    spans = [part.main_pass[0] for part in stage_parts(run) if part.stage in stages]
    text = f"{what} took {stage_share(run, *stages):.0%} of this compile of {units.seconds(run.compile_s)}{clause}."
    return Finding(text, Evidence.PASSES, max(spans, key=lambda span: span.seconds).id)


def repeated_at_start(run: Run) -> Finding:
    """Returns the evidence for keeping a compiled model, which needs only the compile time."""
    text = f"This compile took {units.seconds(run.compile_s)}, and a program repeats it at every start."
    return Finding(text, Evidence.PASSES if run.spans else None)
