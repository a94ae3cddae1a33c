"""Model files in their usual forms open. Any other file gets one message that names the cause."""

import gzip
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import passlens
from passlens.frontend import limits
from passlens_app.cli import main
from tests.support.graphs import Model
from tests.support.paths import RELEASE_0_1_0


@pytest.fixture
def run(capsys):
    def run(command, path, *flags):
        with pytest.raises(SystemExit) as ending:
            main([command, str(path), *(["--target", "cpu", "--mode", "eager"] * (command != "inspect")), *flags])
        return ending.value.code, *capsys.readouterr()

    return run


def small(**input_details):
    m = Model()
    return m.proto(m.Relu(m.linear(m.input(2, 40, **input_details), 40, 30)))


def saved(proto, folder, name="model.onnx", external=False):
    folder.mkdir(exist_ok=True)
    onnx.save(
        proto, folder / name, "protobuf", save_as_external_data=external, location="weights.bin", size_threshold=0
    )
    return folder / name


def written(folder, contents, name="model.onnx"):
    (folder / name).write_bytes(contents)
    return folder / name


def gzipped(folder):
    return written(folder, gzip.compress(small().SerializeToString()), "model.onnx.gz")


def external_weights(folder):
    return saved(small(), folder / "elsewhere", external=True)


def hugging_face_cache(folder):
    snapshot, blobs = folder / "snapshot", folder / "blobs"
    path = saved(small(), snapshot, external=True)
    blobs.mkdir()
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../blobs/{number}")
    return path


def link_to_a_model_with_weights(folder):
    (folder / "link.onnx").symlink_to(external_weights(folder))
    return folder / "link.onnx"


def unsorted_nodes(folder):
    proto = small()
    proto.graph.node.reverse()
    return saved(proto, folder)


def initializers_as_inputs(folder):
    proto = small()
    proto.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in proto.graph.initializer
    )
    return saved(proto, folder)


def unnamed_and_equally_named_nodes(folder):
    proto = small()
    for node, name in zip(proto.graph.node, ["", "same", "same"], strict=True):
        node.name = name
    return saved(proto, folder)


def non_ascii(folder):
    return saved(small(name="入力 é"), folder / "mes modèles", "模型 1.onnx", external=True)


OPENING = [gzipped, external_weights, hugging_face_cache, link_to_a_model_with_weights, unsorted_nodes]
OPENING += [initializers_as_inputs, unnamed_and_equally_named_nodes, non_ascii]


