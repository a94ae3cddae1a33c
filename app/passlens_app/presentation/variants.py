"""The forms of the whole model that max mode timed against each other."""

from __future__ import annotations

from passlens.profile import units
from passlens.profile.record import Run, Variant
from passlens_app.presentation import colours
from passlens_app.presentation.tables import Column, Row


def _change(variant: Variant) -> float | None:
    if variant.before_us and variant.after_us:
        return variant.after_us / variant.before_us - 1
    return None


def _outcome(variant: Variant) -> str:
    if variant.kept:
        return f"kept: {variant.reason}" if variant.reason else "kept"
    if variant.reason:
        return f"left: {variant.reason}"
    return "left: too small a gain to be sure of" if (_change(variant) or 0) < 0 else "left: no faster"


VARIANTS = (
    Column("Variant", lambda variant: variant.label),
    Column("Best before", lambda variant: variant.before_us, 11, units.microseconds),
    Column("Latency", lambda variant: variant.after_us, 8, units.microseconds),
    Column("Change", _change, 7, "{:+.1%}".format),
    Column("Outcome", _outcome, colour=lambda variant: colours.GREEN if variant.kept else ""),
)


def variant_rows(run: Run) -> list[Row]:
    """In the order in which they were tried."""
    return [Row(number, variant) for number, variant in enumerate(run.variants)]
