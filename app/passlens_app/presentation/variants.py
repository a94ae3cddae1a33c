"""Builds the table of the variants that max mode timed: the model with one pass added or skipped."""

from __future__ import annotations

from passlens.descriptions.passes import PASSES
from passlens.profile.record import Run, Variant
from passlens.profile.text import units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import lines_of
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row


def _change(variant: Variant) -> float | None:
    if variant.before_us and variant.after_us:
        return variant.after_us / variant.before_us - 1
    return None


def variant_outcome(variant: Variant) -> str:
    if variant.kept:
        return f"kept: {variant.reason}" if variant.reason else "kept"
    if variant.reason:
        return f"dropped: {variant.reason}"
    return "dropped: gain too small to confirm" if (_change(variant) or 0) < 0 else "dropped: no faster"


def _tip(variant: Variant) -> str:
    meaning = PASSES.get(variant.name)
    return lines_of(variant.label, meaning and f"{variant.name}: {meaning}")


VARIANTS = (
    Column("Variant", lambda variant: variant.label, tip=_tip),
    Column(
        "Baseline",
        lambda variant: variant.before_us,
        8,
        units.microseconds,
        meaning="The latency of the best earlier variant.",
        csv_title="Against",
    ),
    Column("Latency", lambda variant: variant.after_us, 8, units.microseconds),
    Column("Change", _change, 7, "{:+z.1%}".format),
    Column("Outcome", variant_outcome, colour=lambda variant: colours.GREEN if variant.kept else ""),
)


def variant_rows(run: Run) -> list[Row]:
    """Returns a row for each variant, in the order in which they were tried."""
    return [Row(Selection(variant=variant.name), variant) for variant in run.variants]
