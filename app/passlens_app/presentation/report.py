"""Builds the content of a report on a run, independent of its file format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from passlens.profile.analysis import deployment, kernels, tradeoff
from passlens.profile.analysis.bounds import by_saving, kernel_bounds
from passlens.profile.analysis.passes import GRAPH_STAGES, elapsed, stage_parts
from passlens.profile.analysis.prompt import prompt_of
from passlens.profile.private_names import public_text, public_words
from passlens.profile.record import Origin, Run
from passlens.profile.text import deployment_advice, facts, tradeoff_advice
from passlens.profile.text.findings import Evidence, Finding
from passlens_app.presentation import bounds, frames, passes, skips, wins
from passlens_app.presentation.advice import Opening, opening
from passlens_app.presentation.deployment import deploy_columns, deploy_rows, deployment_figure
from passlens_app.presentation.figures import Figure, Tile
from passlens_app.presentation.generation import step_figure, step_listing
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
from passlens_app.presentation.layer_errors import ERRORS, ERRORS_TITLE, errors_figure, layers_by_error
from passlens_app.presentation.layer_rows import LAYER_LIST, layer_list
from passlens_app.presentation.machine_code import MACHINE_CODE, MACHINE_CODE_TITLE, winners_and_eager_picks
from passlens_app.presentation.meanings import field_listing
from passlens_app.presentation.memory import peak_memory
from passlens_app.presentation.roofline import roofline_figure
from passlens_app.presentation.segments import HOST_NODES, SEGMENTS, host_nodes, segment_rows, segment_times
from passlens_app.presentation.sizes import SIZE_COLUMNS, SIZES_TITLE, size_figure
from passlens_app.presentation.tables import Column, Listing, Row
from passlens_app.presentation.timeline import timeline
from passlens_app.presentation.tradeoff import POINTS, point_rows, tradeoff_figure
from passlens_app.presentation.variants import VARIANTS, variant_rows

PRINTED_ROWS = 20
_POINTS = [each for each in POINTS if each.title != "Total"]  # a report has no number of inferences
# The charts that the best actions cite go between these two groups.
_FIRST_CHARTS = ("stages", "deployment", "steps", "errors")
_USUAL_CHARTS = ("compile", "tradeoff", "layers", "kernels", "prompt", "segments", "skipped", "tuning")
_NOTABLE_PASSES = 0.25  # with this share of the compile, the graph passes get the first chart
_EVIDENCE = {
    Evidence.PASSES: ("stages",),
    Evidence.LAYERS: ("layers", "kernels"),
    Evidence.KERNELS: ("kernels",),
    Evidence.SKIPPED: ("skipped",),
    Evidence.TRADEOFF: ("tradeoff",),
}


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    tiles: Sequence[Tile]
    opening: Opening
    figures: Sequence[Figure]  # the one-page summary shows only the first few
    listings: Sequence[Listing]
    facts: facts.Facts
    notes: Sequence[str] = ()  # these follow the conclusion, and never fold away
    evidence: Mapping[Finding, Figure] = field(default_factory=dict)  # the chart that shows each, if one does


def run_report(run: Run, runs: Sequence[Run], limits: deployment.Limits = deployment.NO_LIMITS) -> Report:
    """Builds the report on one run. Its tradeoff and deployment parts compare it with the other `runs`."""
    figures, listings = run_figures(run, runs, limits), run_listings(run, runs, limits)
    answer, notes = "", [f"Note: {run.note}"] if run.note else []
    choosing, sweep = deployment.around(run, runs, limits), tradeoff.comparable(run, runs)
    if not (choosing.has_choices and choosing.offers):
        del figures["deployment"], listings["deployment"]
        if len(measured := tradeoff.points(sweep)) > 1:
            notes.append(f"Which mode should you deploy? {tradeoff_advice.advice(measured)}")
    elif choosing.best.point.holds(run) if choosing.best else limits != deployment.NO_LIMITS:
        answer = deployment_advice.advice(choosing)
    else:
        notes.append(deployment_advice.advice(choosing))
    if len(sweep) > 1:
        figures["skipped"] = [skips.skips_of_sweep(sweep)]
    elif run.latency is None:
        figures["tradeoff"] = []  # it would be one bar, which repeats a tile
    opened = _public(opening(run, runs, answer, limits), run)
    shown = _charts(run, figures, opened, is_alone=len(sweep) <= 1)
    return Report(
        run.model_name or "Unnamed model",
        subtitle(run),
        headline(run).tiles,
        opened,
        list(shown.values()),
        [listing for listing in (*listings.values(), field_listing(run)) if listing.items],
        facts.provenance(run),
        notes,
        _evidence(opened, figures, shown),
    )


def _charts(run: Run, figures: Mapping[str, Sequence[Figure]], opened: Opening, is_alone: bool) -> dict[str, Figure]:
    """Returns the charts that have data, by title. The one-page summary has room only for the first few."""
    graph_s = sum(part.seconds for part in stage_parts(run) if part.stage in GRAPH_STAGES)
    by_pass = graph_s >= _NOTABLE_PASSES * elapsed(run)
    named = {**figures, "compile": [passes.graph_passes(run) if by_pass else passes.build_by_problem(run)]}
    cited = [name for action in opened.top for name in _charts_of(action.why, figures)]
    usual = [name for name in _USUAL_CHARTS if not (is_alone and name == "tradeoff")]  # one run makes no curve
    ordered = [*(named.get(name, ()) for name in (*_FIRST_CHARTS, *cited, *usual)), *figures.values()]
    # A chart may be listed under several names. An untimed run's chart of kernels is that of their builds.
    shown = {figure.title: figure for group in ordered for figure in group if not figure.notice}
    if kernels.kernel_sum_us(run) is None:
        shown.pop(passes.build_by_problem(run).title, None)
    return shown


def _charts_of(finding: Finding, figures: Mapping[str, Sequence[Figure]]) -> Sequence[str]:
    """Returns the names of the charts that may show a finding's evidence, the best first."""
    if finding.chart and not figures[finding.chart][0].notice:
        return [finding.chart]
    return _EVIDENCE[finding.evidence] if finding.evidence else ()


