"""Prints each run's costs by layer."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table

from passlens.profile.analysis.prompt import inference_noun, step_and_prompt
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Profile, Run, Verdict
from passlens.profile.text import facts, precision, units
from passlens.profile.text.findings import alarms
from passlens_app.presentation.layer_errors import ERRORS, ERRORS_TITLE, FUSED, layers_by_error
from passlens_app.presentation.layer_rows import ERROR_COLUMNS, Entry, outline_rows, totals
from passlens_app.presentation.layers import Layers
from passlens_app.terminal.runs import print_heading
from passlens_app.terminal.text import add_row, bar, plain, print_hanging, table

_WORST_ROWS = 8


def print_layers(out: Console, profile: Profile, everything: bool) -> None:
    """Prints each run's layers. Repeated blocks are grouped into one row unless `everything` is set."""
    for run, name in zip(profile.runs, run_names(profile.runs), strict=True):
        print_heading(out, run, name)
        if run.source:
            out.print(plain(f"Source: {run.source}", "yellow"))
        for alarm in alarms(run, profile.runs):
            out.print(plain(alarm.text, "red"))
        layers = Layers.of(run)
        if not layers.tree.root.has_cost:
            out.print("This run names no kernels, so its layers have no costs.")
            continue
        if layers.tree.root.whole_us is None:
            out.print(plain(facts.why_untimed(run)))
        for each in step_and_prompt(run):
            title = f"Layers of one {inference_noun(each)}" if run.generation else "Layers"
            out.print(_table(Layers.of(each), title, everything))


def _table(layers: Layers, title: str, everything: bool) -> Table:
    tree = layers.tree
    times = [">Time", ">Host"] if tree.hosted else [">Time"]
    errors = ERROR_COLUMNS if layers.run and layers.run.layer_errors else ()
    details = [f">{column.title}" for column in errors] or ["", ">Launches", ">Build", ">Tuning", "Kernel"]
    result = table(f"{title} ({totals(layers)})", "Layer", *times, ">Share", *details)
    result.caption = (
        _caption(layers.run) if layers.run and errors else "Build and tuning times are summed over parallel workers."
    )
    result.caption_justify = "left"
    for depth, entry in outline_rows(layers, tree.root if everything else layers.grouped_root, everything):
        layer, share = entry.layer, tree.share(entry.layer)
        add_row(
            result,
            "  " * depth + entry.name,
            *(None if us is None else units.microseconds(us) for us in (layer.time_us, layer.host_us)[: len(times)]),
            units.percent(share),
            *([column.in_print(entry) for column in errors] or _costs(entry)),
        )
    return result


def _costs(entry: Entry) -> list[object]:
    layer = entry.layer
    seconds = (units.seconds(each) if each else None for each in (layer.build_s, layer.tuning_s))
    return [bar(entry.share), layer.launches or None, *seconds, entry.kernel]


def print_errors(out: Console, run: Run, everything: bool) -> None:
    """Prints the layers that add the most error, if the run measured that."""
    if not (listed := layers_by_error(run)):
        return
    # After a failure, the conclusion has said it.
    if run.verification.status is not Verdict.FAILED and (worst := precision.worst_layer(run)):
        print_hanging(out, "", plain(worst[1], "bold"))
    shown = listed if everything else listed[:_WORST_ROWS]
    title = ERRORS_TITLE if shown == listed else f"{ERRORS_TITLE} (the worst {len(shown)} of {len(listed):,}; --layers)"
    result = table(title, "Layer", *(f">{column.title}" for column in ERRORS[1:]))
    for item in shown:
        add_row(result, *(column.in_print(item) for column in ERRORS))
    out.print(result)
    print_hanging(out, "", plain(_caption(run), "dim"))
    out.print()


def _caption(run: Run) -> str:
    return f"{FUSED} {precision.reference_note(run)}"
