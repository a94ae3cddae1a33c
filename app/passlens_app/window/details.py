"""The pane on the right: facts about what is selected, and its source, IR or assembly."""

from __future__ import annotations

import re
from collections.abc import Sequence

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtWidgets import QSplitter, QTabBar, QTextBrowser, QVBoxLayout, QWidget

from passlens.profile import facts, units
from passlens.profile.ir_diff import ir_diff
from passlens.profile.record import Candidate, Problem, Run, Span
from passlens_app.presentation.configs import marks
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.code import CodeView
from passlens_app.window.widgets.highlighting import language_of
from passlens_app.window.widgets.labels import escaped

_Facts = Sequence[tuple[str, object]]
_Texts = dict[str, tuple[str, ...]]  # by tab: an artifact's id, or two for their diff
_NODES_SHOWN = 40
_TABS = {"source": "Source", "mlir": "MLIR", "assembly": "Assembly"}


class _FactSheet(QTextBrowser):
    def createMimeDataFromSelection(self) -> QMimeData:
        """A copied config or command must work when it is pasted."""
        data = QMimeData()
        data.setText(self.textCursor().selection().toPlainText().replace("\u200b", ""))
        return data


class Details(QSplitter):
    def __init__(self, document: Document) -> None:
        super().__init__(Qt.Orientation.Vertical, childrenCollapsible=False)
        self._document = document
        self.facts, self.tabs, self.code = _FactSheet(openLinks=False), QTabBar(expanding=False), CodeView()
        self.facts.document().setDocumentMargin(8)
        self._lower = QWidget()
        layout = QVBoxLayout(self._lower)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.tabs)
        layout.addWidget(self.code)
        self.addWidget(self.facts)
        self.addWidget(self._lower)
        self.setContentsMargins(0, 8, 8, 8)
        self.setSizes([9_000, 11_000])
        self._page, self._texts, self._shown = "", _Texts(), object()
        self.tabs.currentChanged.connect(self._show_text)
        document.selection_changed.connect(self._update)
        document.runs_changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        run, selection = self._document.run, self._document.selection
        if run is None:
            self._show("Details", [("", "Select a pass, a kernel or a config.")], {})
        elif problem := run.problem(selection.problem):
            usual = problem.winner or next((c for c in problem.candidates if c.artifacts), None)
            candidate = next((c for c in problem.candidates if c.config == selection.config), usual)
            artifacts = candidate.artifacts if candidate else {}
            texts: _Texts = {title: (artifacts.get(kind, ""),) for kind, title in _TABS.items()}
            self._show(problem.name, _problem_facts(problem, candidate), texts | {"IR": (problem.ir or "",)})
        elif span := next((span for span in run.spans if span.id == selection.span), None):
            before, after = span.ir_before or "", span.ir_after or ""
            texts = {"Diff": (before, after), "IR before": (before,), "IR after": (after,)}
            self._show(span.name, _span_facts(span), texts)
        else:
            self._show(f"The {run.label} run", [*facts.provenance(run), *_run_facts(run)], {})

    def _show(self, title: str, known: _Facts, texts: _Texts) -> None:
        style = f"color:{theme.current.faint}; white-space:pre; padding-right:8px"
        rows = "".join(
            f'<tr><td style="{style}">{escaped(name)}</td><td>{escaped(_breakable(str(value)))}</td></tr>'
            for name, value in known
            if value
        )
        page = (
            f'<p style="font-weight:600; margin:0 0 4px 2px">{escaped(title)}</p><table cellspacing="2">{rows}</table>'
        )
        if page != self._page:
            self._page = page
            self.facts.setHtml(page)
        stored = self._document.profile.artifacts
        texts = {name: keys for name, keys in texts.items() if all(key in stored for key in keys)}
        if list(texts) != list(self._texts):
            chosen = self.tabs.tabText(self.tabs.currentIndex())
            self.tabs.blockSignals(True)
            while self.tabs.count():
                self.tabs.removeTab(0)
            for name in texts:
                self.tabs.addTab(name)
            self.tabs.setCurrentIndex(list(texts).index(chosen) if chosen in texts else 0)
            self.tabs.blockSignals(False)
        self._texts = texts
        self._lower.setVisible(bool(texts))
        self._show_text()

    def _show_text(self) -> None:
        name = self.tabs.tabText(self.tabs.currentIndex())
        if (keys := self._texts.get(name)) is None or self._shown == (keys, theme.current):
            return
        self._shown = keys, theme.current
        texts = [self._document.profile.artifacts[key] for key in keys]
        if name == "Diff":
            self.code.show_text((keys[0] != keys[1] and ir_diff(*texts)) or "This pass changed nothing.", "diff")
        else:
            self.code.show_text(texts[0], language_of(texts[0]) if name == "Source" else "")


def _breakable(text: str) -> str:
    """A table's cell grows to its longest word, so a zero-width space lets configs and hashes break."""
    return re.sub(r"[^\s,/]{20}(?=\S{4})|,(?=\D\w*=)", "\\g<0>\u200b", text)


def _run_facts(run: Run) -> _Facts:
    hardware = run.hardware
    return [
        ("Reference", run.reference_latency and f"ONNX Runtime on the CPU: {facts.latency(run.reference_latency)}"),
        ("Weights", run.weight_bytes and units.size(run.weight_bytes)),
        ("Workspace", run.arena_bytes and units.size(run.arena_bytes)),
        ("Best GEMM", hardware and hardware.peak_flops and units.rate(hardware.peak_flops, "FLOP")),
        ("Best copy", hardware and hardware.peak_bytes_per_s and units.rate(hardware.peak_bytes_per_s, "B")),
    ]


def _span_facts(span: Span) -> _Facts:
    counted = span.nodes_before is not None and span.nodes_after is not None
    return [
        ("Stage", span.stage),
        ("Wall time", "still running" if span.end is None else units.seconds(span.seconds)),
        ("Starts at", f"{units.seconds(span.start)}, in the {span.lane} lane"),
        ("Nodes", counted and f"{span.nodes_before:,} → {span.nodes_after:,}"),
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
    launch = {"grid": candidate.grid, "block": candidate.block, "cluster": candidate.cluster}
    scratch = candidate.shared_bytes and units.size(candidate.shared_bytes)
    return [
        ("Config", candidate.config),
        ("Outcome", ", ".join([candidate.outcome.replace("_", " "), *marks(candidate)])),
        ("Reason", candidate.reason),
        ("Message", candidate.message),
        ("Time", candidate.timing and facts.latency(candidate.timing)),
        ("Launch", ", ".join(f"{name} {size:,}" for name, size in launch.items() if size)),
        ("Registers", candidate.registers and f"{candidate.registers}, {units.size(candidate.spill_bytes)} spilled"),
        ("Shared" if candidate.registers else "Scratch", scratch),
        (
            "Build",
            ", ".join(f"{name} {units.seconds(time)}".replace(" ", "\xa0") for name, time in candidate.stages.items()),
        ),
        *about,
    ]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NODES_SHOWN
    return "\n".join([*names[:_NODES_SHOWN], *[f"and {more:,} more"] * (more > 0)])
