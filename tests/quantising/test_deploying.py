"""A float model and its quantised forms on one Deploy chart, and the error of each."""

import json

import numpy as np
import pytest

from passlens.profile import file
from passlens.profile.analysis import deployment
from passlens.profile.text import facts
from passlens_app.presentation.deployment import deployment_figure
from tests.quantising.models import error_on_onnx_runtime, quantised, saved
from tests.support.graphs import Model

QUICK = ("--dim-param", "batch=4", "--target", "cpu", "--threads", "1")


@pytest.fixture
def files(tmp_path):
    m = Model()
    return saved(tmp_path, m, m.MatMul(m.input(1, 64, name="x", declared=["batch", 64]), m.weights(64, 32)))


def test_a_sweep_weighs_the_forms_by_their_error_against_the_float_model(files, tmp_path, command, cache):
    (model, data), inputs, profile = files, tmp_path / "inputs.npz", tmp_path / "sweep.passlens"
    (tmp_path / "elsewhere").mkdir()
    quantised(model, data, int8 := tmp_path / "elsewhere" / "int8.onnx")
    np.savez(inputs, x=np.load(data)["x"][:4])
    words = *QUICK, "--modes", "eager", "--inputs", inputs, "--cache", cache, "--max-error", "1e-3", "--json"
    status, out, _ = command("sweep", model, int8, *words, "-o", profile)
    (choice,) = json.loads(out)["deployment"]
    points = {"int8.onnx" in point["name"]: point for point in choice["points"]}
    assert (status, points[True]["standing"], choice["best"]) == (0, "over the error limit", points[False]["name"])
    assert points[True]["error"] == pytest.approx(error_on_onnx_runtime(int8, model, dict(np.load(inputs))), rel=0.02)

    runs = file.load(profile).runs
    assert runs[1].verification.error < 1e-5 < points[True]["error"]  # it is still verified against its own file
    assert facts.verification(runs[1]).endswith(f"; {points[True]['error']:.2g} against the float model")
    figure = deployment_figure(deployment.around(runs[0], runs))
    assert len(figure.dots) == 2
    assert any(f"error {points[True]['error']:.1e}" in dot.label for dot in figure.dots)
    assert "float.onnx, first" in command("sweep", int8, model, *QUICK)[2]


def test_a_run_finds_the_float_model_beside_it_and_never_guesses(files, tmp_path, command, cache):
    quantised(*files, int8 := tmp_path / "int8.onnx")

    def point():
        words = "sweep", int8, *QUICK, "--modes", "eager", "--cache", cache, "--max-error", "0.5", "--json"
        return json.loads(command(*words)[1])["deployment"][0]["points"][0]

    assert point()["error"] > 1e-3
    (tmp_path / "float.onnx").unlink()
    unknown = point()
    assert (unknown["error"], unknown["standing"]) == (None, "its error is unknown; give --float-model")


def test_a_pytorch_model_is_quantised_and_swept_with_its_form(torch_models, tmp_path, command):
    model, data, out = torch_models / "tagger.pt2", torch_models / "tagger.npz", tmp_path / "int8.onnx"
    status, text, error = command("quantize", model, "--calibration", data, "-o", out)
    assert (status, "Quantised 2 layers to int8" in text, "ignored: scores" in error) == (0, True, True)
    words = "--dim-param", "batch=2", "--dim-param", "sequence=6", "--target", "cpu", "--modes", "eager", "--json"
    (choice,) = json.loads(command("sweep", model, out, *words)[1])["deployment"]
    exact, rounded = sorted(point["error"] for point in choice["points"])
    assert exact < 1e-5 < rounded
