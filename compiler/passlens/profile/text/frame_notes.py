"""Words what happened while a compiler traced Python: graph breaks, recompiles and frames that it gave up."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.profile.record import Run
from passlens.profile.record.frames import CacheResult, Frame, GraphBreak
from passlens.profile.text import units


def graph_breaks(run: Run) -> list[tuple[Frame, GraphBreak]]:
    """Returns each distinct graph break with the first frame that had it. A recompile meets the same breaks again."""
    found: dict[tuple[str | None, str], tuple[Frame, GraphBreak]] = {}
    for frame in run.frames:
        for each in frame.breaks:
            found.setdefault((each.place, each.reason), (frame, each))
    return list(found.values())


def recompiles(run: Run) -> list[Frame]:
    return [frame for frame in run.frames if frame.recompile_reason]


def break_text(found: GraphBreak) -> str:
    """Returns where a graph break is and why, such as "at model.py:12 (print(x)): Failed to trace builtin operator"."""
    place = " ".join(filter(None, [found.place and f"at {found.place}", found.code and f"({found.code})"]))
    return ": ".join(filter(None, [place, found.reason.rstrip(".")]))


def breaks_note(run: Run) -> str | None:
    """Counts the graph breaks and names the first, if there are any."""
    if not (found := graph_breaks(run)):
        return None
    first = " " if len(found) == 1 else ", the first "
    return f"{units.counted(len(found), 'graph break')}{first}{break_text(found[0][1])}"


def recompiles_note(run: Run) -> str | None:
    """Says how long the recompiles took and why the longest happened, if there are any."""
    if not (found := recompiles(run)):
        return None
    longest, seconds = max(found, key=lambda frame: frame.seconds), sum(frame.seconds for frame in found)
    which = "It" if len(found) == 1 else "The longest"
    return (
        f"{units.counted(len(found), 'recompile')} took {units.seconds(seconds)}. "
        f"{which} was of {longest.function}, where a guard failed: {longest.recompile_reason}"
    )


def events(frame: Frame) -> Iterator[str]:
    """Yields what a reader should know of one compile, most important first."""
    if frame.fallback:
        yield f"Not compiled, {frame.fallback}: {frame.error}"
    if frame.recompile_reason:
        yield f"Recompiled: {frame.recompile_reason}"
    for each in frame.breaks:
        yield f"Graph break {break_text(each)}"
    if frame.cache is CacheResult.BYPASS and frame.bypass_reason:
        yield f"Not cached: {frame.bypass_reason}"


def summary(run: Run) -> str:
    """Counts the compiles, the graph breaks and the recompiles."""
    counts = {"compile": len(run.frames), "graph break": len(graph_breaks(run)), "recompile": len(recompiles(run))}
    text = ", ".join(units.counted(count, noun) for noun, count in counts.items())
    return text + (f"; writing the trace took {units.seconds(run.tracing_s)}" if run.tracing_s else "")
