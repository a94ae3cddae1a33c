"""Naming, finding, checking and keeping PyTorch models: all that needs no PyTorch."""

import json
import sys
import venv

import numpy as np
import onnx
import onnx.parser
import pytest

from passlens.errors import CompilerError, InputError, ModelError
from passlens.frontend.dims import bind_dims
from passlens.profile.record import (
    BEFORE_LANE,
    MAIN_LANE,
    Dimension,
    Export,
    ModelInfo,
    Run,
    RunState,
    Span,
    Stage,
    TensorInfo,
)
from passlens.pytorch import store
from passlens.pytorch.check import check_export
from passlens.pytorch.export import ExportedModel
from passlens.pytorch.options import PYTHON_VARIABLE, TorchOptions
from passlens.pytorch.python import find_python
from passlens.pytorch.scripts.failures import Refusal, explaining
from passlens.pytorch.source import TorchSource
from passlens_app.presentation.headline import headline
from passlens_app.presentation.timeline import timeline


def test_the_name_alone_says_where_a_model_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tuned/v1.5").mkdir(parents=True)
    named = {
        "hf:google/vit-base": ("hf:google/vit-base", "hf:google/vit-base"),
        "hf:tuned/v1.5": (f"hf:{tmp_path}/tuned/v1.5", "hf:v1.5"),
        "hf:tuned/v1.5/config.json": (f"hf:{tmp_path}/tuned/v1.5", "hf:v1.5"),
        "a/Net.PT2": (f"{tmp_path}/a/Net.PT2", "Net.PT2"),
    }
    assert {text: (str(source := TorchSource.of(text)), source.name) for text in named} == named
    assert TorchSource.of("net.pt2.onnx") is None


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["hf:"], "Write a model's name or folder after hf:"),
        (["hf:./nowhere"], "Name a folder that save_pretrained wrote"),
        (["missing.pt2"], "missing.pt2: there is no such file"),
        (["hf:bert", "--torch-python", "nowhere"], "nowhere does not exist. Give --torch-python"),
        (["m.onnx", "--save-onnx", "kept.onnx"], "--save-onnx is for a PyTorch model"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, words, cause):
    status, out, err = command("verify", *words)
    assert (status, out) == (2, "")
    assert cause in err


