"""ONNX Runtime, driven live."""

import datetime
import json
import shlex
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

from passlens.compilers.onnx_runtime.session_log import SessionLog
from passlens.measure.checks import Checks
from passlens.profile.analysis.passes import pass_tree
from passlens.profile.record import Verdict
from tests.support.graphs import Model

ROWS = {"dim_params": {"rows": 5}}


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr("passlens.measure.timing._ROUND_US", 100)


def residual_block():
    m = Model()
    x = m.Relu(m.Conv(m.input(1, 16, 8, 8), m.weights(16, 16, 3, 3), pads=[1] * 4))
    y = m.Relu(m.Add(m.Conv(x, m.weights(16, 16, 3, 3), pads=[1] * 4), x))
    return m.proto(m.linear(m.Flatten(y), 1024, 10))


@pytest.mark.parametrize(
    ("mode", "level"), [("eager", "ORT_DISABLE_ALL"), ("balanced", "ORT_ENABLE_EXTENDED"), ("max", "ORT_ENABLE_ALL")]
)
def test_each_mode_is_a_level_and_every_node_is_accounted_for(profile, tmp_path, mode, level):
    onnx.save(proto := residual_block(), tmp_path / "m.onnx")
    run = profile("onnxruntime", str(tmp_path / "m.onnx"), mode=mode, threads=1)
    assert (run.error, run.compiler.setting) == (None, f"{level}, CPUExecutionProvider")
    assert (run.verification.status, run.latency.noise is not None) == (Verdict.PASSED, True)
    assert {launch.provider for launch in run.launches} == {"CPUExecutionProvider"}
    assert {node for launch in run.launches for node in launch.onnx_nodes} == {node.name for node in proto.graph.node}
    first = next(launch for launch in run.launches if "Conv" in launch.problem)
    assert first.onnx_nodes == (["Conv_0"] if mode == "eager" else ["Conv_0", "Relu_1"])
    assert run.launches[-1].onnx_nodes == (["Add_7"] if mode == "eager" else ["MatMul_6", "Add_7"])
    top = pass_tree(run)
    assert 0.5 * run.compile_s < sum(node.span.seconds for node in top) <= run.compile_s * 1.0001
    changed = {node.span.name for node in top if node.span.rewrites}
    assert ("ConvActivationFusion" in changed) == (mode != "eager")


def test_a_matmul_between_new_reshapes_keeps_its_nodes(profile, tmp_path):
    m = Model()
    model = m.save(tmp_path / "m.onnx", m.Softmax(m.linear(m.Tanh(m.input(2, 4, 8)), 8, 8)))
    launches = profile("onnxruntime", model, threads=1).launches
    assert [launch.onnx_nodes for launch in launches if "Gemm" in launch.problem] == [["MatMul_1", "Add_2"]]


def test_nodes_without_names_are_labelled_as_passlens_labels_them(profile, tmp_path):
    proto = residual_block()
    for node in proto.graph.node:
        node.name = ""
    onnx.save(proto, tmp_path / "m.onnx")
    run = profile("onnxruntime", str(tmp_path / "m.onnx"), threads=1)
    assert run.launches[0].onnx_nodes == ["Conv:Conv_0_0", "Relu:Relu_1_0"]


def test_the_inputs_are_checked_and_a_precision_that_it_lacks_is_said(profile, tmp_path):
    m = Model()
    model = m.save(tmp_path / "m.onnx", m.NonZero(m.input(4, name="file", declared=["n"])))
    np.savez(tmp_path / "in.npz", np.arange(6, dtype=np.float32))
    assert "no input named 'arr_0'" in profile("onnxruntime", model, checks=Checks(str(tmp_path / "in.npz"))).error
    run = profile("onnxruntime", model, dim_params={"n": 6}, precision="fp16", threads=1)
    assert (run.error, run.shapes, run.verification.status) == (None, {"file": [6]}, Verdict.PASSED)
    assert (run.precision, "no setting for fp16" in run.warnings[0]) == ("native", True)


