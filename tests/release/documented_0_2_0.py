"""A program written against Passlens 0.2.0, with the names, keywords and flags that its manual added to 0.1.0's.

It runs in a copy of the folder 0.2.0, and must pass on that release as on every later one. Only ever add to it.
"""

import json
from pathlib import Path

import numpy as np

import passlens
from commands import document, passlens_command
from passlens.profile import file

X, ROWS = np.load("mlp.npz")["x"], np.load("segmented.npz")["x"]
# Every name that the manual or an error message offers for --skip-pass and --add-pass.
OPTIONAL_PASSES = [
    *("align_products", "choose_layouts", "copy_returned_factors", "drop_unused_rows"),
    *("eliminate_common_subexpressions", "find_bands", "fold_batch_norm", "fold_norms_of_few_rows"),
    *("fuse_attention", "fuse_horizontal", "halve_float8", "move_quantisers", "multiply_levels"),
    *("narrow_storage", "pair_products", "place_quantisers", "shorten_quantisers", "simplify_algebra"),
    *("simplify_reshapes", "split_chunks", "split_reduce", "stack_products", "tabulate_levels"),
]
EXTRA_PASSES = ["fold_norms", "fold_upsampling", "split_joined_images"]


def use_the_library():
    steering = {"skip_passes": OPTIONAL_PASSES, "add_passes": EXTRA_PASSES, "fallback": False}
    with passlens.compile("mlp.onnx", "cpu", "eager", inputs={"x": X}, **steering) as program:
        (result,) = program.run({"x": X}).values()
        assert len(program.sizes) == 1
        program.save("saved.plx")
    with passlens.load(path="saved.plx", threads=1) as loaded:
        assert isinstance(loaded, passlens.Program)
        np.testing.assert_array_equal(*loaded.run({"x": X}).values(), result)

    with passlens.compile("mlp.onnx", "cpu", "eager", dim_params={"batch": 4}, until="Mul_3", cache="cache") as part:
        assert [array.shape for array in part.run({"x": X}).values()] == [(4, 16)]

    with passlens.compile("segmented.onnx", "cpu", "eager", inputs={"x": ROWS}, cache="cache") as program:
        assert [array.shape for array in program.run({"x": np.abs(ROWS)}).values()] == [(6, 4)]

    (run,) = file.load("max-with-variants.passlens").runs
    assert (run.compiler.name, run.compiler.version, run.origin) == ("passlens", "0.2.0", "live")
    assert run.shapes == {"x": [4, 32]} and run.workload != file.load("quantised.passlens").runs[0].workload
    assert "too much shared memory" in {each.skip_kind for problem in run.problems for each in problem.candidates}


def use_the_commands_that_compile():
    grid = "--target cpu --dim-param batch=1,4 --precision native,fp16 --modes eager --cache cache"
    sweep = document(f"sweep mlp.onnx {grid} --max-latency 1s --max-error 1e-2 -o sweep.passlens")
    (table,) = sweep["deployment"]
    assert table.keys() >= {"advice", "best", "ties", "points"} and len(table["points"]) == 4
    for run in sweep["runs"]:
        assert run.keys() >= json.loads(Path("sizes.json").read_text())["runs"][0].keys()
        assert run["latency_ms"].keys() >= {"median", "noise", "p90", "p99"} and run["throughput"] > 0

    passlens_command("build mlp.onnx --winners sweep.passlens --precision native -o winners.plx")
    passlens_command("build mlp.onnx --target cpu --mode eager --dim-param batch=1,4 --cache cache -o built.plx")
    for name in ("winners", "built"):
        assert len(document(f"inspect {name}.plx")["sizes"]) == 2

    eager = "--target cpu --mode eager --inputs segmented.npz --cache cache"
    (run,) = document(f"profile segmented.onnx {eager} --add-pass fold_norms")["runs"]
    assert [segment["engine"] for segment in run["segments"]] == ["passlens", "onnxruntime", "passlens"]
    fields = {
        "nodes",
        "onnx_nodes",
        "time_us",
        "transfer_us",
        "transfer_bytes",
        "reasons",
        "guards",
        "shapes_from_data",
    }
    assert all(segment.keys() >= fields for segment in run["segments"])
    passlens_command(f"verify segmented.onnx {eager} --no-fallback", status=2)
    passlens_command(f"verify segmented.onnx {eager} --no-fallback --until Relu_2")

    (run,) = document("profile mlp.onnx --compiler onnxruntime:cpu --mode max --dim-param batch=4")["runs"]
    assert (run["compiler"]["name"], run["verification"]["status"]) == ("onnxruntime", "passed")
    passlens_command("profile mlp.onnx --compiler migraphx --compiler-path nowhere --dim-param batch=4", status=2)


def use_the_commands_that_read():
    assert "MatMul_0" in passlens_command("inspect mlp.onnx --graph")
    assert "Compress" in passlens_command("inspect segmented.onnx --inputs segmented.npz")
    assert "MatMul_0" in passlens_command("show sizes.passlens --layers --all")
    assert document("show sizes.passlens --max-latency 10ms --max-error 1e-5")["deployment"]
    assert "comparison_notes" in document("show onnxruntime.passlens tensorrt-python.log --same-work")
    logs = "migraphx.log trtexec-8.log tensorrt-python.log trtexec-10.log tensorrt-profile.json"
    assert [round(run["compile_s"], 3) for run in document(f"show {logs}")["runs"]] == [27.0, 10.0, 9.5, 10.0]

    (comparison,) = document("diff sizes.passlens onnxruntime.passlens --base-run 2 --run max")["comparisons"]
    assert comparison["same_work"] and comparison["layers"]
    same = document("diff sizes.passlens sizes.passlens --fail-on skipped=0 --fail-inconclusive")
    assert same["inconclusive"] == []

    charts = {"sizes": "deployment layers builds inference", "segmented": "segments"}
    tables = {"sizes": "deployment layers", "segmented": "segments host-nodes", "max-with-variants": "variants"}
    for profile, names in charts.items():
        for name in names.split():
            passlens_command(f"report {profile}.passlens -o chart.svg --chart {name} --max-latency 1s")
    for profile, names in tables.items():
        for name in names.split():
            passlens_command(f"report {profile}.passlens -o table.csv --table {name}")
    for path in Path().glob("*.passlens"):
        passlens_command(f"report {path} -o report.html")
    for view in ("layers", "deploy"):
        passlens_command(f"window sizes.passlens --screenshot window.png --view {view}")


use_the_library()
use_the_commands_that_compile()
use_the_commands_that_read()