def environment(folder, *packages):
    """Makes a virtual environment that has empty packages of these names, and returns its Python."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for name in packages:
        (site / f"{name}.py").touch()
    return str(folder / "bin/python3")


def test_a_python_is_found_or_what_it_lacks_is_named(tmp_path, monkeypatch, command):
    bare, partial, whole = (
        environment(tmp_path / name, *packages)
        for name, packages in {"bare": [], "partial": ["torch"], "whole": ["torch", "onnxscript"]}.items()
    )
    for name in (PYTHON_VARIABLE, "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    status, out, _ = command("doctor", "--json", "--torch-python", tmp_path / "partial")
    check = next(check for check in json.loads(out)["checks"] if check["name"] == "PyTorch models")
    assert (status, check["ok"]) == (0, False)
    assert check["detail"].endswith("-m pip install onnxscript transformers")

    monkeypatch.setattr(sys, "executable", bare)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/partial/bin:{tmp_path}/whole/bin")
    assert find_python(None).path == partial
    assert find_python(None, ["torch", "onnxscript"]).path == whole
    monkeypatch.setenv("PATH", f"{tmp_path}/bare/bin")
    with pytest.raises(CompilerError, match="No Python with PyTorch was found"):
        find_python(None)


def test_sizes_default_to_the_exports_and_stay_within_its_limits():
    stated = {"past": Dimension(127), "new": Dimension(1, most=512)}
    inputs = [
        TensorInfo("ids", "int64", ["new"], stated),
        TensorInfo("cache", "float32", ["past"]),
        TensorInfo("mask", "int64", ["past + new"]),
    ]
    assert bind_dims(inputs, {}, {}) == {"ids": (1,), "cache": (127,), "mask": (128,)}
    assert bind_dims(inputs, {}, {"new": 8, "past": 0}) == {"ids": (8,), "cache": (0,), "mask": (8,)}
    assert bind_dims(inputs, {"cache": (9,)}, {})["mask"] == (10,)
    with pytest.raises(InputError, match="'new' is 513, and the model was exported for at most 512"):
        bind_dims(inputs, {}, {"new": 513})


def test_an_export_that_is_wrong_at_one_size_is_named_as_the_exporters_fault(tmp_path):
    graph = "g (float[rows] x) => (float[rows] y) <float traced_rows = {2}> { y = Div(x, traced_rows) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}'), path := tmp_path / "m.onnx")
    cases = [{"sizes": {"rows": rows}, "file": tmp_path / f"{rows}.npz"} for rows in (2, 3)]
    for case in cases:
        x = np.ones(case["sizes"]["rows"], np.float32)
        np.savez(case["file"], x, x / len(x))
    assert check_export(path, cases[:1]).error == 0
    found = check_export(path, cases)
    assert found.error == pytest.approx(0.5)
    exported = ExportedModel(TorchSource.of("m.pt2"), path, Export(1.0, error=found.error), [], [], found.mismatch)
    with pytest.raises(ModelError, match=r"differs from PyTorch's own result: at rows 3.*the exporter is at fault"):
        exported.check(tolerance=0.4)
    assert "at rows 3" in exported.check(tolerance=0.6)


def test_an_export_is_reused_until_its_model_changes(tmp_path, monkeypatch):
    made = []

    def export(source, python, folder, recorder):
        made.append(source.path.read_text())
        (path := folder / "m.onnx").write_bytes(b"\x08\x0a\x12" + made[-1].encode())
        return ExportedModel(source, str(path), Export(1.0), [], [])

    monkeypatch.setattr(store, "export", export)
    model, kept = tmp_path / "m.pt2", tmp_path / "kept.onnx"
    for text in ("first", "second one"):
        model.write_text(text)
        for options in (TorchOptions(), TorchOptions(save_onnx=str(kept))):
            store.exported(TorchSource.of(model), options, print)
        assert kept.read_bytes().endswith(text.encode())
    assert made == ["first", "second one"]


def test_the_export_replaces_no_file_of_another_kind(tmp_path, command):
    (notes := tmp_path / "notes.onnx").write_text("my notes")
    status, _, err = command("inspect", "hf:bert", "--save-onnx", notes)
    assert (status, notes.read_text()) == (2, "my notes")
    assert "ONNX model" in err


def test_the_export_precedes_the_compile_and_is_no_part_of_its_time():
    spans = [
        Span(-1, None, BEFORE_LANE, "export to ONNX", Stage.LOAD, 0.0, 30.0),
        Span(0, None, MAIN_LANE, "load_model", Stage.LOAD, 0.0, 2.0),
    ]
    run = Run("eager", "cpu", state=RunState.CANCELLED, spans=spans, model=ModelInfo("m.pt2", export=Export(30.0)))
    tile = headline(run).tiles[0]
    assert (tile.value, tile.note) == ("2.00 s", "cancelled · export 30.0 s more")
    blocks = {block.name: (block.start, block.end) for track in timeline(run).tracks for block in track.blocks}
    assert blocks == {"export to ONNX": (0, 30), "load_model": (30, 32)}


def test_a_long_error_is_cut_down_to_its_cause_and_place():
    with pytest.raises(Refusal) as refusal, explaining("It failed", "Fix it.", with_place=True):
        raise ValueError("\x1b[96mthe cause\x1b[0m\n\n" + "advice\n" * 99)
    what, cause, place, remedy = str(refusal.value).splitlines()
    assert (what, cause, remedy) == ("It failed:", "  ValueError: the cause", "Fix it.")
    assert place.startswith("  at test_without_pytorch.py:")
