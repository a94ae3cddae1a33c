"""The Layers view, driven with clicks."""

import itertools
import random

import onnx
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QTextDocument

from passlens.frontend import model_file
from passlens.frontend.describe import describe
from passlens.frontend.outline import outline
from passlens.profile.record import Candidate, Engine, Outcome, Profile, Segment
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Rect
from passlens_app.presentation.flow_layout import lay_out
from passlens_app.presentation.inference import inference_timeline
from passlens_app.presentation.layers import OTHER_NODES
from passlens_app.presentation.selection import Selection
from passlens_app.window.application import settle
from tests.support import layered
from tests.support.clicks import right_click

PATIENCE_MS = 120_000
BLOCK = ("encoder", "layer.1")


def show(window, *runs):
    window.document.set_profile(Profile(list(runs)), None)
    window.show_view("Layers")
    settle()
    return window.views["Layers"]


def open_model(qtbot, window, model, path):
    onnx.save(model, path)
    with qtbot.waitSignal(window.document.model_changed, timeout=PATIENCE_MS):
        window.files.open(path)
    settle()
    return window.views["Layers"]


def cards(view):
    return {card.key.layer: card for card in view.graph.figure.cards}


def place_of(view, path):
    return view.graph.mapFromScene(view.graph.panel.place_of(Selection(layer=path)))


def listed(table):
    return [row.item.name for row in table.model.visible_rows()]


def test_a_double_click_opens_a_module_and_closes_it(qtbot, window):
    view = show(window, layered.run())
    assert list(cards(view)) == [("encoder", "layer.0"), BLOCK, ("head",)]
    qtbot.mouseDClick(view.graph.viewport(), Qt.MouseButton.LeftButton, pos=place_of(view, BLOCK))
    settle()
    shown = cards(view)
    assert shown[(*BLOCK, "out")].swatch.colour in colours.HEAT
    assert shown[(*BLOCK, "act")].swatch.colour == colours.PLAIN

    def outlined_together(*names):
        rects = [shown[(*BLOCK, name)].rect for name in names]
        return any(all(outline.joined(rect) == outline for rect in rects) for outline in view.graph.figure.outlines)

    assert outlined_together("q", "kv")
    assert outlined_together("Slice", "out", "act", "Add")
    assert not outlined_together("MatMul_1", "Slice")
    qtbot.mouseDClick(view.graph.viewport(), Qt.MouseButton.LeftButton, pos=place_of(view, BLOCK))
    assert BLOCK in cards(view)


def test_a_layer_leads_to_its_kernel_and_back(qtbot, window):
    view = show(window, layered.run())
    qtbot.mouseClick(view.graph.viewport(), Qt.MouseButton.LeftButton, pos=place_of(view, BLOCK))
    assert window.document.selection == Selection(problem="merged", layer=BLOCK)
    assert view.table.current == Selection(layer=("encoder", "layer.*"))
    assert "80.0 µs, 40.0% of all kernels" in window.details.facts.toPlainText()
    window.show_view("Kernels")
    settle()
    kernels = window.views["Kernels"]
    assert kernels.candidates.figure.title == "Candidates of merged"
    kernels.table.picked.emit(Selection(problem="out"))
    assert "layer.*/out" in window.details.facts.toPlainText()
    window.show_view("Layers")
    settle()
    assert view.table.current.layer == ("encoder", "layer.*", "out", "MatMul")
    assert {key.layer for key in view.graph.selected} == {("encoder", "layer.0"), BLOCK}


def test_an_edge_shows_the_shapes_that_leave_its_box(window):
    run = layered.run()
    for place, node in enumerate(run.graph.nodes):
        node.shape = f"8×{place}"
    view = show(window, run)
    assert [card.edge_label for card in cards(view).values()] == ["8×11", "8×23", "8×24"]
    view.graph.toggle(BLOCK)
    assert cards(view)[(*BLOCK, "kv")].edge_label == "8×15"


def test_the_details_take_room_only_for_a_selection_or_on_request(qtbot, window):
    view, details = show(window, layered.run()), window.details
    assert not details.isVisible() and view.graph.width() > 500
    qtbot.mouseClick(view.graph.viewport(), Qt.MouseButton.LeftButton, pos=place_of(view, BLOCK))
    assert not details.isVisible()  # the box must stay where it is for a second click
    qtbot.waitUntil(details.isVisible, timeout=PATIENCE_MS)
    window.document.clear_selection()
    assert not details.isVisible()

    qtbot.mouseClick(window.tabs.cornerWidget(), Qt.MouseButton.LeftButton)
    window.document.select(Selection(layer=BLOCK))
    window.document.clear_selection()
    assert details.isVisible() and "Compile time" in details.facts.toPlainText()
    qtbot.mouseClick(window.tabs.cornerWidget(), Qt.MouseButton.LeftButton)
    assert not details.isVisible()
    window.toggle_wide_details()
    assert details.width() > window.tabs.width() * 0.9


