"""The window on a trace of torch.compile."""

from passlens_app import resources
from passlens_app.presentation.frames import frame_rows
from tests.app.window.test_window import open_runs
from tests.support.paths import TORCH_TRACES


def test_a_trace_folder_opens_on_its_graph_breaks_and_a_compile_selects_its_first_pass(qtbot, window):
    open_runs(qtbot, window, TORCH_TRACES / "cpu-2.13")
    view, run = window.views["Passes"], window.document.run
    window.tabs.show_view("Passes")
    assert view.frames.isVisible()
    row = frame_rows(run)[2]
    view.frames.picked.emit(row.key)
    span = next(span for span in run.spans if span.id == window.document.selection.span)
    assert (span.name, round(span.start - row.item.start, 4)) == ("Dynamo: trace", 0)

    open_runs(qtbot, window, resources.examples()[0])
    window.tabs.show_view("Passes")
    assert (view.table.isVisible(), view.frames.isVisible(), view.tables.tabs.isVisible()) == (True, False, False)