def test_the_nodes_of_a_branch_count_once(profile, tmp_path):
    m = Model()
    x, helper = m.input(64, 64), onnx.helper
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op, [x], [side], side)], side, [], [helper.make_tensor_value_info(side, 1, None)]
        )
        for side, op in [("then", "Exp"), ("else", "Sin")]
    }
    model = m.save(tmp_path / "m.onnx", m.If(m.input(value=True), **branches))
    assert [launch.onnx_nodes for launch in profile("onnxruntime", model, threads=1).launches] == [["If_0"]]


def test_outputs_that_are_strings_or_sequences_are_verified(profile, tmp_path):
    m = Model()
    x = m.input(2, 3)
    model = m.save(tmp_path / "m.onnx", m.SplitToSequence(x), m.Cast(x, to=onnx.TensorProto.STRING))
    run = profile("onnxruntime", model, threads=1)
    assert (run.error, run.verification.status) == (None, Verdict.PASSED)


def test_an_input_of_strings(profile, tmp_path):
    m = Model()
    model = m.save(tmp_path / "m.onnx", m.Cast(m.input(value=np.array(["1"], object), name="s"), to=1))
    np.savez(tmp_path / "in.npz", s=np.array(["2.5"]))
    run = profile("onnxruntime", model, checks=Checks(str(tmp_path / "in.npz")), threads=1)
    assert (run.error, run.verification.status, len(run.launches)) == (None, Verdict.PASSED, 1)


def test_its_own_refusal_is_shown(profile, tmp_path):
    m = Model()
    run = profile("onnxruntime", m.save(tmp_path / "m.onnx", m.Fancy(m.input(4), domain="custom")))
    assert run.error.startswith("ONNX Runtime stopped with: ")
    assert "custom" in run.error


def other_python(folder, patch=""):
    """Returns a Python that has NumPy and ONNX Runtime, and cannot import Passlens. `patch` runs at its start."""
    packages = folder / "packages"
    packages.mkdir()
    for name in ("onnxruntime", "numpy", "numpy.libs"):
        (packages / name).symlink_to(Path(np.__file__).parents[1] / name)
    start = (
        f"import runpy, sys; sys.path.append({str(packages)!r})\n{patch}\n"
        "del sys.argv[0]; runpy.run_path(sys.argv[0], None, '__main__')"
    )
    python = folder / "python"
    python.write_text(f'#!/bin/sh\necho hello\nexec {shlex.join([sys.executable, "-S", "-c", start])} "$@"\n')
    python.chmod(0o755)
    return python