def _evidence(
    opened: Opening, figures: Mapping[str, Sequence[Figure]], shown: Mapping[str, Figure]
) -> dict[Finding, Figure]:
    """Returns the chart of the report that shows each finding's evidence."""
    found = {}
    for finding in (*(action.why for action in opened.actions), *opened.failures, *opened.findings):
        titles = [figure.title for name in _charts_of(finding, figures) for figure in figures[name][:1]]
        if title := next((title for title in titles if title in shown), None):
            found[finding] = shown[title]
    return found


def _public(opened: Opening, run: Run) -> Opening:
    """Returns an opening without the user's folders and login name."""

    def public(listed: Sequence[Finding]) -> list[Finding]:
        return [replace(each, text=public_text(each.text, run)) for each in listed]

    return Opening(
        public_text(opened.conclusion, run),
        [
            replace(action, why=public([action.why])[0], command=public_words(action.command))
            for action in opened.actions
        ],
        *map(public, (opened.failures, opened.warnings, opened.findings)),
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
        "sizes": [size_figure(run, limits.max_latency)],
        "passes": [passes.stage_shares(run), passes.graph_passes(run), passes.build_breakdown(run)],
        "layers": [layer_times(run)],
        "errors": [errors_figure(run)],
        "kernels": [kernel_times(run)],
        "steps": [step_figure(run, limits.max_latency)],
        "prompt": _prompt_figures(run),
        "savings": [bounds.kernel_savings(run, runs)],
        "segments": [segment_times(run)],
        "skipped": [skips.skips_by_reason(run)],
        "tradeoff": [tradeoff_figure(tradeoff.comparable(run, runs))],
        "builds": [passes.build_by_problem(run), passes.build_by_stage(run)],
        "timeline": [timeline(run)],
        "inference": [inference_timeline(run)],
        "memory": [peak_memory(run)],
        "stages": [passes.stage_shares(run)],
        "candidates": [ranked],
        "tuning": [tuning_gains(run)],
        "roofline": [roofline_figure(run, runs)],
        "skipped-by-problem": [skips.skips_by_problem(run)],
    }