def test_the_selected_box_stays_in_view_when_the_graph_gets_less_room(window):
    view = show(window, layered.run())
    window.resize(1280, 1400)
    window.document.select(Selection(layer=(*BLOCK, "Add")))
    settle()
    window.resize(1280, 600)
    settle()
    assert view.graph.mark_at(place_of(view, (*BLOCK, "Add"))).key == Selection(layer=(*BLOCK, "Add"))


def test_a_row_opens_the_graph_down_to_its_box(window):
    view = show(window, layered.run())
    view.group_blocks.setChecked(False)
    view.table.picked.emit(Selection(layer=(*BLOCK, "act", "Relu")))
    settle()
    assert view.graph.viewport().rect().contains(place_of(view, (*BLOCK, "act", "Relu")))
    assert window.document.selection.problem == "out"
    assert "fused into out/MatMul" in window.details.facts.toPlainText()


def test_the_filter_finds_nodes_in_the_tree_and_in_the_graph(window):
    view = show(window, layered.run())
    view.table.filter.setText("layer.1/act")
    assert listed(view.table) == ["encoder", "layer.* (2)", "act", "Relu"]
    assert [path for path, card in cards(view).items() if view.graph.figure.found(card.key)] == [BLOCK]


def test_the_graph_zooms_about_the_pointer_within_limits(window):
    panel = show(window, layered.run()).graph.panel
    pointer, first = QPointF(120, 150), panel.zoom
    before = panel.box.mapSceneToView(pointer)
    panel.press("w", pointer)
    assert panel.zoom == pytest.approx(first * 1.25)
    assert (panel.box.mapSceneToView(pointer) - before).manhattanLength() < 1
    for _ in range(40):
        panel.press("s", pointer)
    assert panel.zoom >= 0.04
    panel.reset()
    assert panel.zoom == first


def test_a_model_shows_before_any_compile_and_is_profiled_up_to_a_layer(qtbot, window, tmp_path):
    view = open_model(qtbot, window, layered.model("dynamo"), tmp_path / "model.onnx")
    assert window.tabs.title == view.title
    assert BLOCK in cards(view)
    window.bar.target.setCurrentIndex(window.bar.target.findData("cpu"))
    window.bar.mode.setValue(0)
    view.table.picked.emit(Selection(layer=("encoder", "layer.0", "q")))
    right_click(view.table, view.table.current)["Profile Up to Here"].trigger()
    qtbot.waitUntil(lambda: not window.compiling.busy, timeout=PATIENCE_MS)
    settle()
    assert window.document.run.options["until"] == "node_Add_1"
    assert window.request().job.options.until is None
    assert listed(view.table) == ["encoder", "layer.0", "q", "node_MatMul_0", "node_Add_1"]
    assert view.timeline.isVisible()
    assert window.document.run.problem(window.document.selection.problem).family == "matmul"


def test_a_refused_model_opens_with_its_nodes_marked_and_their_names_as_text(qtbot, window, tmp_path):
    model = layered.model()
    node = next(node for node in model.graph.node if node.name == "/encoder/layer.1/act/Relu")
    node.op_type, node.name = "Mystery", "/encoder/layer.1/act/<b>&amp;"
    view = open_model(qtbot, window, model, tmp_path / "model.onnx")
    assert "Mystery" in window.error_box.text()
    window.error_box.close()
    path = (*BLOCK, "act", "<b>&amp;")
    assert cards(view)[path].remark.meaning == "at fault"
    assert "1 node is at fault" in view.summary.text()
    assert node.name in window.details.facts.toPlainText().replace("\u200b", "")
    tip = QTextDocument()
    tip.setHtml(view.table.model.index_of(view.table.current).data(Qt.ItemDataRole.ToolTipRole))
    assert "act/<b>&amp;" in tip.toPlainText()


def test_nodes_on_the_host_are_marked(window):
    run = layered.run()
    del run.launches[-1], run.problems[-1]
    run.segments = [Segment(Engine.ONNX_RUNTIME, ["/head/Softmax"], {"/head/Softmax": "a reason"}, time_us=9.0)]
    view = show(window, run)
    assert cards(view)["head",].remark.meaning == "on the host"
    assert "a reason" in view.graph.figure.tip(Selection(layer=("head",)))
    assert "160 µs in total, and 9.00 µs on the host" in view.summary.text()
    assert view.graph.figure.note(Selection(layer=("head",))) == "9.00 µs · 5.3%"


def test_the_timeline_lays_launches_end_to_end_under_their_modules():
    figure = inference_timeline(layered.run())
    tracks = [[(b.name, round(b.start * 1e6), round(b.end * 1e6)) for b in track.blocks] for track in figure.tracks]
    assert tracks[0] == [("layer.0", 0, 80), ("layer.1", 80, 160), ("head", 160, 200)]
    assert tracks[1][:3] == [("q", 0, 10), ("kv", 10, 40), ("out", 50, 80)]
    assert tracks[-1][:2] == [("merged", 0, 40), ("mix", 40, 50)]
    assert "laid end to end" in figure.axis