def test_the_users_python_needs_nothing_of_passlens(profile, small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
    patch = "import importlib.util as u; assert not (u.find_spec('passlens') or u.find_spec('onnx'))"
    run = profile("onnxruntime", small_model, other_python(tmp_path, patch), threads=1, **ROWS)
    assert (run.error, run.verification.status, len(run.launches)) == (None, Verdict.PASSED, 2)


def test_a_session_that_logs_its_inferences_is_not_the_one_that_is_timed(profile, small_model, tmp_path):
    patch = """import onnxruntime as o, time
run = o.InferenceSession.run_with_iobinding
def logging(session, binding):
    if session.get_session_options().log_severity_level == 0:
        print("launch kernel", file=sys.stderr, flush=True)
        time.sleep(0.1)
    run(session, binding)
o.InferenceSession.run_with_iobinding = logging"""
    assert profile("onnxruntime", small_model, other_python(tmp_path, patch), threads=1, **ROWS).latency_us < 1e5


def test_a_python_without_it_says_so(profile, small_model, tmp_path):
    run = profile("onnxruntime", small_model, other_python(tmp_path, "sys.path.pop()"), **ROWS)
    assert "cannot import onnxruntime" in run.error
    assert run.error.endswith("No module named 'onnxruntime'")


def test_a_provider_that_is_absent_or_falls_back_is_an_error(profile, small_model, tmp_path):
    assert "has no provider 'cuda'" in profile("onnxruntime:cuda", small_model, **ROWS).error
    # As a GPU build without its libraries does, it lists the provider and then makes a session without it.
    patch = "import onnxruntime as o; o.get_available_providers = lambda: ['CUDAExecutionProvider']"
    run = profile("onnxruntime:CUDAExecutionProvider", small_model, other_python(tmp_path, patch), **ROWS)
    assert "CUDAExecutionProvider could not start, and ONNX Runtime fell back to the CPU" in run.error
    assert (run.compile_s, run.latency) == (None, None)
    # This one starts, and has no kernel for any standard operator.
    assert "took no node of the model" in profile("onnxruntime:azure", small_model, **ROWS).error


def test_an_older_log_gives_each_transformer_the_time_since_the_line_before():
    lines = [
        "2026-01-01 10:00:01.000000000 [I:onnxruntime:, inference_session.cc:1 Initialize] Initializing session.",
        "2026-01-01 10:00:01.250000000 [I:onnxruntime:, graph_transformer.cc:15 Apply] GraphTransformer A modified: 1",
    ]
    load, prepare = SessionLog(lines, datetime.datetime(2026, 1, 1, 10), 2).steps
    assert (load.end, prepare.end) == (1, 2)
    assert [(step.name, step.start, step.end) for step in prepare.transformers] == [("A", 1, 1.25)]


# Makes the CPU pass for a GPU provider, and notes what it is given. Its clock jumps 1000 s in the first inference.
PRETEND_GPU = """import onnxruntime as o, json, os, time
names = ['TensorrtExecutionProvider', 'MIGraphXExecutionProvider', 'CUDAExecutionProvider', 'CPUExecutionProvider']
o.get_available_providers = lambda: names
seen, place, clock, late = {{}}, o.OrtValue.ortvalue_from_numpy, time.perf_counter, [0]
time.perf_counter = lambda: clock() + late[0]
def note(**facts):
    seen.update(facts)
    json.dump(seen, open({notes!r}, 'w'))
class Session(o.InferenceSession):
    def __init__(self, model, options, providers, **more):
        note(providers=providers, tf32=os.environ.get('NVIDIA_TF32_OVERRIDE'))
        options.log_severity_level = 3
        super().__init__(model, options, ['CPUExecutionProvider'])
    def get_providers(self):
        return names
    def run(self, *arguments):
        late[0] = 1000
        return super().run(*arguments)
def placed(x, device, number, vendor_id=-1):
    note(device=[device, vendor_id])
    if device == 'cuda':
        raise RuntimeError('no device')
    return place(x)
o.InferenceSession, o.OrtValue.ortvalue_from_numpy = Session, placed"""


@pytest.mark.parametrize(
    ("provider", "precision", "behind", "override", "device"),
    [
        ("tensorrt", "native", [["CUDAExecutionProvider", {"use_tf32": "0"}]], "0", ["cuda", -1]),
        ("tensorrt", "tf32", [["CUDAExecutionProvider", {}]], None, ["cuda", -1]),
        ("migraphx", "native", [], None, ["gpu", 0x1002]),
    ],
)
def test_a_gpu_provider_is_set_up_and_its_first_inference_counts_as_compiling(
    profile, small_model, tmp_path, provider, precision, behind, override, device
):
    python = other_python(tmp_path, PRETEND_GPU.format(notes=str(tmp_path / "notes")))
    run = profile(f"onnxruntime:{provider}", small_model, python, precision=precision, threads=1, **ROWS)
    seen = json.loads((tmp_path / "notes").read_text())
    assert (seen["providers"][1:], seen["tf32"], seen["device"]) == (behind, override, device)
    (build,) = (span for span in run.spans if span.name == "build in the first inference")
    assert (build.seconds > 900, build.end, run.latency is not None) == (True, run.compile_s, True)
    assert "took no node" in run.error  # the profiler shows who really ran them
