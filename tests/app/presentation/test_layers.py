"""Layers in the terminal, reports, findings and comparisons."""

import csv
import json

import pytest

from passlens.profile import file
from passlens.profile.diff.comparison import Comparison
from passlens.profile.diff.layers import layer_changes
from passlens.profile.record import Compiler, Launch, Profile
from passlens.profile.record.capabilities import TENSORRT
from passlens.profile.text import diff_tables
from passlens.profile.text.findings import findings
from passlens.profile.text.verdict import verdict
from passlens_app.cli import main
from passlens_app.presentation.inference import inference_timeline
from passlens_app.presentation.kernels import kernel_times
from tests.support import layered

HOSTILE = "=[red]<img src=x>\x1b[2J"


@pytest.fixture
def saved(tmp_path):
    """A saved profile whose last module has a name that is a formula, markup and an escape code."""
    run = layered.run()
    run.graph.modules = [(HOSTILE,) if path == ("head",) else path for path in run.graph.modules]
    file.save(Profile([run]), path := tmp_path / "run.passlens")
    return path


def command(*words):
    with pytest.raises(SystemExit) as ending:
        main([str(word) for word in words])
    assert ending.value.code == 0


def report(saved, name, *options):
    command("report", saved, "-o", saved.with_name(name), *options)
    return saved.with_name(name).read_text()


def test_show_lists_grouped_layers_and_with_all_each_node(saved, capsys):
    command("show", saved, "--layers")
    text = capsys.readouterr().out
    assert "layer.* (2) 160 µs 80.0%" in " ".join(text.split())
    assert "=[red]<img src=x>" in text
    assert "\x1b" not in text
    command("show", saved, "--layers", "--all")
    assert capsys.readouterr().out.count("fused into out/MatMul") >= 4


def test_the_top_level_rows_of_the_csv_add_up_and_no_name_is_a_formula(saved):
    rows = list(csv.DictReader(report(saved, "layers.csv", "--table", "layers").splitlines()))
    top = {row["Layer"]: float(row["Time (µs)"]) for row in rows if row["Depth"] == "1"}
    assert top == {"encoder": 160, f"'{HOSTILE}": 40}
    kernels = list(csv.DictReader(report(saved, "kernels.csv").splitlines()))
    assert kernels[0]["Layers"] == "layer.*/q, layer.*/kv"


def test_a_page_has_the_layers_as_text(saved):
    page = report(saved, "run.html")
    assert "Inference time by layer" in page
    assert "encoder/layer.1/out" in page
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page


def test_the_trace_has_an_inference_under_its_modules(saved):
    events = [each for each in json.loads(report(saved, "run.json"))["traceEvents"] if each.get("cat") == "inference"]
    assert [(each["name"], each["ts"], each["dur"]) for each in events[:2]] == [("layer.0", 0, 80), ("layer.1", 80, 80)]
    assert sum(each["dur"] for each in events if each["tid"] == events[-1]["tid"]) == 200


def test_a_finding_and_a_kernels_tooltip_name_layers():
    run = layered.run((40.0, 40.0))
    (found,) = (each for each in findings(run, [run]) if each.evidence == "Layers")
    assert found.text.startswith(
        "The slowest layer is layer.*/out, with 36.4% of kernel time (80.0 µs in 2 repeated blocks)"
    )
    assert (found.layer, found.problem) == (("encoder", "layer.*", "out"), "out")
    assert kernel_times(run).bars[0].tip.endswith("in layer.*/q, layer.*/kv")


@pytest.mark.parametrize(
    ("out_us", "named"),
    [
        ((60.0, 60.0), "with the largest change in the layer layer.*/out (60.0 µs slower)"),
        ((30.0, 90.0), "with the largest change in the layer layer.1/out (60.0 µs slower)"),
        ((10.0, 10.0), "with the largest change in the layer layer.*/out (40.0 µs faster)"),
        ((30.0, 31.0), "latency is within the noise (+0.5%)."),
    ],
)
def test_a_comparison_names_the_layer_that_changed(out_us, named):
    assert named in verdict(Comparison(layered.run(), layered.run(out_us)))


def test_two_compilers_line_up_by_layer():
    other = layered.run()
    other.compiler, other.problems, other.graph = Compiler("tensorrt"), [], None
    other.capabilities = TENSORRT
    nodes = {"q/MatMul": 20.0, "kv/MatMul": 20.0, "act/Relu": 5.0}
    other.launches = [Launch(node, None, [f"/encoder/layer.0/{node}"], time) for node, time in nodes.items()]
    other.launches.append(Launch("reformat", None, [], 3.0))
    for comparison, sign in ((Comparison(other, layered.run()), 1), (Comparison(layered.run(), other), -1)):
        title, changes = next(iter(diff_tables.listings(comparison).items()))
        deltas = {change.name: round(change.delta * 1e6 * sign) for change in changes}
        assert title == diff_tables.LAYERS
        assert (deltas["layer.*/kv"], deltas["layer.*/act"], deltas["(no layer)"]) == (40, -5, -3)
        assert sum(deltas.values()) == 200 - 48


def test_host_segments_have_layers_of_their_own_and_the_kernels_still_add_up(tmp_path, capsys):
    run = layered.with_host_segments()
    file.save(Profile([run]), path := tmp_path / "run.passlens")
    command("show", path, "--json")
    [summary] = json.loads(capsys.readouterr().out)["runs"]
    top = [(layer["name"], layer["time_us"], layer["host_us"]) for layer in summary["layers"]]
    assert top == [("encoder", summary["kernel_sum_us"], 100), ("head", None, 70)]
    assert sum(layer["share"] for layer in summary["layers"]) == pytest.approx(1)

    command("show", path, "--layers")
    text = " ".join(capsys.readouterr().out.split())
    assert "encoder 130 µs 100 µs 76.7%" in text
    assert "(on the host) 100 µs 33.3%" in text
    rows = csv.DictReader(report(path, "layers.csv", "--table", "layers").splitlines())
    assert {row["Layer"]: row["Host (µs)"] for row in rows}["encoder/layer.0/(on the host)"] == "100.0"
    assert any("(on the host), with 33.3% of kernel and host time" in each.text for each in findings(run, [run]))

    steps = inference_timeline(run).tracks[-1].blocks
    assert [step.name for step in steps] == [
        "merged",
        "mix",
        "host segment 2",
        "merged",
        "mix",
        "out",
        "host segment 4",
    ]
    assert steps[-1].end == pytest.approx(300e-6)


def test_a_comparison_names_a_layer_that_got_slower_on_the_host():
    base, new = layered.with_host_segments(), layered.with_host_segments()
    new.segments[-1].time_us = 170.0
    largest = layer_changes(base, new)[0]
    assert (largest.name, largest.delta) == ("head", pytest.approx(100e-6))
