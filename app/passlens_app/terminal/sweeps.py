"""Builds the tables that weigh several runs: compile time against latency, and throughput against latency."""

from __future__ import annotations

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.deployment import Deployment
from passlens.profile.analysis.prompt import first_token_us
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Run
from passlens.profile.text import facts, tradeoff_advice, units
from passlens_app.presentation.deployment import deploy_columns, deploy_rows
from passlens_app.terminal.runs import verdict_style
from passlens_app.terminal.text import add_row, plain, table


def deployment_table(choosing: Deployment, details: bool) -> Table:
    columns = [column for column in deploy_columns(choosing) if details or column.on_screen]
    result = table("Throughput against latency", *(f">{each.title}" if each.show else each.title for each in columns))
    for row in deploy_rows(choosing):
        style = "bold green" if row.item.is_best else ""
        add_row(result, *(plain(column.text(row.item), style) for column in columns))
    return result


def tradeoff_table(runs: Sequence[Run], among_others: bool) -> Table:
    work = " · ".join(filter(None, [runs[0].model_name, facts.sizes(runs[0])])) if among_others else ""
    title = f"Compile time against latency: {work}" if work else "Compile time against latency"
    generates = runs[0].generation is not None
    times = [">First token", ">Step"] if generates else [">Latency"]
    result = table(title, "Mode", ">Compile time", *times, "Verification", ">Error", "When it pays off")

    def first_token(run: Run) -> list[str]:
        return [units.microseconds(first_token_us(run))] if generates else []

    measured = tradeoff.points(runs)
    for point, worth in tradeoff_advice.worth(measured).items():
        compile_s = units.seconds(point.compile_s)
        if len(point.runs) > 1:
            compile_s += f" ({' to '.join(map(units.seconds, point.compile_range))} in {len(point.runs)} runs)"
        noise = f" ± {units.microseconds(point.noise_us)}" if point.noise_us else ""
        latency, error = units.microseconds(point.latency_us) + noise, point.error and f"{point.error:.2g}"
        figures = compile_s, *first_token(point.timed_run), latency
        add_row(result, point.name, *figures, _verdict(point.worst_verified), error, worth)
    for run, name in zip(runs, run_names(runs), strict=True):
        if not any(point.holds(run) for point in measured):
            figures = units.seconds(run.compile_s), *first_token(run), facts.latency(run.latency)
            add_row(result, name, *figures, _verdict(run))
    return result


def _verdict(run: Run) -> Text:
    return plain(facts.outcome_of_check(run), verdict_style(run))
