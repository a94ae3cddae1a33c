"""The window's state: a model, a profile, and the selection that all views share."""

from __future__ import annotations

from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.advice import first_run
from passlens.profile.analysis import same_work
from passlens.profile.analysis.deployment import NO_LIMITS, Limits
from passlens.profile.analysis.layers import LayerTree
from passlens.profile.analysis.prompt import prompt_of
from passlens.profile.record import Attempt, ModelInfo, Profile, Run
from passlens.profile.record.model_graph import ModelGraph
from passlens.pytorch.source import is_there
from passlens_app.jobs import autosave
from passlens_app.jobs.repeating import why_not_here
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.remarks import Remarks, faults_of, remarks_on
from passlens_app.presentation.selection import Selection
from passlens_app.window.consent import ModelConsent


class Document(QObject):
    """Holds the window's state, and signals each change to the views."""

    model_changed = Signal()
    runs_changed = Signal()  # a run was added, has grown, or has become the current one
    headline_changed = Signal()  # the active run's headline changed, but redrawing whole views would cost too much
    run_chosen = Signal()  # the user has switched to another run
    selection_changed = Signal()
    view_wanted = Signal(str)  # carries the view's title
    chart_wanted = Signal(str)  # the chart that holds a finding's evidence, or "" for the view's first
    limits_changed = Signal()
    report_wanted = Signal(object)  # a Report, which the user wants saved
    compile_wanted = Signal(object)  # option values that apply to this one compile, on top of the controls'
    try_wanted = Signal(object, object, bool)  # a run, actions to try on it, and whether to show the new runs
    cancel_wanted = Signal()
    copy_wanted = Signal(str)  # a command for the clipboard
    inputs_wanted = Signal()
    busy_changed = Signal()
    returned_to = Signal()  # the user is back from another window, and may have moved the model or put it back
    said = Signal(str)  # a sentence for the status bar

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.consent = ModelConsent(parent)
        self.model: ModelInfo | None = None
        self._outline: Layers | None = None  # the layers of the opened model, without costs
        self._faults: dict[str, str] = {}  # why the last compile refused the model, by node
        self.profile = Profile()
        self.path: Path | None = None
        self.run: Run | None = None
        self.selection = Selection()
        self.shows_prompt = False  # whether layers and kernels are shown for the prompt, in place of a step
        self.limits = NO_LIMITS  # the Deploy view's limits on latency and error
        self.unsaved = False
        self.removed: list[tuple[int, Run]] = []  # each removed run, with its former index
        self.baseline: Run | None = None  # the run that the user chose for the Compare view
        self.busy = False  # whether a compile or an export is running
        self.attempts: list[Attempt] = []  # the actions that are being tried

    @property
    def compilable(self) -> bool:
        return bool(self.model and self.model.path and is_there(self.model.path))

    def phase_of(self, run: Run) -> Run:
        """Returns the run whose layers and kernels to show: its prompt if the user chose that, and otherwise itself."""
        return (self.shows_prompt and prompt_of(run)) or run

    def show_prompt(self, shown: bool) -> None:
        if shown != self.shows_prompt:
            self.shows_prompt = shown
            if self.selection.layer:  # a layer has another kernel in each phase
                self.selection = Selection(layer=self.selection.layer)
                self.complete_selection()
            self.runs_changed.emit()
            self.selection_changed.emit()

    @property
    def layers(self) -> Layers | None:
        """The layers of the current run, or of the opened model if there is no run. None if no node is known."""
        if self.run is None:
            return self._outline
        layers = Layers.of(self.phase_of(self.run))
        return layers if layers.tree.graph.nodes else None

    def remarks(self, layers: Layers) -> Remarks:
        return remarks_on(layers.tree, self.run.model if self.run else self.model, self._faults)

    def why_not_try(self, run: Run | None) -> str | None:
        """Returns why a change to a run, or to the model if it has no run, cannot be tried now, as a phrase."""
        if self.busy:
            return "a compile is running"
        if run is None:
            return None if self.compilable else "the model is not on this machine"
        return why_not_here(run)

    def set_busy(self, busy: bool) -> None:
        self.busy = busy
        if not busy:
            self.attempts = []
        self.busy_changed.emit()

    def set_limits(self, limits: Limits) -> None:
        if limits != self.limits:
            self.limits = limits
            self.limits_changed.emit()

    def compare(self, base: Run, new: Run) -> None:
        """Opens the Compare view on two runs."""
        self.baseline = base
        self.show_run(new)
        self.reveal("Compare")

    def set_model(self, model: ModelInfo, graph: ModelGraph | None = None) -> None:
        self._reset(model, Profile(), None, graph)

    def set_profile(self, profile: Profile, path: Path | None) -> None:
        self._reset(first_run(profile.runs).model if profile.runs else None, profile, path)

    def add_runs(self, other: Profile) -> None:
        self.profile.runs += other.runs
        self.profile.artifacts.update(other.artifacts)
        self.unsaved = True
        self.runs_changed.emit()

    def save(self, path: Path) -> None:
        if not autosave.has_finished_run(self.profile) and path != self.path and autosave.holds_finished_run(path):
            raise ProfileError(f"{path} holds finished runs, and none of these has finished. Choose another name.")
        file.save(self.profile, path)
        self.path, self.unsaved = path, False
        self.runs_changed.emit()

    def describe_run(self, run: Run, name: str, note: str) -> None:
        described = " ".join(name.split()) or None, note.strip() or None
        if described != (run.name, run.note):
            run.name, run.note = described
            self.unsaved = True
            self.runs_changed.emit()

    def declare_same_work(self, declared: bool) -> None:
        """Sets whether all logs count as having the other runs' model and sizes. Raises Error if one cannot."""
        if declared:
            same_work.declare_same_work(self.profile.runs)
        else:
            for run in self.profile.runs:
                run.declared_work = None
        self.unsaved = True
        self.runs_changed.emit()

    def remove_run(self, run: Run) -> None:
        runs, at = self.profile.runs, self._place_of(run)
        self.removed.append((at, runs.pop(at)))
        self.unsaved = True
        self.show_run(runs[min(at, len(runs) - 1)] if runs else None)
        self.runs_changed.emit()

    def restore_run(self) -> None:
        """Restores the most recently removed run."""
        at, run = self.removed.pop()
        self.profile.runs.insert(at, run)
        self.unsaved = True
        self.show_run(run)

    def withdraw_run(self, run: Run) -> None:
        """Drops a run that measured nothing, as if it had not been started."""
        runs = self.profile.runs
        del runs[self._place_of(run)]
        if self.run is run:
            self.follow_run(runs[-1] if runs else None)
        if run.graph and (faults := faults_of(run)):
            self._faults, self.selection = faults, Selection()
            self.reveal("Layers")

    def show_run(self, run: Run | None) -> None:
        if run is not self.run:
            self.follow_run(run)
            self.run_chosen.emit()

    def begin_run(self, run: Run, follow: bool = True) -> None:
        """Lists a new run, and shows it if `follow` is set.

        It borrows the opened model's graph, since the worker sends one only after the compile.
        """
        if self._outline:
            run.graph = self._outline.tree.graph
        if follow:
            self.follow_run(run)
        else:
            self.runs_changed.emit()

    def follow_run(self, run: Run | None) -> None:
        """Switches to a run that the user did not choose. The controls keep what was typed."""
        if run is not self.run:
            self.run, self._faults = run, {}
            # A problem or a layer is the same in every run of a model; a span or a config need not be.
            self.selection = Selection(problem=self.selection.problem, layer=self.selection.layer)
            self.complete_selection()
            if run and run.model and _is_another(run.model, self.model):
                self.model, self._outline = run.model, None
                self.model_changed.emit()
            self.runs_changed.emit()
            self.selection_changed.emit()

    def complete_selection(self) -> None:
        """Adds this run's kernel to a selected layer that was chosen before the compile, or at another size."""
        if self.run and self.selection.layer and not self.run.problem(self.selection.problem):
            self.selection = Layers.of(self.phase_of(self.run)).completed(self.selection)

    def step_run(self, step: int) -> None:
        if runs := self.profile.runs:
            self.show_run(runs[(self._place_of(self.run) + step) % len(runs)])

    def reveal(self, view: str, selection: Selection | None = None) -> None:
        """Selects something and switches to the named view, at the phase that launches the selected kernel."""
        if selection and self.run and (prompt := prompt_of(self.run)):
            in_step, in_prompt = (any(x.problem == selection.problem for x in y.launches) for y in (self.run, prompt))
            if in_step != in_prompt:
                self.show_prompt(in_prompt)
        self.select(selection or self.selection)
        self.view_wanted.emit(view)

    def clear_selection(self) -> None:
        self.select(Selection())

    def select(self, selection: Selection) -> None:
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def _place_of(self, run: Run | None) -> int:
        return next(at for at, each in enumerate(self.profile.runs) if each is run)

    def _reset(
        self, model: ModelInfo | None, profile: Profile, path: Path | None, graph: ModelGraph | None = None
    ) -> None:
        self.model, self.profile, self.path, self.unsaved = model, profile, path, False
        self._outline, self._faults = Layers(LayerTree(graph)) if graph else None, {}
        self.run = first_run(profile.runs) if profile.runs else None
        self.selection, self.removed, self.baseline = Selection(), [], None
        self.model_changed.emit()
        self.runs_changed.emit()
        self.selection_changed.emit()


def _is_another(model: ModelInfo, shown: ModelInfo | None) -> bool:
    """Returns whether two models differ by name or hash. Paths are ignored, since a remote run reads a copy."""
    return shown is None or model.name != shown.name or len({model.sha256, shown.sha256} - {None}) > 1
