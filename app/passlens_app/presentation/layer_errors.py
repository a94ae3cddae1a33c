"""Shows the errors by layer: their columns, tables and charts, and the run that measures them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from passlens.profile.advice import Action, commands, experiment
from passlens.profile.analysis.layer_errors import LayerError, error_tree
from passlens.profile.analysis.layers import Layer, LayerTree, layer_tree
from passlens.profile.diff.layer_errors import ErrorChange
from passlens.profile.record import Run
from passlens.profile.text import precision, units
from passlens.profile.text.precision import error_text
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Bar, Bars, Swatch
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column

ERRORS_TITLE, CHANGES_TITLE = "Errors by layer", "Errors and times by layer"
MEASURE = "Measure the errors by layer"
FUSED = "A kernel's error covers all the layers fused into it, and stands at the layer of its main operator."
_AFTER_OVERFLOW = "unknown"
_ERROR, _NOT_FINITE = Swatch("", colours.BLUE), Swatch(precision.NOT_FINITE, colours.RED)


class ErrorItem(NamedTuple):
    """A layer with its errors."""

    tree: LayerTree
    layer: Layer
    error: LayerError


def error_columns(error_of: Callable[[Any], LayerError | None]) -> tuple[Column, ...]:
    """Returns the columns of errors for a table whose items `error_of` takes."""

    def read(figure: Callable[[LayerError], Any], missing: Any = None) -> Callable[[Any], Any]:
        return lambda item: figure(error) if (error := error_of(item)) else missing

    def red_if(is_wrong: Callable[[LayerError], bool]) -> Callable[[Any], str]:
        return read(lambda error: colours.RED if is_wrong(error) else "", "")

    added = read(lambda error: _AFTER_OVERFLOW if error.added is None else error_text(error.added), "")
    of_range, overflows = read(precision.range_text, ""), red_if(lambda error: error.fullest.overflows)
    return (
        Column(
            "Added error",
            read(lambda error: error.added),
            10,
            error_text,
            screen=added,
            printed=added,
            colour=red_if(lambda error: error.added == math.inf),
            meaning=precision.ADDED,
        ),
        Column("Built up", read(lambda error: error.built_up), 9, error_text, meaning=precision.BUILT_UP),
        Column(
            "Largest",
            read(lambda error: error.fullest.largest),
            8,
            precision.value_text,
            colour=overflows,
            meaning=precision.LARGEST,
        ),
        Column(
            "Of range",
            read(lambda error: error.share_of_range),
            14,
            units.percent,
            screen=of_range,
            printed=of_range,
            colour=overflows,
            meaning=precision.OF_RANGE,
        ),
    )


ERRORS = (
    Column("Layer", lambda item: item.tree.short_name(item.layer)),
    Column("Time", lambda item: item.layer.whole_us, 8, units.microseconds),
    *error_columns(lambda item: item.error),
)
ERROR_CHANGES = (
    Column("Layer", lambda change: change.name),
    Column("Baseline time", lambda change: change.before.time_us, 12, units.microseconds),
    Column("New time", lambda change: change.after.time_us, 9, units.microseconds),
    Column("Baseline adds", lambda change: change.before.added, 12, error_text, meaning=precision.ADDED),
    Column("New adds", lambda change: change.after.added, 9, error_text, meaning=precision.ADDED),
    Column("Baseline built up", lambda change: change.before.built_up, 15, error_text, meaning=precision.BUILT_UP),
    Column("New built up", lambda change: change.after.built_up, 12, error_text, meaning=precision.BUILT_UP),
)


def layers_by_error(run: Run) -> list[ErrorItem]:
    """Returns the innermost layers, from the one that adds most error down."""
    errors = error_tree(layer_tree(run))
    return [ErrorItem(errors.tree, layer, error) for layer, error in errors.worst_first]


def error_entries(tree: LayerTree, layer: Layer) -> list[tuple[str, str]]:
    """Returns a layer's errors as names and texts, for its tooltip and its details."""
    errors = error_tree(tree)
    if (error := errors.of(layer)) is None:
        later = errors.counted_in(layer)
        return [("Added error", f"counted in that of {tree.short_name(later)}")] if later else []
    added = "unknown, since an input overflows" if error.added is None else error_text(error.added)
    if len(error.tensors) > 1 and error.added is not None:
        added += f", the most among {len(error.tensors):,} results"
    largest = f"{precision.value_text(error.fullest.largest)}, {precision.range_text(error)}"
    place = "an operand" if error.fullest.of_operand else f"'{error.fullest.tensor}'"
    return [
        ("Added error", added),
        ("Built-up error", error_text(error.built_up)),
        ("Largest", f"{largest}, in {place}"),
    ]


def errors_figure(run: Run) -> Bars:
    rows = [(x.layer.path, x.tree.short_name(x.layer), x.error.added) for x in layers_by_error(run)]
    notice = "No layer adds any error." if rows else "This run has no errors by layer. Profile it with --layer-errors."
    return _bars("Error added by layer", rows, notice, f"{FUSED} {precision.reference_note(run)}")


def error_changes_figure(changes: Sequence[ErrorChange]) -> Bars:
    rows = [(change.layer, change.name, change.growth) for change in changes]
    return _bars("Change in the error added by layer", rows, "No layer's error has changed.", FUSED)


def _bars(title: str, rows: Sequence[tuple[tuple[str, ...], str, float | None]], notice: str, caption: str) -> Bars:
    """Returns bars of errors, in a unit that suits the largest. One that is not finite is drawn past all others."""
    top = max((abs(value) for _, _, value in rows if value and math.isfinite(value)), default=1.0)
    unit = 10.0 ** math.floor(math.log10(top))
    bars = [
        Bar(
            Selection(layer=path),
            name,
            math.copysign(min(abs(value), 1.25 * top), value) / unit,
            _NOT_FINITE if value == math.inf else _ERROR,
            error_text(value) if value != -math.inf else "finite again",
        )
        for path, name, value in rows
        if value
    ]
    return Bars(title, f"relative L2 error (× {unit:.0e})", bars, False, notice="" if bars else notice, caption=caption)


def comparison_notes(base: Run, new: Run) -> list[str]:
    """Returns notes on a run that has no errors, and on a quantised one's reference."""
    notes = []
    for side, run in (("Baseline", base), ("New", new)):
        if run.layer_errors is None:
            notes.append(f"{side}: it has no errors by layer. Profile it with --layer-errors.")
        elif run.layer_errors.float_model or run.layer_errors.is_quantised:
            notes.append(f"{side}: {precision.reference_note(run)}")
    return notes


def error_run(run: Run) -> Action | None:
    """Returns the action that builds the same kernels again and measures their errors, or None if there can be none."""
    if (
        run.layer_errors
        or run.generation
        or not (run.capabilities.rebuildable and run.launches and run.verification.outputs)
    ):
        return None
    return experiment(run, MEASURE, {**commands.same_kernels(run), "--layer-errors": True})
