"""`Program.save` and `passlens.load`."""

import importlib.util
import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime import targets
from passlens.runtime.saved import container, reader, writer
from tests.support.cases import CASES
from tests.support.graphs import Model

SERVING_PACKAGES = ["numpy", "ml_dtypes", "msgspec", "passlens"]


def network(batch=4):
    m = Model()
    weights = np.random.default_rng(0).standard_normal((300, 200), np.float32)
    return m.proto(m.Softmax(m.MatMul(m.input(batch, 300), weights))), m.feeds


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The path of a saved program, its inputs and its outputs."""
    proto, feeds = network()
    with passlens.compile(proto, "cpu", "eager") as program:
        program.save(path := tmp_path_factory.mktemp("saved") / "m.plx")
        return path, feeds, program.run(feeds)


def assert_equal(outputs, expected):
    assert list(outputs) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)


@pytest.mark.parametrize(
    ("name", "precision", "pins"),
    [
        ("attention", "bf16", {}),
        ("views", "native", {}),
        ("gemm", "fp16", {"matmul": "v1:rows=3,vectors=2,m=48,n=16,k=16,split=2"}),
    ],
)
def test_a_loaded_program_gives_the_same_bits(tmp_path, name, precision, pins):
    proto, feeds, _ = CASES[name].prepared
    program = passlens.compile(proto, "cpu", "eager", precision, pins=pins, threads=1)
    program.save(tmp_path / "m.plx")
    loaded = passlens.load(tmp_path / "m.plx", threads=1)
    loaded.poison()
    assert_equal(loaded.run(feeds), program.run(feeds))
    assert (loaded.inputs, loaded.outputs) == (program.inputs, program.outputs)
    assert loaded.profile.runs[0].precision == precision


def test_a_loaded_program_outlives_its_file_and_saves_it_again(saved, tmp_path):
    path, feeds, expected = saved
    (copy := tmp_path / "copy.plx").write_bytes(path.read_bytes())
    loaded = passlens.load(copy)
    copy.write_bytes(b"")
    assert_equal(loaded.run(feeds), expected)
    loaded.save(copy)
    assert copy.read_bytes() == path.read_bytes()
    loaded.close()
    with pytest.raises(passlens.Error, match="closed"):
        loaded.run(feeds)


def test_what_is_saved_is_what_ran_though_the_model_was_overwritten(tmp_path):
    proto, feeds = network()
    onnx.save(proto, model := tmp_path / "m.onnx")
    program = passlens.compile(model, "cpu", "eager")
    with model.open("r+b") as file:
        file.write(bytes(model.stat().st_size))
    program.save(tmp_path / "m.plx")
    assert_equal(passlens.load(tmp_path / "m.plx").run(feeds), program.run(feeds))


def test_a_serving_machine_needs_only_a_few_packages(saved, tmp_path):
    path, feeds, expected = saved
    for name in SERVING_PACKAGES:
        folder = Path(importlib.util.find_spec(name).origin).parent
        for each in (folder, *folder.parent.glob(f"{name}.libs")):
            (tmp_path / each.name).symlink_to(each)
    np.savez(tmp_path / "inputs.npz", **feeds)
    code = (
        "import importlib.util, sys, numpy, passlens\n"
        "assert not any(map(importlib.util.find_spec, ['onnx', 'onnxruntime', 'triton', 'ziglang', 'PySide6']))\n"
        "numpy.savez('outputs.npz', **passlens.load(sys.argv[1]).run(numpy.load('inputs.npz')))"
    )
    subprocess.run([sys.executable, "-S", "-c", code, path], cwd=tmp_path, env={"PATH": os.devnull}, check=True)
    assert_equal(np.load(tmp_path / "outputs.npz"), expected)


def test_sizes_that_pack_a_weight_differently_share_it_in_the_file_and_run_from_threads(tmp_path):
    configs = {1: "vectors=1,m=8,n=64,k=64", 2: "vectors=2,m=8,n=64,k=64,split=2", 8: "vectors=3,m=8,n=64,k=64"}
    sizes, answers = [], []
    for batch, config in configs.items():
        proto, feeds = network(batch)
        with passlens.compile(proto, "cpu", "eager", pins={"matmul": f"v1:rows=2,{config}"}) as program:
            answers.append((feeds, program.run(feeds)))
            sizes += program.contents()
    for order in (sizes, sizes[1:] + sizes[:1]):
        writer.write(path := tmp_path / "m.plx", order)
        assert len({weight.extent for weight in container.read(path).header.weights}) == 1
        loaded = passlens.load(path)
        with ThreadPoolExecutor(4) as threads:
            results = threads.map(loaded.run, [feeds for feeds, _ in answers] * 20)
            for outputs, (_, expected) in zip(results, answers * 20, strict=True):
                assert_equal(outputs, expected)
    with pytest.raises(passlens.Error, match=r"no size for \w+ \[3, 300\]. It has: \w+ \[2, 300\]; .*\[8, 300\]; "):
        loaded.run(network(3)[1])


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Returns a function that gives the error for a file of these bytes. No device may be opened for it."""
    monkeypatch.setattr(reader, "open_device", None)

    def refuse(data):
        (path := tmp_path / "bad.plx").write_bytes(data)
        with pytest.raises(passlens.Error, match=r"bad\.plx") as refused:
            passlens.load(path)
        return str(refused.value)

    return refuse


