"""Where a run's compile time went."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from passlens.profile.record import MAIN_LANE, Run, Span, Stage


@dataclass
class PassNode:
    span: Span
    children: list[PassNode] = field(default_factory=list)

    @property
    def self_seconds(self) -> float:
        return max(self.span.seconds - sum(child.span.seconds for child in self.children), 0.0)


def pass_tree(run: Run) -> list[PassNode]:
    """The main lane's spans, nested and in order. The top-level ones do not overlap. An open one lasts until now."""
    main, now = sorted((span for span in run.spans if span.lane == MAIN_LANE), key=lambda s: s.start), elapsed(run)
    nodes = {span.id: PassNode(replace(span, end=now) if span.end is None else span) for span in main}
    top: list[PassNode] = []
    for node in nodes.values():
        (top if node.span.parent not in nodes else nodes[node.span.parent].children).append(node)
    return top


def elapsed(run: Run) -> float:
    """The compile time, or as much of it as an unfinished run has reported."""
    return (
        run.compile_s if run.compile_s is not None else max((span.end or span.start for span in run.spans), default=0.0)
    )


def remainder(run: Run) -> float:
    """The compile time that no pass accounts for."""
    return max(elapsed(run) - sum(node.span.seconds for node in pass_tree(run)), 0.0)


def stage_seconds(top: Iterable[PassNode]) -> dict[Stage, float]:
    """Wall time by stage, in the stages' order."""
    totals = dict.fromkeys(Stage, 0.0)
    for node in top:
        totals[node.span.stage] += node.span.seconds
    return {stage: total for stage, total in totals.items() if total}
