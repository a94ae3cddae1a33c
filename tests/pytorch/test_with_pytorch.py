"""Exports tiny models with the real PyTorch. Each export takes seconds, so the tests of a process share them."""

import contextlib
import json
import shutil

import numpy as np
import onnxruntime
import pytest

import passlens
from passlens.errors import CompilerError, InputError
from passlens.profile import file
from passlens.profile.record import BEFORE_LANE
from passlens.profile.text import units
from passlens.pytorch.check import check_export
from passlens.system.script_process import ScriptProcess


def test_a_sweep_exports_once_and_apart_from_its_compile_times(torch_models, command, tmp_path):
    model, kept, saved = torch_models / "tagger.pt2", tmp_path / "kept.onnx", tmp_path / "tagger.passlens"
    flags = "--modes=eager", "--dim-param=batch=1,3", "--save-onnx", kept, "-o", saved
    status, out, err = command("sweep", model, *flags)
    assert status == 0, err
    assert "A .pt2 file can hold code" in err

    first, second = runs = file.load(saved).runs
    assert [run.shapes["tokens"][0] for run in runs] == [1, 3]
    assert first.model.export == second.model.export  # two exports would not take the very same time
    assert f"The ONNX export took {units.seconds(first.model.export.seconds)}, once" in out
    assert first.model.export.error < 1e-5
    assert first.model.export.checked_at == [{"batch": 2, "sequence": 6}, {"batch": 1, "sequence": 7}]
    for run in runs:
        assert (run.model.name, run.model.path, run.verification.status) == ("tagger.pt2", str(model), "passed")
        before = {span.name: span.seconds for span in run.spans if span.lane == BEFORE_LANE}
        assert list(before) == ["loading in PyTorch", "export to ONNX", "checking the export"]
        assert before["export to ONNX"] == run.model.export.seconds
        assert len({span.id for span in run.spans}) == len(run.spans)
    assert "head.0" in command("show", saved, "--layers")[1]

    assert str(torch_models).encode() not in kept.read_bytes()
    described = json.loads(command("inspect", kept, "--json")[1])
    assert described["shapes"] == {"tokens": [2, 6], "mask": [2, 6]}
    assert [(x["name"], x["dims"]) for x in described["outputs"]] == [
        ("scores", ["batch", "sequence", 5]),
        ("mean", ["batch", 16]),
    ]


def test_a_compiled_and_a_saved_program_give_pytorchs_result(torch_models, command, tmp_path, cache):
    model, case = torch_models / "tagger.pt2", dict(np.load(torch_models / "tagger.npz"))
    expected = case.pop("scores")
    flags = "--mode=eager", "--dim-param=batch=3", "--dim-param=sequence=9", "--cache", cache
    assert command("verify", model, *flags)[0] == 0
    assert command("build", model, *flags, "-o", tmp_path / "tagger.plx")[0] == 0
    for program in (
        passlens.compile(model, mode="eager", inputs=case, cache=cache),
        passlens.load(tmp_path / "tagger.plx"),
    ):
        np.testing.assert_allclose(program.run(case)["scores"], expected, atol=1e-5)
    with pytest.raises(InputError, match="'sequence' is 65, and the model was exported for at most 64"):
        passlens.compile(model, dim_params={"sequence": 65})


