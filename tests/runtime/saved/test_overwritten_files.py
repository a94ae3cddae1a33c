"""A program stays right, or refuses, whatever happens to the files that its weights came from."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import passlens
from passlens.driver import steps
from passlens.errors import FileChanged
from passlens.frontend import model_file
from passlens.measure import assess
from passlens.measure.checks import Checks
from passlens.measure.profiled_run import profile_model
from passlens.options import Options
from passlens.profile.record import Verdict
from passlens.profile.recorder import Recorder
from passlens.runtime.saved import container, reader
from passlens.system.processes import child_environment
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.session import Session

WIDTH = 64
X = np.abs(np.random.default_rng(0).standard_normal((8, WIDTH), np.float32))
THREE_ROWS, ALL_ROWS = ({"x": X, "keep": np.arange(8) < count} for count in (3, 8))


def weights(seed):
    return np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32)


def export(folder, seed=1, external=False):
    """Writes a model whose matmul is compiled again for each number of kept rows, since a Range shows no bound."""
    nodes = [
        helper.make_node("Cast", ["keep"], ["ones"], to=onnx.TensorProto.INT64),
        helper.make_node("ReduceSum", ["ones"], ["count"], keepdims=0),
        helper.make_node("Constant", [], ["zero"], value_int=0),
        helper.make_node("Constant", [], ["one"], value_int=1),
        helper.make_node("Range", ["zero", "count", "one"], ["first"]),
        helper.make_node("Gather", ["x", "first"], ["rows"]),
        helper.make_node("MatMul", ["rows", "w"], ["y"]),
    ]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in ALL_ROWS.items()
    ]
    outputs, constants = [helper.make_empty_tensor_value_info("y")], [numpy_helper.from_array(weights(seed), "w")]
    graph = helper.make_graph(nodes, "g", inputs, outputs, constants)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    folder.mkdir(exist_ok=True)
    onnx.save(proto, folder / "m.onnx", save_as_external_data=external, location="weights")
    return folder / "m.onnx"


def keeping_times(new, old):
    status = old.stat()
    shutil.copyfile(new, old)
    os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))


IN_PLACE = {
    "overwritten": shutil.copyfile,
    "truncated": lambda _, old: os.truncate(old, 0),
    "same_times": keeping_times,
}
HARMLESS = {
    "renamed_over": os.replace,
    "deleted": lambda _, old: old.unlink(),
    "moved": lambda _, old: old.rename(old.with_name("moved")),
    "protected": lambda _, old: old.chmod(0o400),
}
CHANGES = IN_PLACE | HARMLESS


@pytest.fixture
def mapped(monkeypatch):
    """Treats every file as a large one."""
    for module, name in [
        (model_file, "_MAX_COPIED_BYTES"),
        (model_file, "_TINY_FILE_BYTES"),
        (container, "_MAX_COPIED_BYTES"),
    ]:
        monkeypatch.setattr(module, name, 0)


@pytest.fixture
def compiled(cache):
    return lambda model, target="cpu": passlens.compile(model, target, "eager", inputs=THREE_ROWS, cache=cache, jobs=1)


def assert_right(program, feeds):
    np.testing.assert_allclose(program.run(feeds)["y"], X[feeds["keep"]] @ weights(1), atol=1e-4)


def change_model(tmp_path, change, external=False):
    name = "weights" if external else "m.onnx"
    CHANGES[change](export(tmp_path / "new", 2, external).with_name(name), tmp_path / name)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    ("change", "is_large"), [("overwritten", False), ("truncated", False), *((change, True) for change in HARMLESS)]
)
def test_new_shapes_and_saving_keep_the_old_weights(tmp_path, request, compiled, change, is_large, external):
    if is_large:
        request.getfixturevalue("mapped")
    with compiled(export(tmp_path, 1, external)) as program:
        change_model(tmp_path, change, external)
        assert_right(program, ALL_ROWS)
    program.save(tmp_path / "m.plx")
    assert_right(passlens.load(tmp_path / "m.plx"), ALL_ROWS)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", IN_PLACE)
def test_a_large_file_that_was_written_over_is_not_read_again(tmp_path, mapped, compiled, change, external):
    with compiled(export(tmp_path, 1, external)) as program:
        change_model(tmp_path, change, external)
        with pytest.raises(FileChanged, match="weights has changed" if external else r"m\.onnx has changed"):
            program.run(ALL_ROWS)
        assert_right(program, THREE_ROWS)
        program.save(tmp_path / "m.plx")
    with pytest.raises(FileChanged):
        program.save(tmp_path / "m.plx")
    assert_right(passlens.load(tmp_path / "m.plx"), THREE_ROWS)


@pytest.mark.parametrize("afterwards", HARMLESS)
def test_a_harmless_change_does_not_hide_a_write_that_kept_the_times(tmp_path, mapped, compiled, afterwards):
    with compiled(export(tmp_path)) as program:
        change_model(tmp_path, "same_times")
        change_model(tmp_path, afterwards)
        with pytest.raises(FileChanged):
            program.run(ALL_ROWS)


def do_before(monkeypatch, module, name, action):
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: (action(), function(*arguments))[1])


@pytest.mark.parametrize("change", IN_PLACE)
def test_a_large_file_that_changes_during_the_compile_fails_it(tmp_path, mapped, compiled, monkeypatch, change):
    do_before(monkeypatch, steps, "build_program", lambda: change_model(tmp_path, change))
    with pytest.raises(FileChanged):
        compiled(export(tmp_path))


@pytest.mark.parametrize("change", ["renamed_over", "overwritten", "truncated"])
def test_a_profile_is_never_verified_against_a_new_export(tmp_path, mapped, cache, monkeypatch, change):
    options = Options(target="cpu", mode="eager", cache=cache, jobs=1)
    recorder, checks = Recorder(options), Checks(time_reference=False)
    monkeypatch.setattr(assess, "time_model", lambda *_: change_model(tmp_path, change))
    if change in HARMLESS:
        profile_model(export(tmp_path), options, checks, recorder)
        assert recorder.run.verification.status is Verdict.PASSED
    else:
        with pytest.raises(FileChanged):
            profile_model(export(tmp_path), options, checks, recorder)
        assert recorder.run.verification.status not in (Verdict.PASSED, Verdict.FAILED)


def export_branches(folder, seed):
    """Writes a model whose weights are in a branch, and in a file of their own."""
    proto = onnx.load(export(folder, seed))
    result = [helper.make_empty_tensor_value_info("z")]
    matmul = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["z"])], "a", [], result, proto.graph.initializer
    )
    rows = helper.make_graph([helper.make_node("Compress", ["x", "keep"], ["z"], axis=0)], "b", [], result)
    del proto.graph.initializer[:], proto.graph.node[:]
    proto.graph.node.extend(
        [
            helper.make_node("Constant", [], ["last"], value_int=7),
            helper.make_node("Gather", ["keep", "last"], ["keeps_all"]),
            helper.make_node("If", ["keeps_all"], ["y"], then_branch=matmul, else_branch=rows),
        ]
    )
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="weights")
    return folder / "m.onnx"


def test_a_branch_that_is_first_taken_after_a_new_export_has_the_old_weights(tmp_path, compiled):
    program = compiled(path := export_branches(tmp_path, 1))
    (model := model_file.open_model(path)).open_weight_files()
    reference = ModelCopy(model)
    export_branches(tmp_path / "new", 2).with_name("weights").replace(tmp_path / "weights")
    assert_right(program, ALL_ROWS)
    with pytest.raises(FileChanged):
        Session(reference).run(ALL_ROWS)


def test_a_host_segment_gets_the_external_weights_of_its_subgraphs(tmp_path):
    whole = model_file.open_model(export_branches(tmp_path, 1)).self_contained()
    (tmp_path / "weights").unlink()
    session = onnxruntime.InferenceSession(whole.SerializeToString())
    np.testing.assert_allclose(session.run(None, ALL_ROWS)[0], X @ weights(1), atol=1e-4)


def test_a_saved_program_that_is_truncated_is_not_read_again(tmp_path, mapped, compiled, monkeypatch):
    original, path = compiled(export(tmp_path)), tmp_path / "m.plx"
    original.save(path)
    with passlens.load(path) as program:
        os.truncate(path, 0)
        assert_right(program, THREE_ROWS)
    with pytest.raises(FileChanged):
        program.save(tmp_path / "again.plx")
    original.save(path)
    do_before(monkeypatch, reader, "architecture_for", lambda: os.truncate(path, 0))
    with pytest.raises(FileChanged):
        passlens.load(path)


def test_a_model_proto_may_be_changed_afterwards(tmp_path, compiled):
    proto = onnx.load(export(tmp_path))
    program, prepared = compiled(proto), passlens.backend.prepare(proto, "CPU", mode="eager")
    proto.graph.initializer[0].raw_data = weights(2).tobytes()
    assert_right(program, ALL_ROWS)
    np.testing.assert_allclose(prepared.run(ALL_ROWS)[0], X @ weights(1), atol=1e-4)


OTHER_MAPPING = """
import faulthandler, mmap, os, pathlib, sys
from passlens.system.open_files import OpenFile
faulthandler.enable()
ours = OpenFile(path := pathlib.Path(sys.argv[1]), 0)
theirs = mmap.mmap(os.open(path, os.O_RDWR), 0)
os.truncate(path, 0)
print(ours.contents[0], flush=True)
theirs[0]
"""


def test_a_bus_error_in_another_mapping_reaches_the_earlier_handler(tmp_path):
    (tmp_path / "file").write_bytes(b"1234")
    command = [sys.executable, "-c", OTHER_MAPPING, tmp_path / "file"]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (done.stdout, done.returncode, "Bus error" in done.stderr) == ("0\n", -signal.SIGBUS, True)
