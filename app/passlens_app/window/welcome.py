"""The welcome page, which offers examples and recent files and lists this machine's devices."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction, QIcon, QResizeEvent
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QToolButton, QVBoxLayout, QWidget

from passlens_app import resources
from passlens_app.window import theme
from passlens_app.window.settings import Settings
from passlens_app.window.widgets.labels import escaped, label, rich_label

_RECENT_SHOWN, _USUAL_HEIGHT = 6, 480


class Welcome(QWidget):
    chosen = Signal(Path)

    def __init__(self, settings: Settings, open_action: QAction, hub_action: QAction) -> None:
        super().__init__()
        self._settings = settings
        self._paths: list[Path] = []
        self._checks: Sequence[dict[str, Any]] | None = None
        icon, title = label(), label("Passlens", bold=True)
        icon.setPixmap(QIcon(str(resources.ICON)).pixmap(44, 44))
        title.setStyleSheet("font-size: 28px; font-weight: 600")
        button = QToolButton()
        button.setObjectName("primary")
        button.setText("Open a model, a profile or a compiler's log…")
        button.setMinimumSize(300, 32)
        button.clicked.connect(open_action.trigger)
        from_hub = QToolButton()
        from_hub.setDefaultAction(hub_action)
        from_hub.setMinimumHeight(32)
        self.recent, self.starters, self.devices = rich_label(), rich_label(), rich_label()
        page = QWidget()
        page.setFixedWidth(720)
        column, grid = QVBoxLayout(page), QGridLayout()
        column.setSpacing(12)
        column.addLayout(_row(icon, title))
        column.addWidget(label("Compiles an ONNX or PyTorch model, and shows where the time went and what it gained."))
        column.addLayout(_row(button, from_hub, label("or drop files here", faint=True)))
        column.addSpacing(12)
        column.addLayout(grid, 1)
        grid.setVerticalSpacing(6)
        for at, (heading, body) in enumerate((("Try it", self.starters), ("Recent", self.recent))):
            grid.addWidget(label(heading, bold=True), 0, at)
            grid.addWidget(body, 1, at)
            body.setFixedWidth(345)
            body.linkActivated.connect(lambda link: self.chosen.emit(self._paths[int(link)]))
        grid.setRowStretch(5, 1)
        grid.setRowMinimumHeight(2, 12)
        grid.addWidget(label("This machine", bold=True), 3, 0)
        grid.addWidget(self.devices, 4, 0, 1, 2)
        layout = QVBoxLayout(self)
        layout.addWidget(page, 1, Qt.AlignmentFlag.AlignHCenter)
        self.refresh()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Anchors the page's top. If it were centred, its links would move when the devices are listed."""
        self.setContentsMargins(0, max((self.height() - _USUAL_HEIGHT) * 2 // 5, 0), 0, 0)

    def set_devices(self, diagnosis: dict[str, Any] | None) -> None:
        self._checks = [check for check in (diagnosis or {}).get("checks", ()) if check["name"] != "Window"]
        self.refresh()

    def refresh(self) -> None:
        faint, self._paths = f'style="color:{theme.current.faint}"', []

        linked = f'style="text-decoration:none; color:{theme.current.link}"'

        def fitted(text: str) -> str:
            return escaped(self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, 165))

        def link(path: Path, note: str) -> str:
            self._paths.append(path)
            anchor = f'<a href="{len(self._paths) - 1}" {linked}>{fitted(path.name)}</a>'
            return f'<p style="margin:0 0 5px 0">{anchor} &nbsp;<span {faint}>{fitted(note)}</span></p>'

        examples = [link(path, "a recorded GPU sweep") for path in resources.examples()]
        self.starters.setText("".join(examples + [link(path, "a model to compile") for path in resources.samples()]))
        recent = [link(path, str(path.parent)) for path in self._settings.recent_files()[:_RECENT_SHOWN]]
        self.recent.setText("".join(recent) or f"<span {faint}>Nothing yet.</span>")
        rows = "".join(
            f'<tr><td style="white-space:pre; padding:0 14px 5px 0">{escaped(check["name"])}</td>'
            f'<td style="padding-bottom:5px; color:{theme.current.text if check["ok"] else theme.current.faint}">'
            f"{escaped(check['detail'])}</td></tr>"
            for check in self._checks or ()
        )
        waiting = "Looking for devices…" if self._checks is None else "Run `passlens doctor` to list the devices."
        self.devices.setText(f'<table cellspacing="0">{rows}</table>' if rows else f"<span {faint}>{waiting}</span>")


def _row(*widgets: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget)
    row.addStretch()
    return row
