"""Writes the manual's pictures of the window, from the recorded GPU example."""

import argparse
from pathlib import Path

import numpy as np
from PySide6.QtGui import QImage

from passlens.profile import file
from passlens.profile.analysis import kernels
from passlens_app import resources
from passlens_app.charts.headless import start_qt

IMAGES = Path(__file__).parent.parent / "docs" / "images"
# Each view's mode and window size. The Kernels view needs a large window to show its four charts at once.
PICTURES = {
    "Overview": ("max", (1280, 720)),
    "Layers": ("balanced", (1280, 720)),
    "Passes": ("balanced", (1280, 720)),
    "Kernels": ("max", (1680, 1000)),
    "Tradeoff": ("balanced", (1280, 720)),
}


def with_palette(picture: QImage) -> QImage:
    """Returns the picture in 256 of its colours, which makes its file much smaller."""
    colours, counts = np.unique(np.frombuffer(picture.constBits(), np.uint32), return_counts=True)
    common = colours[np.argsort(-counts, kind="stable")]
    # One colour of each coarse shade comes first, so that a thin line keeps its hue.
    _, shades = np.unique(common & 0xE0E0E0, return_index=True)
    palette = list(dict.fromkeys([*common[np.sort(shades)].tolist(), *common.tolist()]))[:256]
    return picture.convertToFormat(QImage.Format.Format_Indexed8, palette)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    start_qt()
    from passlens_app.charts import pictures
    from passlens_app.presentation.selection import Selection
    from passlens_app.reports import writing
    from passlens_app.window import application

    profile = file.load(resources.examples()[0])
    for view, (mode, size) in PICTURES.items():
        (run,) = (run for run in profile.runs if run.mode == mode)
        window = application.screenshot_window(writing, profile, run, size, "light")
        window.bar.mode.setValue({"eager": 0, "balanced": 50, "max": 100}[mode])
        window.show_view(view)
        if view == "Kernels":
            most_gained = max(kernels.kernel_summaries(run), key=lambda row: row.gain_us or 0)
            window.document.reveal(view, Selection(problem=most_gained.problem.id))
        application.settle()
        picture = pictures.raster(window.size(), pictures.of_widget(window), scale=1)
        (IMAGES / f"{view.lower()}.png").write_bytes(pictures.png(with_palette(picture)))
        window.close()


if __name__ == "__main__":
    main()
