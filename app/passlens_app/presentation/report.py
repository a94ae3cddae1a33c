"""What a report says, whatever its format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile import facts, kernels, tradeoff
from passlens.profile.findings import findings
from passlens.profile.record import Run
from passlens_app.presentation.figures import Figure, Tile
from passlens_app.presentation.headline import headline
from passlens_app.presentation.kernels import (
    CANDIDATES,
    KERNELS,
    candidates,
    kernel_rows,
    kernel_times,
    roofline_figure,
    tuning_return,
)
from passlens_app.presentation.passes import PASSES, longest_passes, pass_rows, stages
from passlens_app.presentation.skips import SKIPS, skip_rows, skips_by_problem, skips_by_reason
from passlens_app.presentation.tables import Column, Listing, Row
from passlens_app.presentation.timeline import timeline
from passlens_app.presentation.tradeoff import POINTS, point_rows, tradeoff_figure


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    tiles: Sequence[Tile]
    findings: Sequence[str]
    figures: Sequence[Figure]  # the sheet has room for the first four
    listings: Sequence[Listing]
    facts: facts.Facts


def run_report(run: Run, runs: Sequence[Run]) -> Report:
    """On one run, with its place among the profile's `runs`."""
    about = [run.source, f"{run.label} mode" * (not run.source), facts.device(run), run.target]
    return Report(
        run.model_name or "Unnamed model",
        " · ".join(filter(None, [*about, run.options.get("precision")])),
        headline(run).tiles,
        [finding.text for finding in findings(run, runs)],
        [figure for figure in run_figures(run, runs).values() if not figure.notice],
        [listing for listing in run_listings(run, runs).values() if listing.items],
        facts.provenance(run),
    )


def run_figures(run: Run, runs: Sequence[Run]) -> dict[str, Figure]:
    """By the names that `passlens report --chart` takes."""
    costliest = [row.problem for row in kernels.kernel_summaries(run)[:1]]
    none = Figure("Candidates", notice="This run has no kernels.")
    return {
        "passes": longest_passes(run),
        "kernels": kernel_times(run),
        "skipped": skips_by_reason(run),
        "tradeoff": tradeoff_figure(tradeoff.comparable(run, runs)),
        "timeline": timeline(run),
        "stages": stages(run),
        "candidates": candidates(run, costliest[0]) if costliest else none,
        "tuning": tuning_return(run),
        "roofline": roofline_figure(run, runs),
        "skipped-by-problem": skips_by_problem(run),
    }


def run_listings(run: Run, runs: Sequence[Run]) -> dict[str, Listing]:
    """By the names that `passlens report --table` takes."""

    def listing(title: str, columns: Sequence[Column], rows: Sequence[Row]) -> Listing:
        return Listing(title, columns, [row.item for row in rows])

    def of_pair(column: Column) -> Column:
        return Column(column.title, lambda pair: column.value(pair[1]), column.width, column.show)

    points = point_rows(tradeoff.points(tradeoff.comparable(run, runs)), 0)
    ranked = [
        (row.problem, candidate)
        for row in kernels.kernel_summaries(run)
        for candidate in kernels.ranked_candidates(row.problem)
        if not candidate.outcome.skipped
    ]
    return {
        "tradeoff": listing("Modes", [column for column in POINTS if column.title != "Total"], points),
        "passes": listing("Passes", PASSES, pass_rows(run)),
        "kernels": listing("Kernels", KERNELS, kernel_rows(run)),
        "candidates": Listing("Candidates", [SKIPS[0], *map(of_pair, CANDIDATES)], ranked),
        "skipped": listing("Skipped configs", SKIPS, skip_rows(run)),
    }
