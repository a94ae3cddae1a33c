"""Starts Qt for drawing with no display."""

from __future__ import annotations

import os

from passlens.errors import Error
from passlens_app.desktop import check_qt


def start_qt() -> None:
    """Starts Qt offscreen. Call it before importing the other chart modules, so a missing library is explained."""
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    if problem := check_qt():
        raise Error(problem)
    from PySide6.QtCore import QLoggingCategory

    from passlens_app.charts import fonts

    QLoggingCategory.setFilterRules("default.warning=false")  # the offscreen platform remarks on window hints
    fonts.application()
