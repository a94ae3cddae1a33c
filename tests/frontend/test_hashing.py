"""A model's hash is computed in the background, and may be ready only after the compile."""

import hashlib
import threading

import numpy as np
import onnx
import pytest

import passlens
from passlens.frontend import model_file
from passlens.system import open_files
from tests.support.graphs import Model


def save_layers(folder, count, one_file):
    m = Model()
    x = m.input(2, 40)
    for _ in range(count):
        x = m.linear(x, 40, 40)
    path = folder / "model.onnx"
    onnx.save(m.proto(x), path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0)
    return path, sorted(each for each in folder.iterdir() if each != path)


@pytest.mark.parametrize(("count", "one_file"), [(2, True), (40, False)])
def test_the_hash_is_that_of_the_model_and_its_weight_files(tmp_path, monkeypatch, count, one_file):
    monkeypatch.setattr(open_files, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(model_file, "_MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(model_file, "_TINY_FILE_BYTES", 1000)
    path, weights = save_layers(tmp_path, count, one_file)
    contents = b"".join(each.read_bytes() for each in (path, *weights))
    with passlens.compile(path, target="cpu", mode="eager") as program:
        model = program.profile.runs[0].model
    assert (model.sha256, model.bytes) == (hashlib.sha256(contents).hexdigest(), len(contents))


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_program_runs_before_its_model_is_hashed_and_never_gets_a_new_exports_hash(tmp_path, monkeypatch, is_mapped):
    may_hash, blocks = threading.Event(), open_files.OpenFile.blocks

    def held_back(file):
        assert may_hash.wait(60)
        return blocks(file)

    monkeypatch.setattr(open_files.OpenFile, "blocks", held_back)
    if is_mapped:
        monkeypatch.setattr(model_file, "_MAX_COPIED_BYTES", 0)
    path, weights = save_layers(tmp_path, 2, one_file=True)
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in (path, *weights))).hexdigest()
    with passlens.compile(path, target="cpu", mode="eager") as program:
        (name,) = program.inputs
        (result,) = program.run({name: np.ones((2, 40), np.float32)}).values()
        assert result.shape == (2, 40)
        assert not program.hashing.done()
        for each in (path, *weights):
            each.write_bytes(b"")
        may_hash.set()
        (run,) = program.profile.runs
    assert run.model.sha256 == (None if is_mapped else digest)
    assert any("SHA-256 is unknown" in warning for warning in run.warnings) == is_mapped
