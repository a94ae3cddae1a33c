"""Builds the content of a report on a run, independent of its file format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from passlens.profile.analysis import deployment, kernels, tradeoff
from passlens.profile.private_names import public_text
from passlens.profile.record import Origin, Run
from passlens.profile.text import deployment_advice, facts
from passlens.profile.text.findings import Finding, findings
from passlens_app.presentation import passes, skips
from passlens_app.presentation.deployment import DEPLOY_COLUMNS, deploy_rows, deployment_figure
from passlens_app.presentation.figures import Figure, Tile
from passlens_app.presentation.headline import headline
from passlens_app.presentation.inference import inference_timeline, layer_times
from passlens_app.presentation.kernels import (
    CANDIDATES,
    KERNELS,
    candidate_rows,
    candidates,
    kernel_rows,
    kernel_times,
    tuning_gains,
)
from passlens_app.presentation.layer_rows import LAYER_LIST, layer_list
from passlens_app.presentation.meanings import field_listing
from passlens_app.presentation.roofline import roofline_figure
from passlens_app.presentation.segments import HOST_NODES, SEGMENTS, host_nodes, segment_rows, segment_times
from passlens_app.presentation.tables import Column, Listing, Row
from passlens_app.presentation.timeline import timeline
from passlens_app.presentation.tradeoff import POINTS, point_rows, tradeoff_figure
from passlens_app.presentation.variants import VARIANTS, variant_rows

PRINTED_ROWS = 20
_POINTS = [each for each in POINTS if each.title != "Total"]  # a report has no number of inferences


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    tiles: Sequence[Tile]
    findings: Sequence[Finding]
    figures: Sequence[Figure]  # the one-page summary shows only the first few
    listings: Sequence[Listing]
    facts: facts.Facts


def run_report(run: Run, runs: Sequence[Run], limits: deployment.Limits = deployment.NO_LIMITS) -> Report:
    """Builds the report on one run. Its tradeoff and deployment parts compare it with the other `runs`."""
    figures, listings = run_figures(run, runs, limits), run_listings(run, runs, limits)
    notes = [Finding(f"Note: {run.note}")] if run.note else []
    if (choosing := deployment.around(run, runs, limits)).has_choices and choosing.offers:
        notes.append(Finding(deployment_advice.advice(choosing)))
    else:
        del figures["deployment"], listings["deployment"]
    if len(sweep := tradeoff.comparable(run, runs)) > 1:
        figures["skipped"] = [skips.skips_of_sweep(sweep)]
    # A chart may be listed under several names, or replace one that has no data.
    shown = {figure.title: figure for group in figures.values() for figure in group if not figure.notice}
    if figures["kernels"][0].title != "Inference time by kernel":
        shown.pop(passes.build_by_problem(run).title, None)
    return Report(
        run.model_name or "Unnamed model",
        subtitle(run),
        headline(run).tiles,
        [*notes, *(replace(each, text=public_text(each.text, run)) for each in findings(run, runs))],
        list(shown.values()),
        [listing for listing in (*listings.values(), field_listing(run)) if listing.items],
        facts.provenance(run),
    )


def subtitle(run: Run) -> str:
    if run.origin is Origin.LOG:
        about = [run.name, run.source]
    else:
        about = [run.name, f"{run.mode} mode" if run.name else f"{run.label} mode"]
    if run.engine_label and run.origin is Origin.LIVE:
        about.append(facts.compiler(run))
    unchecked = "not verified or timed" if run.compile_only else None
    return " · ".join(filter(None, [*about, facts.sizes(run), run.precision, facts.device(run), run.target, unchecked]))


def run_figures(
    run: Run, runs: Sequence[Run], limits: deployment.Limits = deployment.NO_LIMITS
) -> dict[str, list[Figure]]:
    """Returns a run's charts, by the names that `passlens report --chart` takes."""
    if rows := kernels.kernel_summaries(run):
        ranked: Figure = candidates(run, rows[0].problem)
    else:
        ranked = Figure("Candidates", notice="This run has no kernels.")
    return {
        "deployment": [deployment_figure(deployment.around(run, runs, limits))],
        "passes": [passes.stage_shares(run), passes.graph_passes(run), passes.build_breakdown(run)],
        "layers": [layer_times(run)],
        "kernels": [kernel_times(run)],
        "segments": [segment_times(run)],
        "skipped": [skips.skips_by_reason(run)],
        "tradeoff": [tradeoff_figure(tradeoff.comparable(run, runs))],
        "builds": [passes.build_by_problem(run), passes.build_by_stage(run)],
        "timeline": [timeline(run)],
        "inference": [inference_timeline(run)],
        "stages": [passes.stage_shares(run)],
        "candidates": [ranked],
        "tuning": [tuning_gains(run)],
        "roofline": [roofline_figure(run, runs)],
        "skipped-by-problem": [skips.skips_by_problem(run)],
    }


def run_listings(run: Run, runs: Sequence[Run], limits: deployment.Limits = deployment.NO_LIMITS) -> dict[str, Listing]:
    """Returns a run's tables, by the names that `passlens report --table` takes."""
    points = point_rows(tradeoff.points(tradeoff.comparable(run, runs)), 0)
    built = [
        candidate
        for kernel in kernels.kernel_summaries(run)
        for candidate in candidate_rows(run, kernel.problem, kernel.label)
        if not candidate.item.candidate.outcome.skipped
    ]
    return {
        "deployment": _printed(
            _listing("Deployment", DEPLOY_COLUMNS, deploy_rows(deployment.around(run, runs, limits)))
        ),
        "tradeoff": _printed(_listing("Modes", _POINTS, points)),
        "segments": _listing("Segments", [each for each in SEGMENTS if each.on_screen], segment_rows(run.segments)),
        "host-nodes": _printed(Listing("Nodes on the host", HOST_NODES, host_nodes(run.segments))),
        "passes": _listing("Passes", passes.PASSES, passes.pass_rows(run)),
        "layers": Listing("Layers", LAYER_LIST, layer_list(run)),
        "kernels": _printed(_listing("Kernels", KERNELS, kernel_rows(run))),
        "variants": _printed(_listing("Variants of the model", VARIANTS, variant_rows(run))),
        "candidates": _listing("Candidates", [skips.SKIPS[0], *CANDIDATES], built),
        "skipped": _listing("Skipped configs", skips.SKIPS, skips.skip_rows(run)),
    }


def _listing(title: str, columns: Sequence[Column], rows: Sequence[Row]) -> Listing:
    return Listing(title, columns, [row.item for row in rows])


def _printed(listing: Listing) -> Listing:
    return replace(listing, printed=PRINTED_ROWS)