@pytest.mark.parametrize("make", OPENING)
def test_it_opens_and_verifies(make, tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = run("verify", make(tmp_path).relative_to(tmp_path), "--json")
    assert (status, json.loads(out)["reference"]) == (0, "ONNX Runtime"), err


@pytest.mark.parametrize("shape", ["2x40", "2,40"])
def test_a_dimension_of_minus_one_is_given_a_size(shape, tmp_path, run):
    path = saved(small(declared=[-1, 40]), tmp_path)
    assert "--input-dim x0=N,40" in run("verify", path)[2]
    assert run("verify", path, "--input-dim", f"x0={shape}")[0] == 0


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_names_never_reach_generated_code(target):
    proto = small(name='marker"; */ \n#error')
    proto.graph.name = "marker"
    for node in proto.graph.node:
        node.name = "marker'''\n)"
    profile = passlens.compile(proto, target=target, mode="eager").profile
    sources = [profile.artifacts[problem.winner.artifacts["source"]] for problem in profile.runs[0].problems]
    assert sources
    assert not any("marker" in source for source in sources)


def exported_program(folder):
    with zipfile.ZipFile(folder / "model.onnx", "w") as archive:
        archive.writestr("model/data/weights/weight_0", b"1234")
        archive.writestr("model/archive_format", "pt2")
    return folder / "model.onnx"


def checkpoint(folder):
    with zipfile.ZipFile(folder / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return folder / "model.pt"


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def with_weights(contents):
    def make(folder):
        path = saved(small(), folder, external=True)
        (folder / "weights.bin").unlink() if contents is None else written(folder, contents, "weights.bin")
        return path

    return make


def weights_outside(folder):
    proto = onnx.load(saved(small(), folder, external=True), load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = "../weights.bin"
    (folder / "inner").mkdir()
    return written(folder / "inner", proto.SerializeToString())


def text(body, inputs="float[2, 3] x", opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return lambda folder: saved(
        onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {body} }} {functions}"), folder
    )


def function(name, body):
    return f'<domain: "own", opset_import: ["": 18, "own": 1]> {name} (x) => (y) {{ {body} }}'


def many_nodes(folder):
    proto = small()
    proto.graph.node.extend([proto.graph.node[-1]] * limits.MAX_NODES)
    return saved(proto, folder)


def strings(folder):
    proto = small()
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.STRING
    return saved(proto, folder)


DOUBLING = "".join(function(f"f{n}", f"t = own.f{n + 1}(x) y = own.f{n + 1}(t)") for n in range(40))
ENDLESS = "body = b (int64 i, bool c, float[2, 3] s) => (bool c, float[2, 3] t) { t = Neg(s) }"
HUGE = "n = Constant<value_ints = [1000000, 1000000]>()"
REFUSED = {
    "missing": (lambda folder: folder / "none.onnx", ["No such file"]),
    "folder": (lambda folder: folder, ["a folder"]),
    "empty": (lambda folder: written(folder, b""), ["empty"]),
    "truncated": (lambda folder: written(folder, small().SerializeToString()[:900]), ["cut short"]),
    "truncated_between_fields": (lambda folder: written(folder, small().SerializeToString()[:-6]), ["cut short"]),
    "truncated_gzip": (lambda folder: written(folder, gzipped(folder).read_bytes()[:900]), ["truncated gzip"]),
    "lfs": (lambda folder: written(folder, LFS), ["Git LFS pointer", "git lfs pull"]),
    "html": (lambda folder: written(folder, b"\n\n<!DOCTYPE html><html></html>"), ["HTML page"]),
    "profile": (lambda _: RELEASE_0_1_0 / "finished.passlens", ["a Passlens profile", "passlens show"]),
    "arrays": (lambda _: RELEASE_0_1_0 / "inputs.npz", ["--inputs"]),
    "saved_program": (lambda folder: written(folder, b"PASSLENS PROGRAM" + bytes(99)), ["a saved program"]),
    "as_text": (lambda folder: written(folder, str(small()).encode()), ["is text", "onnx.load"]),
    "repository": (lambda folder: saved(small(), folder / "onnx").parents[1], ["a folder", "onnx/model.onnx"]),
    "some_sizes": (text("y = Add(x, z)", "float[n, 3] x, float[3] z"), ["no size: x [n, 3]. Add --dim-param n=N"]),
    "checkpoint": (checkpoint, ["PyTorch", "torch.onnx.export"]),
    "exported_program": (exported_program, ["from torch.export", "can hold code", "suffix .pt2"]),
    "old_checkpoint": (lambda folder: written(folder, pickle.dumps({}, 2)), ["PyTorch"]),
    "safetensors": (lambda folder: written(folder, struct.pack("<Q", 8) + b'{"a": 1}'), ["safetensors"]),
    "missing_weights": (with_weights(None), ["weights.bin", "beside the model"]),
    "short_weights": (with_weights(b"0" * 99), ["weights.bin is too short"]),
    "lfs_weights": (with_weights(LFS), ["weights.bin is a Git LFS pointer"]),
    "weights_outside": (weights_outside, ["outside the model's folder"]),
    "cycle": (text("a = Add(x, y) y = Neg(a)"), ["cycle", "Add:a", "Neg:y"]),
    "dangling": (text("y = Add(x, ghost)"), ["'ghost', which nothing defines"]),
    "dangling_after_the_host": (text("a = Det(x) y = Add(a, ghost)"), ["'ghost', which nothing defines"]),
    "defined_twice": (text("y = Neg(x) y = Abs(x)"), ["'y', which is already defined"]),
    "shapes": (text("[sum] y = Add(x, z)", "float[2, 3] x, float[4] z"), ["'sum'", "[2, 3]", "[4]"]),
    "types": (text("[sum] y = Add(x, z)", "float[2] x, int64[2] z"), ["'sum'", "f32", "i64"]),
    "attribute_type": (text('[join] y = Concat<axis = "1">(x, x)'), ["'join'", "not valid"]),
    "strings": (strings, ["'x0'", "string"]),
    "shape_from_data": (
        text("[view] y = Reshape(x, s)", "float[6] x, int64[2] s"),
        ["'view'", "its input 's' is data"],
    ),
    "non_zero": (text("[find] y = NonZero(x)"), ["NonZero (at find", "depends on the data"]),
    "new_opset": (text("y = Neg(x)", opset=99), ["opset 99"]),
    "operators": (
        text("[one] a = own.Odd(x) [two] b = Unique(a) [three] y = Det(b)"),
        ["own.Odd (at one)", "Unique (at two: the shape of its result depends on the data)", "Det (at three)"],
    ),
    "memory": (text("y = Neg(x)", "float[1000000, 1000000] x"), ["7,450.6 GiB", "the cpu device has"]),
    "tensor": (text("y = Neg(x)", "float[4000000000, 4000000000] x"), ["'x'", "The limits are"]),
    "nodes": (many_nodes, ["200,000"]),
    "inlined_nodes": (text("y = own.f0(x)", functions=DOUBLING + function("f40", "y = Neg(x)")), ["200,000"]),
    "unrolled_nodes": (text(f'n = Constant<value_int = 1000000000>() y = Loop<{ENDLESS}>(n, "", x)'), ["200,000"]),
    "nesting": (text("y = own.f(x)", functions=function("f", "y = own.f(x)")), ["nest more than 64"]),
    "folded": (text(f"{HUGE} a = ConstantOfShape(n) y = NonZero(a)"), ["1,000,000,000,000 elements"]),
    "range": (
        text("a = Constant<value_int = 1>() b = Constant<value_int = 9999999999>() y = Range(a, b, a)"),
        ["limit"],
    ),
}
HOSTED = ("strings", "shape_from_data", "non_zero", "operators")  # the rest are refused with a host too


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_its_cause(name, tmp_path, run):
    make, phrases = REFUSED[name]
    flags = ["--no-fallback"] if name in HOSTED else []
    status, out, err = run("verify", make(tmp_path), *flags)
    assert (status, out, len(err.strip().splitlines())) == (2, "", 1), err
    assert all(phrase in err for phrase in phrases), err


def test_a_refusal_comes_through_the_worker_too(tmp_path, run):
    status, _, err = run("profile", written(tmp_path, LFS))
    assert status == 2
    assert "Git LFS pointer" in err
    assert "Traceback" not in err


def test_unpacking_stops_at_its_limit(tmp_path, run, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1 << 20)
    status, _, err = run("inspect", written(tmp_path, gzip.compress(np.zeros(1 << 20).tobytes())))
    assert status == 2
    assert "unpacks to more than 1 MiB" in err