def test_a_decoder_generates_from_its_kv_cache(torch_models, command, tmp_path):
    kept = tmp_path / "llama.onnx"
    flags = "--mode=eager", "--save-onnx", kept
    status, out, err = command("verify", f"hf:{torch_models / 'llama'}", *flags)
    assert (status, "passed" in out) == (0, True), err

    first_token = command("inspect", kept, "--json", "--dim-param=past_sequence=0")[1]
    assert json.loads(first_token)["shapes"]["attention_mask"] == [1, 1]

    session, case = onnxruntime.InferenceSession(kept), np.load(torch_models / "llama.npz")
    assert {x.name: x.shape for x in session.get_inputs()} == {
        "input_ids": ["batch", "sequence"],
        "attention_mask": ["batch", "past_sequence + sequence"],
        "position_ids": ["batch", "sequence"],
        "past_key_values.0.key": ["batch", 2, "past_sequence", 8],
        "past_key_values.0.value": ["batch", 2, "past_sequence", 8],
    }
    key = value = np.zeros((1, 2, 0, 8), np.float32)
    for start, end in ((0, 5), (5, 6), (6, 7)):
        feeds = {
            "input_ids": case["tokens"][:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            "past_key_values.0.key": key,
            "past_key_values.0.value": value,
        }
        logits, key, value = session.run(["logits", "present.0.key", "present.0.value"], feeds)
        np.testing.assert_allclose(logits, case["logits"][:, start:end], atol=1e-4)


@pytest.fixture(scope="module")
def export(torch_python, tmp_path_factory):
    """Runs the exporter's steps in one process for all models. Returns the file and PyTorch's results."""
    folder = tmp_path_factory.mktemp("exports")
    with contextlib.closing(ScriptProcess(torch_python, "passlens.pytorch.scripts.exporter", folder)) as process:

        def run(model):
            path = folder / f"{model.stem}.onnx"
            process.call("load", location=str(model), is_program=model.suffix == ".pt2")
            process.call("trace")
            process.call("convert", path=str(path), dimensions_key="sizes", largest_file=1000)
            return path, process.call("results", folder=str(folder))

        yield run


def test_an_encoder_with_weights_in_a_file_of_their_own(torch_models, export):
    path, cases = export(torch_models / "bert")
    assert len(list(path.parent.glob("bert-*.data"))) == 1
    assert list(np.load(cases[0]["file"])["arr_1"][1]) == [1, 0, 1, 1, 1]  # an ignored mask would be noticed
    agreement = check_export(path, cases)
    assert (agreement.mismatch, agreement.unchecked) == (None, None)
    assert agreement.error < 1e-5


def test_a_dimension_that_is_a_formula_and_a_complex_result(torch_models, export):
    path, cases = export(torch_models / "spectrum.pt2")
    assert [x.shape for x in onnxruntime.InferenceSession(path).get_inputs()] == [["batch", 4], ["2*batch", 4]]
    assert check_export(path, cases).error < 1e-5


def test_constant_results_are_left_out_and_a_symbol_of_a_formula_is_named(torch_models, export):
    path, cases = export(torch_models / "pairs.pt2")
    assert [(x.name, x.shape) for x in onnxruntime.InferenceSession(path).get_outputs()] == [("output.1", ["batch", 4])]
    assert check_export(path, cases).error < 1e-5


def test_random_numbers_are_not_blamed_on_the_exporter(torch_models, export):
    agreement = check_export(*export(torch_models / "noise.pt2"))
    assert (agreement.error, agreement.mismatch) == (None, None)
    assert "random numbers" in agreement.unchecked


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("eigenvalues.pt2", r"(?s)exporter cannot convert.*eigh"),
        ("checkpoint.pt2", "holds no exported program"),
        ("dropout.pt2", "training mode: its dropout .* eval"),
        ("norm.pt2", "training mode: its batch_norm .* eval"),
        ("counter.pt2", "writes to its buffer 'calls'"),
        ("boxed.pt2", r"own\.Box"),
    ],
)
def test_a_failed_export_gives_its_cause_in_a_few_lines(torch_models, export, name, cause):
    with pytest.raises(CompilerError, match=cause) as refusal:
        export(torch_models / name)
    assert len(str(refusal.value).splitlines()) <= 5


@pytest.mark.parametrize("own", [{"model_type": "own"}, {"architectures": ["OwnBert"]}], ids=str)
def test_a_models_own_code_never_runs_and_no_other_model_takes_its_place(torch_models, export, tmp_path, own):
    folder, marker = shutil.copytree(torch_models / "bert", tmp_path / "custom"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w').close()")
    config = json.loads((folder / "config.json").read_text())
    config |= own | {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CompilerError, match="needs code from its own repository, which Passlens never runs"):
        export(folder)
    assert not marker.exists()
