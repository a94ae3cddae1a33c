"""The pane on the right: facts about what is selected, and its source, IR or assembly."""

from __future__ import annotations

import html
from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPlainTextEdit, QSplitter, QTabWidget, QTextBrowser

from passlens.profile import units
from passlens.profile.record import Candidate, Problem, Run, Span
from passlens_app.window import theme
from passlens_app.window.document import Document

_Facts = list[tuple[str, object]]
_NODES_SHOWN = 12


class Details(QSplitter):
    def __init__(self, document: Document) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self._document = document
        self.facts, self.texts = QTextBrowser(openLinks=False), QTabWidget(documentMode=True)
        self.addWidget(self.facts)
        self.addWidget(self.texts)
        self.setSizes([10_000, 10_000])
        self._shown: tuple[str, dict[str, str]] = "", {}
        document.selection_changed.connect(self._update)
        document.runs_changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        run, selection = self._document.run, self._document.selection
        if run is None:
            self._show("Details", [("", "Select a pass, a kernel or a config.")], {})
        elif problem := run.problem(selection.problem):
            candidate = next((c for c in problem.candidates if c.config == selection.config), problem.winner)
            artifacts = candidate.artifacts if candidate else {}
            texts = {
                "Source": artifacts.get("source"),
                "MLIR": artifacts.get("mlir"),
                "Assembly": artifacts.get("assembly"),
            }
            self._show(problem.name, _problem_facts(problem, candidate), texts | {"IR": problem.ir})
        elif span := next((span for span in run.spans if span.id == selection.span), None):
            self._show(span.name, _span_facts(span), {"IR after": span.ir_after, "IR before": span.ir_before})
        else:
            self._show(f"{run.mode.capitalize()} run", _run_facts(run), {})

    def _show(self, title: str, facts: _Facts, artifacts: dict[str, str | None]) -> None:
        stored = self._document.profile.artifacts
        texts = {name: key for name, key in artifacts.items() if key and key in stored}
        style = f"color:{theme.current.faint}; white-space:nowrap; padding-right:8px"
        rows = "".join(
            f'<tr><td style="{style}">{html.escape(name)}</td>'
            f"<td>{html.escape(str(value)).replace(chr(10), '<br>')}</td></tr>"
            for name, value in facts
            if value
        )
        page = f'<p style="font-weight:600">{html.escape(title)}</p><table cellspacing="2">{rows}</table>'
        if page != self._shown[0]:
            self.facts.setHtml(page)
        if texts != self._shown[1] or not texts:
            self._show_texts({name: stored[key] for name, key in texts.items()})
        self._shown = page, texts

    def _show_texts(self, texts: dict[str, str]) -> None:
        chosen = self.texts.tabText(self.texts.currentIndex())
        while old := self.texts.widget(0):
            self.texts.removeTab(0)
            old.deleteLater()
        for name, text in texts.items():
            editor = QPlainTextEdit(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap)
            editor.setFont(theme.monospace())
            editor.setPlainText(text)
            self.texts.addTab(editor, name)
            if name == chosen:
                self.texts.setCurrentWidget(editor)
        self.texts.setVisible(bool(texts))


def _run_facts(run: Run) -> _Facts:
    check, noise = run.verification, run.latency and run.latency.noise
    errors = [output.relative_l2 for output in check.outputs if output.relative_l2 is not None]
    return [
        ("State", run.state != "finished" and f"{run.state}. {run.error or ''}"),
        ("Target", run.target + " (chosen by auto)" * (run.options.get("target") == "auto" != run.target)),
        ("Device", run.hardware and (run.hardware.device or "none: compile only")),
        ("Precision", run.options.get("precision")),
        ("Compile time", units.seconds(run.compile_s)),
        (
            "Latency",
            units.microseconds(run.latency_us) + (f" ± {units.microseconds(noise)}" if noise else ""),
        ),
        ("Verification", check.status.replace("_", " ") + (f" against {check.reference}" if check.reference else "")),
        ("", check.message),
        ("Relative error", errors and f"{max(errors):.2g} (limit {check.outputs[0].limit:g})"),
        ("ONNX Runtime", run.reference_latency and f"{units.microseconds(run.reference_latency.median)} on the CPU"),
        ("Weights", run.weight_bytes and units.size(run.weight_bytes)),
        ("Working memory", run.arena_bytes and units.size(run.arena_bytes)),
        ("Recorded", run.started and run.started.replace("T", " ").replace("+00:00", " UTC")),
        ("Command", run.command),
    ]


def _span_facts(span: Span) -> _Facts:
    return [
        ("Stage", span.stage),
        ("Wall time", units.seconds(span.seconds)),
        ("Nodes", span.nodes_after is not None and f"{span.nodes_before:,} → {span.nodes_after:,}"),
        ("Rewrites", "\n".join(f"{count:,} × {name}" for name, count in span.rewrites.items())),
    ]


def _problem_facts(problem: Problem, candidate: Candidate | None) -> _Facts:
    about: _Facts = [
        ("Fused ops", ", ".join(problem.ops)),
        ("ONNX nodes", _some(problem.onnx_nodes)),
        ("Problem id", problem.id),
    ]
    if candidate is None:
        return about
    marks = [candidate.outcome, *["winner"] * candidate.selected, *["eager pick"] * candidate.heuristic]
    return [
        # A zero-width space lets the line break between fields.
        ("Config", candidate.config.replace(",", ",\u200b")),
        ("Outcome", ", ".join(marks)),
        ("Reason", candidate.reason),
        ("Time", candidate.timing and units.microseconds(candidate.time_us)),
        ("Launch", candidate.grid and f"grid {candidate.grid:,}, block {candidate.block}, cluster {candidate.cluster}"),
        ("Registers", candidate.registers and f"{candidate.registers}, {units.size(candidate.spill_bytes)} spilled"),
        (
            "Shared memory" if candidate.registers else "Scratch",
            candidate.shared_bytes and units.size(candidate.shared_bytes),
        ),
        ("Build", " · ".join(f"{name} {units.seconds(seconds)}" for name, seconds in candidate.stages.items())),
        *about,
        ("Message", candidate.message),
    ]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NODES_SHOWN
    return "\n".join([*names[:_NODES_SHOWN], *[f"and {more:,} more"] * (more > 0)])
