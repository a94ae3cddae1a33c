"""The tensors that are live at the peak of memory."""

import numpy as np
import pytest

import passlens
from passlens.profile import file
from passlens.profile.analysis.memory import memory_peak
from passlens.profile.record import Run
from passlens.profile.summary import summarise
from passlens_app.presentation.memory import peak_memory
from passlens_app.presentation.report import run_report
from tests.support.graphs import Model


def with_a_skip_connection():
    """Builds four matmuls. The first's result waits for the last, and the second's is the widest."""
    m = Model()
    skip = m.MatMul(m.input(64, 32, name="x"), m.weights(32, 48))
    narrow = m.MatMul(m.Relu(m.MatMul(m.Tanh(skip), m.weights(48, 512))), m.weights(512, 128))
    proto = m.proto(m.Add(m.MatMul(m.Relu(narrow), m.weights(128, 48)), skip))
    for node, name in zip((x for x in proto.graph.node if x.op_type == "MatMul"), "abcd", strict=True):
        node.name = f"/{name}/MatMul"
    return proto


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "run.passlens"
    file.save(passlens.compile(with_a_skip_connection(), "interpreter", "eager").profile, path)
    return file.load(path)


def test_the_peak_lists_each_live_tensor_with_its_layers(profile):
    peak = summarise(profile)["runs"][0]["memory_peak"]
    assert [(x["role"], x["bytes"], x["layer"], x["last_reader"]) for x in peak["tensors"]] == [
        ("intermediate", 4 * 64 * 512, "b/MatMul", "c/MatMul"),
        ("intermediate", 4 * 64 * 128, "c/MatMul", "d/MatMul"),
        ("intermediate", 4 * 64 * 48, "a/MatMul", "d/MatMul"),
        ("input", 4 * 64 * 32, None, None),
    ]
    assert (peak["layer"], peak["bytes"]) == ("c/MatMul", 4 * 64 * 720)
    assert peak["bytes"] <= profile.runs[0].arena_bytes


def test_the_chart_tells_a_waiting_tensor_from_one_in_use_and_is_in_reports(profile):
    (run,) = profile.runs
    chart = peak_memory(run)
    assert chart.title == "Memory at the peak: 180 KiB in c/MatMul"
    assert [(bar.name, bar.swatch.meaning) for bar in chart.bars[1:]] == [
        ("c/MatMul", "written or last read here"),
        ("a/MatMul", "kept for a later layer"),
        ("x", "input"),
    ]
    assert chart in run_report(run, [run]).figures
    assert peak_memory(Run("eager", "cpu")).notice


def test_split_ks_workspace_and_an_output_are_live_too():
    m = Model()
    proto = m.proto(m.Relu(m.MatMul(m.input(32, 256), m.weights(256, 32))))
    pins = {"matmul": "v1:m=32,n=32,k=32,warps=4,stages=2,split=4"}
    (run,) = passlens.compile(proto, "interpreter", "eager", pins=pins).profile.runs
    assert {(x.tensor.role, x.tensor.bytes) for x in memory_peak(run).tensors} == {
        ("input", 4 * 32 * 256),
        ("workspace", 4 * 32 * 32),
        ("output", 4 * 32 * 32),
    }


def test_a_range_has_the_peak_of_the_capacity_that_was_profiled():
    m = Model()
    proto = m.proto(m.Softmax(m.input(4, 64, name="x", declared=["rows", 64])))
    inputs = {"x": np.zeros((64, 64), np.float32)}
    (run,) = passlens.compile(proto, "interpreter", "eager", dim_params={"rows": "1..64"}, inputs=inputs).profile.runs
    assert [x.tensor.type for x in memory_peak(run).tensors[:2]] == ["f32[64,64]"] * 2
