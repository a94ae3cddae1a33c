"""Profiles hold no weights, and reports and saved programs none of the user's folders."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import passlens
from passlens.options import Options
from passlens.profile import file
from passlens.profile.record import Hardware, Outcome, RunState
from passlens.profile.text import facts
from passlens.runtime.saved import container
from passlens_app.jobs.job import Job
from passlens_app.presentation import skips

SECRETS = np.array([9.87654, 8.76543, 7.65432, 6.54321], np.float32)


def small_weights():
    constants = {"w": SECRETS.reshape(4, 1), "bias": SECRETS[:2].reshape(2, 1), "epsilon": np.float32(0.03125)}
    nodes = [
        helper.make_node("Constant", [], ["scale"], value_floats=SECRETS.tolist()),
        helper.make_node("Mul", ["x", "scale"], ["a"]),
        helper.make_node("MatMul", ["a", "w"], ["b"]),
        helper.make_node("Add", ["b", "bias"], ["c"]),
        helper.make_node("Add", ["c", "epsilon"], ["y"]),
    ]
    ends = [helper.make_tensor_value_info("x", 1, [2, 4])], [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(x, name) for name, x in constants.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90", "hip:gfx942"])
def test_no_small_weight_is_in_a_profile_and_no_folder_in_a_saved_program(tmp_path, target):
    program = passlens.compile(small_weights(), target, "eager", cache=tmp_path / "kernels", jobs=1)
    file.save(program.profile, tmp_path / "p.passlens")
    with zipfile.ZipFile(tmp_path / "p.passlens") as archive:
        text = "".join(archive.read(name).decode() for name in archive.namelist()).lower()
    spellings = [each for x in SECRETS for each in (str(x)[:6], f"{x.view(np.uint32):08x}", float(x).hex()[:9])]
    assert [each for each in spellings if each in text] == []
    assert "constant(0.03125)" in text

    program.save(path := tmp_path / "m.plx")
    header = container.read(path).header
    contents = b"".join([path.read_bytes(), *(binary.code for binary in header.binaries)])
    folders = [tmp_path, Path.cwd(), Path(passlens.__file__).parent, sys.prefix]
    assert [folder for folder in folders if str(folder).encode() in contents] == []
    assert header.sizes[0].run.options["cache"] == "kernels"


def test_a_host_segment_is_saved_without_the_exporters_stack_traces(tmp_path):
    def traced(*arguments, **attributes):
        node = helper.make_node(*arguments, doc_string='File "/home/alice/model.py"', **attributes)
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value='File "/home/alice/model.py"')
        return node

    proto, result = small_weights(), [helper.make_empty_tensor_value_info("found")]
    branch = helper.make_graph([traced("NonZero", ["y"], ["found"])], "b", [], result, doc_string="/home/alice")
    proto.graph.node.extend(
        [
            traced("ReduceMax", ["y"], ["most"], keepdims=0),
            traced("Greater", ["most", "epsilon"], ["any"]),
            traced("If", ["any"], ["places"], then_branch=branch, else_branch=branch),
        ]
    )
    proto.graph.output.append(helper.make_empty_tensor_value_info("places"))
    proto.functions.append(
        helper.make_function("my", "F", ["a"], ["b"], [traced("Abs", ["a"], ["b"])], proto.opset_import)
    )
    proto.opset_import.add(domain="my", version=1)
    passlens.compile(proto, "cpu", "eager", jobs=1).save(path := tmp_path / "m.plx")
    assert b"NonZero" in path.read_bytes()
    assert b"alice" not in path.read_bytes()
    outputs = passlens.load(path).run({"x": np.ones((2, 4), np.float32)})
    assert outputs["places"].tolist() == [[0, 1], [0, 0]]


def test_the_facts_of_a_run_name_no_folder_and_no_login():
    options = Options(cache="/home/alice/my cache", tune_list="../alice/list.json", until="/encoder/Add")
    job = Job("/home/alice/models/m.onnx", options, remote="alice@gpu1", compiler_path="~alice/bin/driver")
    run = job.with_values({"inputs_file": "data/x.npz"}).new_run()
    run.hardware = Hardware(remote="alice@gpu1")
    run.state, run.error = RunState.FAILED, "Cannot open /home/alice/models/weights.bin at /encoder/Add"
    found = dict(facts.provenance(run))
    assert "alice" not in str(found)
    assert found["State"].endswith("Cannot open weights.bin at /encoder/Add")
    for words in (
        "profile m.onnx ",
        "--cache 'my cache'",
        "--until /encoder/Add",
        "--inputs data/x.npz",
        "--remote gpu1",
    ):
        assert words in found["Command"]


@pytest.mark.parametrize(
    ("folder", "rest"),
    [("/home/alice/my tmp/", "passlens-ffeac2k_/k.c"), ("/home/alice/.venv/lib/python3.11/", "site-packages/ptxas")],
)
def test_a_failed_tool_names_no_folder_in_a_report(folder, rest):
    run = passlens.compile(small_weights(), "cpu", "eager", jobs=1).profile.runs[0]
    _, candidate = next(iter(run.candidates()))
    candidate.outcome, candidate.reason = Outcome.COMPILE_ERROR, f"No such file or directory: '{folder}{rest}'"
    run.state, run.error = RunState.FAILED, f"At /encoder/Add: cannot use {folder}{rest}"
    (column,) = (column for column in skips.SKIPS if column.title == "Reason")
    assert f"No such file or directory: '{rest}'" in [column.value(row.item) for row in skips.skip_rows(run)]
    assert dict(facts.provenance(run))["State"].endswith(f"At /encoder/Add: cannot use {rest}")


def test_a_command_from_a_log_names_no_folder():
    run = Job("m.onnx").new_run()
    run.command = r"C:\Users\alice\trtexec --onnx=/home/alice/m.onnx --loadInputs=x:/home/alice/x.bin --shapes=x:1x3"
    assert dict(facts.provenance(run))["Command"] == "trtexec --onnx=m.onnx --loadInputs=x:x.bin --shapes=x:1x3"