def test_a_change_to_any_part_is_refused(saved, refusal):
    data = saved[0].read_bytes()
    for at in [*range(48), *range(48, len(data), len(data) // 50), len(data) - 1]:
        refusal(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    assert "is damaged" in refusal(data[:999] + bytes([data[999] ^ 1]) + data[1000:])
    assert "is damaged" in refusal(data + b"\n")


def test_a_file_that_is_cut_short_newer_or_of_another_kind_is_named(saved, refusal):
    data = saved[0].read_bytes()
    for size in (0, 5, 40, len(data) // 2, len(data) - 1):
        assert "is cut short" in refusal(data[:size])
    assert "has format version 4, and this Passlens reads up to 3" in refusal(data[:16] + b"\4" + data[17:])
    assert "is not a saved program" in refusal(network()[0].SerializeToString())
    for path, message in (
        ("missing.plx", "No such file"),
        (saved[0].parent, "is not a saved program"),
        (None, "is not a path"),
    ):
        with pytest.raises(passlens.Error, match=message):
            passlens.load(path)


def test_another_processor_is_refused(saved, refusal, monkeypatch):
    data, features = saved[0].read_bytes(), container.read(saved[0]).header.needs.host.features
    monkeypatch.setattr(targets, "cpu_features", lambda: set(features[1:]))
    assert f"instruction sets that this CPU lacks: {features[0]}." in refusal(data)
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert "and this machine is riscv64" in refusal(data)


def test_the_header_is_json(saved):
    data = saved[0].read_bytes()
    assert json.loads(data[-int.from_bytes(data[32:40], "little") :])["needs"]["platform"] == "cpu"


def test_a_failed_save_leaves_the_file_that_was_there(saved, tmp_path, monkeypatch):
    (path := tmp_path / "m.plx").write_bytes(before := saved[0].read_bytes())
    (notes := tmp_path / "notes.plx").write_text("mine")
    loaded = passlens.load(path)
    with pytest.raises(passlens.Error, match="holds no saved program, so Passlens will not replace it"):
        loaded.save(notes)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(passlens.Error, match="No space left"):
        loaded.save(path)
    assert (path.read_bytes(), notes.read_text(), len(list(tmp_path.iterdir()))) == (before, "mine", 2)


def test_the_interpreter_has_nothing_to_save(tmp_path):
    with pytest.raises(passlens.Error, match="interpreter's programs cannot be saved"):
        passlens.compile(network()[0], "interpreter", "eager").save(tmp_path / "m.plx")


def test_a_host_tensor_that_has_only_dlpack_is_taken(saved):
    path, feeds, expected = saved

    class Lender:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert_equal(passlens.load(path).run({name: Lender(array) for name, array in feeds.items()}), expected)