def _prompt_figures(run: Run) -> list[Figure]:
    if (prompt := prompt_of(run)) and prompt.latency:
        return [layer_times(prompt), kernel_times(prompt)]
    return [Figure("Prompt", notice="This run timed no prompt. Profile a decoder with --kv-cache.")]


def run_listings(run: Run, runs: Sequence[Run], limits: deployment.Limits = deployment.NO_LIMITS) -> dict[str, Listing]:
    """Returns a run's tables, by the names that `passlens report --table` takes."""
    choosing, prompt = deployment.around(run, runs, limits), prompt_of(run)
    of_step = " of a step" if prompt else ""
    points = point_rows(tradeoff.points(tradeoff.comparable(run, runs)), 0)
    judged = by_saving(kernel_bounds(run, runs))
    built = [
        candidate
        for kernel in kernels.kernel_summaries(run)
        for candidate in candidate_rows(run, kernel.problem, kernel.label)
        if not candidate.item.candidate.outcome.skipped
    ]
    return {
        "deployment": _printed(_listing("Deployment", deploy_columns(choosing), deploy_rows(choosing))),
        "steps": step_listing(run),
        "sizes": _printed(Listing(SIZES_TITLE, SIZE_COLUMNS, run.by_size)),
        "tradeoff": _printed(_listing("Modes", _POINTS, points)),
        "segments": _listing("Segments", [each for each in SEGMENTS if each.on_screen], segment_rows(run.segments)),
        "host-nodes": _printed(Listing("Nodes on the host", HOST_NODES, host_nodes(run.segments))),
        "compiles": _printed(_listing(frames.TITLE, frames.FRAMES, frames.frame_rows(run))),
        "passes": _listing("Passes", passes.PASSES, passes.pass_rows(run)),
        "layers": Listing(f"Layers{of_step}", LAYER_LIST, layer_list(run)),
        "errors": _printed(Listing(ERRORS_TITLE, ERRORS, layers_by_error(run))),
        "kernels": _printed(_listing(f"Kernels{of_step}", KERNELS, kernel_rows(run))),
        "prompt-layers": Listing("Layers of the prompt", LAYER_LIST, layer_list(prompt) if prompt else []),
        "prompt-kernels": _printed(_listing("Kernels of the prompt", KERNELS, kernel_rows(prompt) if prompt else [])),
        "bounds": _printed(Listing(bounds.BOUNDS_TITLE, bounds.BOUNDS, judged)),
        "counters": _printed(Listing(bounds.COUNTERS_TITLE, bounds.COUNTERS, bounds.with_counters(judged))),
        "winners": _printed(Listing(wins.WINNERS_TITLE, wins.WINS, wins.wins_of(run))),
        "machine-code": _printed(Listing(MACHINE_CODE_TITLE, MACHINE_CODE, winners_and_eager_picks(run))),
        "variants": _printed(_listing("Variants of the model", VARIANTS, variant_rows(run))),
        "candidates": _listing("Candidates", [skips.SKIPS[0], *CANDIDATES], built),
        "skipped": _listing("Skipped configs", skips.SKIPS, skips.skip_rows(run)),
    }


def _listing(title: str, columns: Sequence[Column], rows: Sequence[Row]) -> Listing:
    return Listing(title, columns, [row.item for row in rows])


def _printed(listing: Listing) -> Listing:
    return replace(listing, printed=PRINTED_ROWS)
