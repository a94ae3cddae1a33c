"""Divides a run's compile time among its passes and stages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from passlens.profile.record import BEFORE_LANE, MAIN_LANE, MEASURE_LANE, Run, Span, Stage

GRAPH_STAGES = (Stage.REQUIRED, Stage.OPTIMISE, Stage.FUSE)


@dataclass
class PassNode:
    """A span with the spans nested in it."""

    span: Span
    children: list[PassNode] = field(default_factory=list)

    @property
    def self_seconds(self) -> float:
        return max(self.span.seconds - sum(child.span.seconds for child in self.children), 0.0)


def pass_tree(run: Run, lane: str = MAIN_LANE) -> list[PassNode]:
    """Returns a track's spans, nested and in order. Top-level spans do not overlap, and open ones last until now."""
    spans = sorted((span for span in run.spans if span.lane == lane), key=lambda span: span.start)
    now = _last_report(run) if any(span.end is None for span in spans) else None
    nodes = {span.id: PassNode(replace(span, end=now) if span.end is None else span) for span in spans}
    top: list[PassNode] = []
    for node in nodes.values():
        (top if node.span.parent not in nodes else nodes[node.span.parent].children).append(node)
    return top


def elapsed(run: Run) -> float:
    """Returns the compile time, or as much of it as an unfinished run has reported."""
    return _last_report(run) if run.compile_s is None else run.compile_s


def _last_report(run: Run) -> float:
    return max((span.end or span.start for span in run.spans if span.lane != BEFORE_LANE), default=0.0)


def lead_time(run: Run) -> float:
    """Returns how long after the start of a PyTorch model's export the compile starts on a timeline."""
    exported = run.model and run.model.export
    return max((span.end or 0.0 for span in run.spans if exported and span.lane == BEFORE_LANE), default=0.0)


def on_one_clock(run: Run) -> list[Span]:
    """Returns the run's spans for a timeline. An export has a clock of its own, so the others move behind it."""
    lead = lead_time(run)
    return [
        span
        if span.lane == BEFORE_LANE or not lead
        else replace(span, start=span.start + lead, end=None if span.end is None else span.end + lead)
        for span in run.spans
    ]


def after_compile(run: Run) -> dict[str, float]:
    """Returns the wall time of each step that follows the compile, such as timing and verifying, by name."""
    totals: dict[str, float] = {}
    for node in pass_tree(run, MEASURE_LANE):
        totals[node.span.name] = totals.get(node.span.name, 0.0) + node.span.seconds
    return totals


def remainder(run: Run) -> float:
    """Returns the compile time that no pass accounts for."""
    return max(elapsed(run) - sum(node.span.seconds for node in pass_tree(run)), 0.0)


@dataclass(frozen=True)
class StagePart:
    """One stage of a compile, as the Overview's bar and its finding both show it."""

    stage: Stage
    passes: dict[str, list[Span]]  # by name; the costliest pass comes first, and so does each pass's longest span

    @property
    def seconds(self) -> float:
        return sum(map(total_seconds, self.passes.values()))

    @property
    def main_pass(self) -> list[Span]:
        """The spans of the stage's costliest pass."""
        return next(iter(self.passes.values()))


def stage_parts(run: Run) -> list[StagePart]:
    """Returns the stages that took time, in their order."""
    top = pass_tree(run)
    return [
        StagePart(stage, by_name(node.span for node in top if node.span.stage is stage)) for stage in stage_seconds(top)
    ]


def by_name(spans: Iterable[Span]) -> dict[str, list[Span]]:
    """Groups the spans of a pass that ran several times, as it does in a segmented model. The longest come first."""
    groups: dict[str, list[Span]] = {}
    for span in sorted(spans, key=lambda span: -span.seconds):
        groups.setdefault(span.name, []).append(span)
    return dict(sorted(groups.items(), key=lambda group: -total_seconds(group[1])))


def total_seconds(spans: Iterable[Span]) -> float:
    return sum(span.seconds for span in spans)


def stage_seconds(top: Iterable[PassNode]) -> dict[Stage, float]:
    """Returns the wall time of each stage that took any, in the order of the stages."""
    totals = dict.fromkeys(Stage, 0.0)
    for node in top:
        totals[node.span.stage] += node.span.seconds
    return {stage: total for stage, total in totals.items() if total}
