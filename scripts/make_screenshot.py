"""Makes the README's picture of the window from the recorded GPU example."""

import argparse
from pathlib import Path

from passlens.profile import file
from passlens.profile.analysis import kernels
from passlens_app import resources
from passlens_app.charts.headless import start_qt

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "window.png"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    start_qt()
    from passlens_app.charts import pictures
    from passlens_app.presentation.selection import Selection
    from passlens_app.reports import writing
    from passlens_app.window import application

    profile = file.load(resources.examples()[0])
    run = max(profile.runs, key=kernels.candidate_count)
    window = application.screenshot_window(writing, profile, run, (1680, 1000), "light")
    window.bar.mode.setValue({"eager": 0, "balanced": 50, "max": 100}[run.mode])
    products = [row for row in kernels.kernel_summaries(run) if row.problem.family == "matmul"]
    gained = max(products, key=lambda row: row.gain_us or 0)
    window.document.reveal("Kernels", Selection(problem=gained.problem.id))
    application.settle()
    PICTURE.parent.mkdir(exist_ok=True)
    pictures.save(PICTURE, window.size(), pictures.of_widget(window), scale=1.25)
    window.close()


if __name__ == "__main__":
    main()
