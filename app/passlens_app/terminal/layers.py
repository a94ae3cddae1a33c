"""Prints each run's costs by layer."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table

from passlens.profile.analysis.prompt import inference_noun, step_and_prompt
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Profile
from passlens.profile.text import facts, units
from passlens.profile.text.findings import alarms
from passlens_app.presentation.layer_rows import outline_rows, totals
from passlens_app.presentation.layers import Layers
from passlens_app.terminal.runs import print_heading
from passlens_app.terminal.text import add_row, bar, plain, table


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
    result = table(
        f"{title} ({totals(layers)})", "Layer", *times, ">Share", "", ">Launches", ">Build", ">Tuning", "Kernel"
    )
    result.caption, result.caption_justify = "Build and tuning times are summed over parallel workers.", "left"
    for depth, entry in outline_rows(layers, tree.root if everything else layers.grouped_root, everything):
        layer, share = entry.layer, tree.share(entry.layer)
        add_row(
            result,
            "  " * depth + entry.name,
            *(None if us is None else units.microseconds(us) for us in (layer.time_us, layer.host_us)[: len(times)]),
            units.percent(share),
            bar(share),
            layer.launches or None,
            units.seconds(layer.build_s) if layer.build_s else None,
            units.seconds(layer.tuning_s) if layer.tuning_s else None,
            entry.kernel,
        )
    return result
