"""A program written against Passlens 0.1.0, with every name, keyword and flag that its manual gives.

It runs in a copy of the folder 0.1.0, and must pass on that release as on every later one. Only ever add to it.
"""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import passlens
import passlens.backend
from commands import document, passlens_command
from passlens.profile import file

X = np.load("inputs.npz")["x"]


def use_the_library():
    weights, bias = (onnx.numpy_helper.to_array(tensor) for tensor in onnx.load("model.onnx").graph.initializer)
    scores = np.exp(np.maximum(X @ weights + bias, 0))
    expected = scores / scores.sum(axis=1, keepdims=True)

    steering = {
        "pins": {"reduce": "v1:rows=8"},
        "jobs": 1,
        "threads": 1,
        "opt_level": 3,
        "deterministic": True,
        "skip_passes": ["fuse_attention"],
        "tuning_budget": 0,
        "tune_list": "tune-list.json",
        "cache": Path("cache"),
    }
    by_position = passlens.compile("model.onnx", "cpu", 0, "native", {"x": [5, 24]}, None, **steering)
    by_name = passlens.compile(
        model=onnx.load("model.onnx"),
        target="cpu",
        mode="Eager",
        precision="native",
        input_dims=None,
        dim_params={"rows": 5},
        cache="cache",
    )
    for program in (by_position, by_name):
        assert isinstance(program, passlens.Program)
        (result,) = program.run(inputs={"x": X}).values()
        np.testing.assert_allclose(result, expected, rtol=1e-4)
        program.close()

    file.save(profile=by_position.profile, path="compile.passlens")
    run = file.load(path="compile.passlens").runs[0]
    assert run.compile_s > 0 and run.latency_us is None and run.source is None
    assert "v1:rows=8" in [problem.winner.config for problem in run.problems]
    assert (run.options["mode"], run.options["input_dims"]) == ("eager", {"x": [5, 24]})
    assert isinstance(passlens.__version__, str)
    try:
        passlens.compile("model.onnx", "cpu")
    except passlens.Error as error:
        assert "rows" in str(error)
    else:
        raise AssertionError("a dimension was guessed")

    model = onnx.load("model.onnx")
    prepared = passlens.backend.prepare(model, "CPU", mode="eager", cache="cache")
    np.testing.assert_allclose(prepared.run([X])[0], expected, rtol=1e-4)
    results = passlens.backend.run_model(model, [X], target="cpu", cache="cache")
    np.testing.assert_allclose(results[0], expected, rtol=1e-4)
    (negated,) = passlens.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [X], cache="cache")
    np.testing.assert_array_equal(negated, -X)


def use_the_commands_that_compile():
    steering = (
        "--target cpu --precision native --input-dim x=5,24 --dim-param rows=5 --inputs inputs.npz --tolerance 1e-3 "
        "--pin reduce=v1:rows=8 --skip-pass fuse_attention --cache cache"
    )
    more = "--tuning-budget 0 --tune-list tune-list.json --opt-level 3 --deterministic --threads 1 --all"
    (run,) = document(f"profile model.onnx -o one.passlens --compile-mode 0 -j 1 {steering} {more}")["runs"]
    assert (run["mode"], run["target"], run["state"], run["error"]) == ("eager", "cpu", "finished", None)
    assert run["verification"]["status"] == "passed" and run["latency_ms"].keys() >= {"median", "noise"}
    assert run.keys() >= json.loads(Path("finished.json").read_text())["runs"][0].keys()

    runs = document(f"sweep model.onnx --output all.passlens --budget 0 --repeat 1 --jobs 1 {steering} {more}")["runs"]
    assert [run["mode"] for run in runs] == ["eager", "balanced", "max"]
    assert document(f"verify model.onnx --mode eager {steering}")["status"] == "passed"

    Path("ssh").write_text("#!/bin/sh\necho 'ssh: Could not resolve hostname' >&2\nexit 255\n")
    Path("ssh").chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{Path.cwd()}:{os.environ['PATH']}"):
        passlens_command("profile model.onnx model.onnx --mode eager -o folder --remote me@server.invalid", status=2)


def use_the_commands_that_read():
    assert "passlens" in passlens_command("--version")
    assert "--dim-param" in passlens_command("profile --help")
    assert document("inspect model.onnx")["inputs"][0]["dims"] == ["rows", 24]
    assert len(document("show finished.passlens run.log")["runs"]) == 4
    assert "fold_constants" in passlens_command("show finished.passlens --all")

    limits = "--fail-on compile-time=20% --fail-on latency=0.1ms --fail-on skipped=0"
    same = document(f"diff finished.passlens finished.passlens {limits}")
    assert same.keys() >= {"comparisons", "failures", "unchecked", "only_in_base", "only_in_new"}
    passlens_command("diff finished.passlens finished.passlens --base-run eager --run 3 --fail-on skipped=0", status=1)
    passlens_command("diff compile-only.passlens compile-only.passlens --fail-on latency=5%", status=2)
    passlens_command("diff run.log from-a-log.passlens --all -o diff.html")

    for suffix in ("png", "pdf", "html", "json", "csv"):
        passlens_command(f"report finished.passlens -o report.{suffix} --run max")
        assert Path(f"report.{suffix}").stat().st_size > 100
    charts = "passes kernels skipped tradeoff timeline stages candidates tuning roofline skipped-by-problem"
    for chart in charts.split():
        passlens_command(f"report finished.passlens --output chart.svg --chart {chart} --dark")
    for table in ("kernels", "passes", "candidates", "skipped", "tradeoff"):
        passlens_command(f"report finished.passlens -o table.csv --table {table}")
    passlens_command("window finished.passlens --screenshot window.png --view passes --size 1280x720 --run 1 --dark")
    assert Path("window.png").read_bytes().startswith(b"\x89PNG")

    passlens_command("tune-list finished.passlens -o short.json --within 5 --max-length 2")
    passlens_command("tune-list finished.passlens -o whole.json --all")
    old, new = (json.loads(Path(name).read_text()) for name in ("tune-list.json", "whole.json"))
    assert (new["version"], new["lists"]) == (old["version"], old["lists"])

    assert document("cache cache --limit 200")["limit_bytes"] == 200 << 20
    assert document("cache cache --clear")["binaries"]["entries"] == 0
    assert document("doctor").keys() >= {"checks", "versions", "auto"}
    passlens_command("doctor --self-test --target hip:gfx90a", status=2)


use_the_library()
use_the_commands_that_compile()
use_the_commands_that_read()