@pytest.mark.parametrize("seed", range(20))
def test_boxes_never_overlap_and_no_edge_crosses_one(seed):
    rng = random.Random(seed)
    sizes = [(rng.uniform(60, 300), rng.uniform(20, 200)) for _ in range(rng.randint(2, 25))]
    edges = {tuple(rng.sample(range(len(sizes)), 2)) for _ in range(2 * len(sizes))}
    flow = lay_out(sizes, edges)
    rects = [Rect(*corner, *size).grown(-0.01) for corner, size in zip(flow.corners, sizes, strict=True)]

    def meet(a, b):
        return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom

    assert not any(meet(a, b) for a, b in itertools.combinations(rects, 2))
    assert all(rects[source].bottom < rects[target].top for source, target in edges if source < target)
    strokes = [Rect(x0, y0, 0, 0).joined(Rect(x1, y1, 0, 0)) for x0, y0, x1, y1 in flow.strokes]
    assert not any(meet(stroke, rect) for stroke in strokes for rect in rects)


def test_the_other_views_filter_by_layer_and_node(window):
    run = layered.run()
    run.problems[2].candidates.append(Candidate("c", Outcome.PRUNED, "a reason"))
    show(window, layered.run(), run)
    window.document.show_run(run)
    for title, found in (("Kernels", 1), ("Skipped", 1), ("Passes", 4), ("Compare", 1)):
        window.show_view(title)
        settle()
        table = window.views[title].tables[2] if title == "Compare" else window.views[title].table
        table.filter.setText("layer.1/act/relu")
        assert len(list(table.model.visible_rows())) == found
        table.filter.setText("layer.2")
        assert not list(table.model.visible_rows())


def odd_models():
    def named(*names):
        model = layered.model("none")
        for node, name in zip(model.graph.node, itertools.cycle(names)):
            node.name = name
        return model

    looped, empty = layered.model(), layered.model()
    looped.graph.node[0].input[0], looped.graph.node[3].input[0] = "t5", "t3"
    del empty.graph.node[:]
    return {
        "slashes": named("/", "//", "a/", "/a/b", "/a", "a", "(no layer)", "/a/b/c;d/e", "/²/x", "/a.٣/x"),
        "one name": named("/m/node"),
        "deep": named("/m" * 500),
        "not UTF-8": onnx.load_from_string(named("/QQ/x").SerializeToString().replace(b"QQ", b"\xff\xfe")),
        "a cycle": looped,
        "no nodes": empty,
    }


@pytest.mark.parametrize("name", odd_models())
def test_any_names_and_edges_give_a_graph_with_a_box_for_each_node(window, name):
    model = model_file.open_model(odd_models()[name])
    window.document.set_model(describe(model), outline(model))
    window.show_view("Layers")
    settle()
    view, tree = window.views["Layers"], window.document.layers.tree
    for leaf in tree.leaves:
        view.table.picked.emit(Selection(layer=leaf.path))
    settle()
    assert len(cards(view)) == len(model.proto.graph.node)


def test_many_nodes_without_a_cost_stand_under_one_row_that_opens_for_the_selection(window):
    view = show(window, layered.run())
    window.document.select(Selection(layer=(*BLOCK, "Transpose")))
    block = view.table.model.row_at(view.table.model.index_of(Selection(layer=("encoder", "layer.*"))))
    assert OTHER_NODES not in [row.item.name for row in block.children]  # three are left as they are

    run = layered.run()
    run.launches = [launch for launch in run.launches if launch.problem != "mix"]
    del run.problems[1]
    view = show(window, run)
    window.document.select(Selection(layer=(*BLOCK, "Slice")))
    current = view.table.view.currentIndex()
    assert (current.data(), current.siblingAtColumn(3).data()) == ("Slice", "fused")
    assert current.parent().data() == OTHER_NODES
    assert view.table.view.isExpanded(current.parent())
    view.table.view.setCurrentIndex(current.parent())
    assert view.table.view.currentIndex().data() == OTHER_NODES
    assert "Transpose" in window.details.facts.toPlainText()


def test_a_selection_made_with_ctrl_down_replaces_the_one_before(qtbot, window):
    view = show(window, layered.run())
    window.document.select(Selection(layer=("head",)))
    qtbot.keyPress(window, Qt.Key.Key_Control, Qt.KeyboardModifier.ControlModifier)
    window.document.select(Selection(layer=("encoder",)))
    qtbot.keyRelease(window, Qt.Key.Key_Control)
    assert [index.data() for index in view.table.view.selectionModel().selectedRows()] == ["encoder"]


def test_the_graph_of_a_run_that_was_cut_does_not_end_in_the_models_outputs(window):
    run = layered.run()
    run.options["until"] = "/head/MatMul"
    assert show(window, run).graph.figure.ports[-1][1] == "cut here"
