"""Looks up the descriptions of a run's spans and config fields.

Another compiler's pass gets none, even where one of Passlens's has the same name.
"""

from __future__ import annotations

from passlens.descriptions.configs import CPU_FAMILIES, GPU_FAMILIES, Fields
from passlens.descriptions.spans import EXPORT_SPANS, MEASURE_SPANS, describe_span
from passlens.descriptions.torch_phases import describe_phase
from passlens.profile.record import BEFORE_LANE, MEASURE_LANE, Problem, Run, Span
from passlens_app.presentation.tables import Column, Listing

_FIELD_COLUMNS = (
    Column("Family", lambda item: item[0]),
    Column("Field", lambda item: item[1]),
    Column("Meaning", lambda item: item[2]),
)


def span_meaning(run: Run, span: Span) -> str:
    """Returns what the span does, or an empty string."""
    if span.lane == MEASURE_LANE:
        return MEASURE_SPANS.get(span.name, "")
    if span.lane == BEFORE_LANE:
        return EXPORT_SPANS.get(span.name, "")
    if run.frames:
        return describe_phase(span.name)
    return describe_span(span.name) if run.capabilities.described_names else ""


def field_meanings(run: Run, problem: Problem) -> Fields:
    """Returns what each field of the problem's configs means."""
    families = CPU_FAMILIES if run.on_cpu else GPU_FAMILIES
    return families.get(problem.family, {}) if run.capabilities.described_names else {}


def field_listing(run: Run) -> Listing:
    """Returns a report's key to the config fields of the run's kernel families."""
    families = {problem.family: field_meanings(run, problem) for problem in run.problems}
    items = [(family, *entry) for family, fields in families.items() for entry in fields.items()]
    return Listing("Perf config fields", _FIELD_COLUMNS, items)
