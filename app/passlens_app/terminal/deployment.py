"""Prints the table of throughput against latency, with advice on what to deploy."""

from __future__ import annotations

from rich.console import Console

from passlens.profile.analysis.deployment import Deployment
from passlens.profile.text import deployment_advice
from passlens_app.presentation.deployment import DEPLOY_COLUMNS, deploy_rows
from passlens_app.terminal.text import add_row, plain, table


def print_deployment(out: Console, choosing: Deployment) -> None:
    headings = (f">{column.title}" if column.show else column.title for column in DEPLOY_COLUMNS)
    result = table(f"Throughput against latency: {choosing.runs[0].model_name or 'unnamed model'}", *headings)
    for row in deploy_rows(choosing):
        style = "bold green" if row.item.is_best else ""
        add_row(result, *(plain(column.text(row.item), style) for column in DEPLOY_COLUMNS))
    out.print(result)
    out.print(plain(deployment_advice.advice(choosing), "bold"), soft_wrap=True)
