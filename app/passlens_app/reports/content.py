"""What a report says, whatever its format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile import facts, kernels, tradeoff
from passlens.profile.findings import findings
from passlens.profile.record import Run
from passlens_app.reports.tables import Listing
from passlens_app.window import listings
from passlens_app.window.figures import catalogue, tiles
from passlens_app.window.figures.canvas import Figure
from passlens_app.window.figures.timeline import timeline
from passlens_app.window.widgets.table_model import Column, Row


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    tiles: Sequence[tiles.Tile]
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
        tiles.headline(run).tiles,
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
        "passes": catalogue.longest_passes(run),
        "kernels": catalogue.kernel_times(run),
        "skipped": catalogue.skips_by_reason(run),
        "tradeoff": catalogue.tradeoff_figure(tradeoff.comparable(run, runs)),
        "timeline": timeline(run),
        "stages": catalogue.stages(run),
        "candidates": catalogue.candidates(run, costliest[0]) if costliest else none,
        "tuning": catalogue.tuning_return(run),
        "roofline": catalogue.roofline_figure(run, runs),
        "skipped-by-problem": catalogue.skips_by_problem(run),
    }


def run_listings(run: Run, runs: Sequence[Run]) -> dict[str, Listing]:
    """By the names that `passlens report --table` takes."""

    def listing(title: str, columns: Sequence[Column], rows: Sequence[Row]) -> Listing:
        return Listing(title, columns, [row.item for row in rows])

    def of_pair(column: Column) -> Column:
        return Column(column.title, lambda pair: column.value(pair[1]), column.width, column.show)

    points = listings.point_rows(tradeoff.points(tradeoff.comparable(run, runs)), 0)
    ranked = [
        (row.problem, candidate)
        for row in kernels.kernel_summaries(run)
        for candidate in kernels.ranked_candidates(row.problem)
        if not candidate.outcome.skipped
    ]
    return {
        "tradeoff": listing("Modes", [column for column in listings.POINTS if column.title != "Total"], points),
        "passes": listing("Passes", listings.PASSES, listings.pass_rows(run)),
        "kernels": listing("Kernels", listings.KERNELS, listings.kernel_rows(run)),
        "candidates": Listing("Candidates", [listings.SKIPS[0], *map(of_pair, listings.CANDIDATES)], ranked),
        "skipped": listing("Skipped configs", listings.SKIPS, listings.skip_rows(run)),
    }
