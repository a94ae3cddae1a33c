"""Lines up two runs' layers with their times and errors, as for a float model and its quantised form."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.profile.analysis.layer_errors import ErrorTree, LayerError, error_tree
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.record import Run
from passlens.profile.record.model_graph import ModulePath


@dataclass(frozen=True)
class Side:
    """A layer's figures in one run."""

    time_us: float | None = None
    error: LayerError | None = None

    @property
    def added(self) -> float | None:
        return self.error.added if self.error else None

    @property
    def built_up(self) -> float | None:
        return self.error.built_up if self.error else None


@dataclass(frozen=True)
class ErrorChange:
    name: str
    layer: ModulePath
    before: Side
    after: Side

    @property
    def growth(self) -> float:
        """How much more error the layer adds in the new run. It is 0 if an earlier overflow hides that."""
        if any(side.error and side.added is None for side in (self.before, self.after)):
            return 0.0
        before, after = self.before.added or 0.0, self.after.added or 0.0
        return 0.0 if before == after else after - before  # both may be infinite


def error_changes(base: Run, new: Run) -> list[ErrorChange]:
    """Returns the innermost layers, the largest change in added error first. It is empty if no run has errors."""
    if not (base.layer_errors or new.layer_errors):
        return []
    before, after = (error_tree(layer_tree(run)) for run in (base, new))
    names = {layer.path: x.tree.short_name(layer) for x in (before, after) for layer, _ in x.worst_first}
    # One run may have kernels in a module's parts, where the other has them only in the module itself.
    outermost = (path for path in names if not any(path[:length] in names for length in range(len(path))))
    changes = [ErrorChange(names[path], path, _side(before, path), _side(after, path)) for path in outermost]
    return sorted(changes, key=lambda change: -abs(change.growth))


def _side(errors: ErrorTree, path: ModulePath) -> Side:
    layer = errors.tree.by_path.get(path)
    return Side(layer.whole_us, errors.of(layer)) if layer else Side()
