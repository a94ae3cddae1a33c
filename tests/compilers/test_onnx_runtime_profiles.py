"""The profiles and logs that a user's own ONNX Runtime writes, opened as runs."""

import json
import statistics
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from passlens.errors import ProfileError
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.record import Profile, RunState
from passlens.profile.summary import summarise
from passlens.profile.text import units
from passlens.profile.text.facts import rate
from passlens.profile.text.findings import findings

MODEL = """
<ir_version: 9, opset_import: ["": 18]>
model (float[n, 32] x, float[32, 32] w, int64 turns, bool go) => (float[n, 32] y) {
    a = MatMul(x, w)
    b = Softmax(a)
    y = Loop(turns, go, b) <body = body (int64 i, bool c, float[n, 32] v) => (bool d, float[n, 32] u) {
        d = Identity(c)
        u = Sin(v)
    }>
}
"""
NODES = ["/encoder/fc/MatMul", "/encoder/Softmax", "/decoder/Loop"]


def new_session(options):
    model = onnx.parser.parse_model(MODEL)
    for node, name in zip(model.graph.node, NODES, strict=True):
        node.name = name
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.fixture
def recorded(tmp_path):
    def record(*rows):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "ort")
        session = new_session(options)
        for count in rows:
            x, w = np.ones((count, 32), np.float32), np.eye(32, dtype=np.float32)
            session.run(None, {"x": x, "w": w, "turns": np.array(3), "go": np.array(True)})
        return Path(session.end_profiling()).read_text()

    return record


def durations(text, name):
    return [event["dur"] for event in json.loads(text) if event["name"] == name]


def event(name, start, length, category="Node", thread=1, **details):
    return {"cat": category, "tid": thread, "dur": length, "ts": start, "ph": "X", "name": name, "args": details}


def node(name, start, length, provider="CPU", thread=1):
    details = {"op_name": "Conv", "provider": f"{provider}ExecutionProvider"}
    return event(f"{name}_kernel_time", start, length, thread=thread, **details)


def test_a_real_profile_gives_medians_by_node_and_layer_and_counts_a_subgraph_once(read, recorded):
    text = recorded(4, 4, 4, 4)
    (run,) = read(text)
    medians = [statistics.median(durations(text, f"{name}_kernel_time")[1:]) for name in NODES]
    assert [(launch.name, launch.time_us) for launch in run.launches] == list(zip(NODES, medians, strict=True))
    assert layer_tree(run).by_path[("encoder",)].time_us == sum(medians[:2])
    assert run.latency_us == statistics.median(durations(text, "model_run")[1:])
    making = durations(text, "model_loading_array") + durations(text, "session_initialization")
    assert run.compile_s == pytest.approx(sum(making) / 1e6)
    assert (run.state, run.target, run.engine, run.warnings) == (RunState.FINISHED, "cpu", "onnxruntime", [])
    assert "time by node inside subgraphs" in run.unknown


@pytest.mark.parametrize(("rows", "words"), [((4,), "warm-up included"), ((4, 4, 8), "different shapes")])
def test_a_profile_says_why_its_medians_may_mislead(read, recorded, rows, words):
    ((warning,),) = (run.warnings for run in read(recorded(*rows)))
    assert words in warning


def test_a_median_over_several_shapes_is_not_labelled_with_one_of_them(read, recorded):
    (same,), (mixed,) = read(recorded(2, 4, 4)), read(recorded(4, 4, 4, 8))
    assert "Softmax 4x32 float on CPU" in same.problems[1].name
    assert "Softmax of several shapes on CPU" in mixed.problems[1].name


def test_a_profile_that_is_cut_in_its_first_inference_says_so(read, recorded):
    text = recorded(4)
    (run,) = read(text[: text.index("/decoder/Loop")])
    assert (run.latency, bool(run.launches), "No inference is complete" in run.warnings[0]) == (None, True, True)


def test_a_profile_with_no_batch_size_counts_inferences_and_not_items(read, recorded):
    (run,) = read(recorded(16, 16))
    assert rate(run) == f"{units.significant(1e6 / run.latency_us)} inferences/s"
    run.shapes = {"x": [16, 32]}
    assert rate(run) == f"{units.significant(16e6 / run.latency_us)} items/s"


def test_a_session_that_never_ran_has_only_a_compile_time(read, recorded):
    (run,) = read(recorded())
    assert (run.compile_s > 0, run.latency, run.launches) == (True, None, [])


def test_a_profile_that_is_cut_short_keeps_its_whole_inferences(read, recorded):
    text = recorded(4, 4, 4)
    (run,) = read(text[: text.rindex("Sin")])
    assert (run.state, run.latency_us) == (RunState.CANCELLED, durations(text, "model_run")[1])
    assert [launch.time_us for launch in run.launches] == [durations(text, f"{x}_kernel_time")[1] for x in NODES]
    with pytest.raises(ProfileError, match="no complete event"):
        read(text[:40])


def test_a_profile_reads_the_same_however_it_is_laid_out_or_streamed(read, recorded, monkeypatch):
    text = recorded(4, 4)
    expected = read(text)
    monkeypatch.setattr("passlens.compilers.log_text._BLOCK_BYTES", 500)
    assert read(json.dumps({"traceEvents": json.loads(text)}, indent=2).encode("utf-16")) == expected


def test_time_by_provider_takes_a_gpus_kernels_and_nodes_on_other_threads(read):
    events = [
        node("/a/Conv", 10, 5, "CUDA"),
        *[event("conv", 12, 30, "Kernel", parent_name="/a/Conv_kernel_time")] * 2,
        node("/b/Conv", 11, 20, thread=2),
        event("model_run", 0, 100, "Session"),
        event("something_new", 0, 7),
    ]
    (run,) = read(json.dumps(events))
    assert (run.engine, run.target) == ("onnxruntime:cuda", "cuda")
    assert summarise(Profile([run]))["runs"][0]["providers"] == [
        {"name": "CUDAExecutionProvider", "nodes": 1, "time_us": 60},
        {"name": "CPUExecutionProvider", "nodes": 1, "time_us": 20},
    ]
    assert any("by provider: CUDAExecutionProvider 75" in finding.text for finding in findings(run, [run]))
    assert run.warnings[0].endswith("something_new, 7 µs")


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("/fc/MatMul/MatMulAddFusion", ["/fc/MatMul"]),
        ("/act/Mul/QuickGeluFusion/", ["/act/Mul"]),
        ("/stem/Conv_output_0_nchwc", ["/stem/Conv"]),
        ("/stem/Relu_output_0_nchwc", ["/stem/Relu (Conv)"]),
        ("ReorderOutput_token_3", []),
        ("gemm_input_reshape_token_8", []),
        ("TensorrtExecutionProvider_TRTKernel_graph_main_1_0", []),
    ],
)
def test_a_rewritten_node_counts_to_the_node_that_it_is_named_after(read, name, nodes):
    assert read(json.dumps([node(name, 0, 5)]))[0].launches[0].onnx_nodes == nodes


def test_a_real_verbose_log_gives_a_run_for_each_session(read, capfd):
    for _ in range(2):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 0
        new_session(options)
    text = capfd.readouterr().err
    runs = read(text)
    assert [(run.state, run.target, run.compile_s > 0) for run in runs] == [(RunState.FINISHED, "cpu", True)] * 2
    assert "ConstantFolding" in {span.name for span in runs[0].spans}
    (cut,) = read(text.partition("Session successfully")[0])
    assert (cut.state, cut.compile_s) == (RunState.CANCELLED, None)
