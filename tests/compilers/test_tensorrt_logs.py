"""TensorRT's logs and exports, opened as runs."""

import gzip
import re
import tracemalloc

import pytest

from passlens.errors import ProfileError
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.analysis.passes import pass_tree
from passlens.profile.record import Outcome, RunState
from passlens_app.opening import is_model, open_runs
from tests.support import tensorrt_logs as logs


def tree(nodes):
    return [(node.span.name, node.span.seconds, *tree(node.children)) for node in nodes]


@pytest.mark.parametrize("version", [8, 10])
def test_a_trtexec_log(read, version):
    (run,) = read(logs.trtexec(version))
    assert (run.state, run.compile_s, run.latency_us, run.cache) == (RunState.FINISHED, 10, 50, "cold")
    assert (run.compiler.name, run.target, run.hardware.device) == ("tensorrt", "cuda:sm_86", "NVIDIA A10")
    assert (run.model_name, run.shapes, run.precision) == ("net.onnx", {"x": [1, 1, 8, 8]}, "fp16")
    assert run.mode == {8: "balanced", 10: "max"}[version]
    single, half = run.problems[:2]
    assert [(c.config, c.time_us, c.outcome, c.selected) for c in single.candidates + half.candidates] == [
        ("CaskConvolution conv_a 0xaa", 40, Outcome.MEASURED, False),
        ("CaskConvolution conv_b 0xbb", 30, Outcome.MEASURED, True),
        ("CaskFlattenConvolution", None, Outcome.PRUNED, False),
        ("CaskConvolution conv_c 0xffffffffffffffff", 10, Outcome.MEASURED, True),
        ("CaskConvolution 0xdd", None, Outcome.RESOURCE_LIMIT, False),
        ("CaskConvolution 0xee", None, Outcome.COMPILE_ERROR, False),
    ]
    assert half.candidates[2].reason == "exception no such kernel"
    assert (single.uses, half.uses, run.launches[0].problem) == (0, 1, half.id)
    assert [launch.time_us for launch in run.launches] == pytest.approx([12, 28])
    assert [launch.onnx_nodes for launch in run.launches] == [["/stem/Conv", "/stem/Relu"], []]


def test_phases_nest_and_each_strategy_counts(read):
    (run,) = read(logs.trtexec())
    layers = (logs.CONV, 3), (logs.HEAD, 4, ("subgraph compilation", 3.5))
    assert tree(pass_tree(run)) == [
        ("graph construction", 0.5),
        ("engine generation", 8, ("graph optimization", 0.25), ("formats and tactics selection", 7.5, *layers)),
        ("engine generation", 1, ("graph optimization", 0.25), ("formats and tactics selection", 0.5)),
    ]
    (inner,) = (problem for problem in run.problems if problem.name.startswith("/head/Gemm"))
    assert (inner.winner.config, inner.winner.time_us, len(inner.candidates)) == ("gemm_a #7", 20, 2)


def test_a_python_program_that_builds_twice(read):
    runs = read(logs.python_builder() + "engine saved\n" + logs.python_builder())
    assert [(run.state, run.compile_s, len(run.problems)) for run in runs] == [(RunState.FINISHED, 9.5, 3)] * 2
    assert "trtexec" in runs[0].unknown["latency"]


def test_a_python_build_of_version_8_that_is_not_verbose_has_ended_but_has_no_time(read):
    (run,) = read("[TRT] [I] Local timing cache in use.\n[TRT] [I] [MemUsageStats] Peak memory usage\n")
    assert (run.state, run.compile_s, "VERBOSE" in run.unknown["compile time"]) == (RunState.FINISHED, None, True)


def test_a_log_that_is_not_verbose_says_what_would_record_more(read):
    (run,) = read("".join(line for line in logs.trtexec().splitlines(keepends=True) if "[V]" not in line))
    assert (run.compile_s, "--verbose" in run.unknown["tuning problems"]) == (10, True)
    assert [candidate.outcome for _, candidate in run.candidates()] == [Outcome.RESOURCE_LIMIT, Outcome.COMPILE_ERROR]


def test_a_failure_keeps_its_message(read):
    start = logs.trtexec().partition("[03/04/2026-10:00:00] [I] Finished")[0]
    errors = "[03/04/2026-10:00:00] [E] [TRT] No importer for op: Det\n[03/04/2026-10:00:00] [E] Engine set up failed\n"
    (run,) = read(f"{start}{errors}&&&& FAILED TensorRT.trtexec [TensorRT v100300] # {logs.COMMAND}\n")
    assert (run.state, run.error) == (RunState.FAILED, "TensorRT stopped with: No importer for op: Det")


SAVED = {
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "coloured": lambda text: text.replace("[V]", "\x1b[2m[V]\x1b[0m").encode(),
    "github": lambda text: "".join(f"job\tstep\t2026-05-01T10:00:00.12Z {line}\n" for line in text.split("\n")[:-1]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED[way](logs.trtexec())) == read(logs.trtexec())


def test_a_log_cut_off_anywhere_never_gives_a_wrong_figure(read):
    text = logs.trtexec().replace("[E]", "[W]")
    for end in range(text.index("\n"), text.index("&&&& PASSED"), 13):
        (run,) = read(text[:end])
        assert run.state is RunState.CANCELLED
        assert (run.compile_s, run.latency_us) in [(None, None), (10, None), (10, 50)]
        assert {candidate.time_us for _, candidate in run.candidates()} <= {None, 10, 20, 30, 40}


def test_a_large_log_streams_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("passlens.compilers.tensorrt.reader.MAX_RECORDS", 500)
    line = "[03/04/2026-10:00:00] [V] [TRT] Tactic: {} Time: 0.5\n"
    start, chose, end = logs.trtexec().partition("[03/04/2026-10:00:00] [V] [TRT] >>>")
    (tmp_path / "big.log").write_text(start + "".join(map(line.format, range(1000, 21_000))) + chose + end)
    tracemalloc.start()
    (run,) = open_runs([tmp_path / "big.log"]).runs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 4e6, run.compile_s) == (True, 10)
    assert any(what.endswith("further candidates") for what in run.unknown)


@pytest.mark.parametrize("names", ["profile layers", "layers profile", "log profile layers", "layers log profile"])
def test_exports_join_each_other_and_their_log(tmp_path, names):
    files = {"log": logs.trtexec(), "profile": logs.exported_profile(), "layers": logs.exported_layers()}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-16")
    assert not is_model(tmp_path / "layers")
    (run,) = open_runs([tmp_path / name for name in names.split()]).runs
    assert [(launch.time_us, launch.onnx_nodes) for launch in run.launches] == [
        (12.5, ["/stem/Conv", "/stem/Relu"]),
        (27.5, ["/head/Gemm", "/head/Softmax[0]"]),
    ]
    assert run.compile_s == (10 if "log" in names else None)


def test_two_exported_profiles_stay_two_runs(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(logs.exported_profile())
    assert [run.label for run in open_runs([tmp_path / "a", tmp_path / "b"]).runs] == ["a", "b"]


@pytest.mark.parametrize("text", [logs.exported_layers()[:-30], logs.exported_profile().replace("0.0125", '"fast"')])
def test_a_damaged_export_says_so(read, text):
    with pytest.raises(ProfileError, match="cut short, damaged"):
        read(text)


def open_texts(folder, *texts):
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)
    return open_runs([folder / str(number) for number in range(len(texts))]).runs


def with_line(text, before="[03/04/2026-10:00:00] [I] Engine built"):
    return logs.trtexec().replace(before, f"[03/04/2026-10:00:00] [I] {text}\n{before}")


def test_tactics_with_settings_before_their_number_are_timed(read):
    text = logs.trtexec().replace("conv_b Tactic", "conv_b numSplitK: 2 numBuffers: 1 Tactic")
    (run,) = read(text)
    winner = run.problems[0].winner
    assert (winner.config, winner.time_us) == ("CaskConvolution conv_b numSplitK=2 numBuffers=1 0xbb", 30)
    assert run.warnings == []


@pytest.mark.parametrize(
    "line", ["Tactic 0x5 (new form) Time: 0.5", "Weights refitted in 2.5 seconds.", "Tactic: 0x5 Time: 0,5"]
)
def test_a_measurement_that_is_not_understood_is_counted_and_quoted(read, line):
    ((warning,),) = (run.warnings for run in read(with_line(line)))
    assert ("1 line that looks like a measurement" in warning, warning.endswith(line)) == (True, True)


def test_a_loaded_engine_has_no_known_precision_or_mode(read):
    lines = [line for line in logs.trtexec().splitlines() if "[TRT]" not in line and "Engine built" not in line]
    (run,) = read("\n".join(lines).replace("--onnx=/models/net.onnx --fp16", "--loadEngine=net.plan"))
    assert (run.mode, run.precision, run.compiler.setting, run.latency_us) == ("unknown", None, None, 50)
    assert "precision and optimization level" in run.unknown


@pytest.mark.parametrize(
    ("line", "cache"),
    [
        ("Loaded 4096 bytes of timing cache from t.cache", "warm"),
        ("Loaded 4096 bytes of cache from file: t.cache", "warm"),
        ("Loaded 0 bytes of cache from file: t.cache", "cold"),
    ],
)
def test_a_loaded_timing_cache_makes_a_build_warm(read, line, cache):
    (run,) = read(with_line(line, "[03/04/2026-10:00:00] [I] Finished parsing"))
    assert run.cache == cache


@pytest.mark.parametrize(
    ("flag", "precision", "graph"), [("", "tf32", True), ("--noTF32 --noCudaGraph", "native", False)]
)
def test_version_11_is_strongly_typed_and_uses_a_cuda_graph(read, flag, precision, graph):
    text = logs.trtexec().replace("FP32+FP16", "Strongly Typed").replace("10.3.0", "11.0.0").replace("--fp16", flag)
    (run,) = read(text)
    assert (run.precision, "useCudaGraph" in run.options) == (precision, graph)
    assert ("CUDA graph" in run.capabilities.latency_method) == graph


@pytest.mark.parametrize("weight", ["stem.weight", "onnx::Conv_12", "dense/kernel:0", "517", "W"])
def test_a_weight_in_a_layers_name_is_no_node(read, weight):
    (run,) = read(logs.exported_profile().replace(logs.CONV, f"{weight} + QuantizeLinear_1 + Conv_2"))
    assert run.launches[0].onnx_nodes == ["QuantizeLinear_1", "Conv_2"]
    assert layer_tree(run).by_path[("Conv_2",)].time_us == 12.5


@pytest.mark.parametrize("time", ["0.04 us", "0.04us", "3.40282e+38", "0,04"])
def test_a_tactics_time_in_another_form_is_reported_and_not_misread(read, time):
    text, count = re.subn(r"(Tactic Name: conv_a .* Time: )\S+", rf"\g<1>{time}", logs.trtexec())
    (run,) = read(text)
    assert (count, [each.time_us for each in run.problems[0].candidates]) == (1, [30, None])
    assert run.warnings[0].endswith(f"Time: {time}")


def test_an_error_keeps_the_layer_that_it_begins_with(read):
    (run,) = read("INFO Local timing cache in use\nERROR conv1: its weights have the wrong size\n")
    assert run.error == "TensorRT stopped with: conv1: its weights have the wrong size"


@pytest.mark.parametrize(
    "prefix",
    [
        "[{0}] ",
        "",
        "[TRT] ",
        "INFO:root:",
        "2026-03-04 10:00:00,5 - app - DEBUG - ",
        "2026-03-04 10:00:00,5 - DEBUG - app - ",
        "2026-03-04 10:00:00,5 DEBUG app.trt: ",
        "2026-03-04 10:00:00.500 | DEBUG    | __main__:<module>:12 - ",
        "I0304 10:00:00.500000 77 logging.cc:49] ",
        "DEBUG:torch_tensorrt [TensorRT Conversion Context]:",
        "DEBUG: [Torch-TensorRT TorchScript Conversion Context] - ",
    ],
)
def test_a_programs_own_logger_may_give_any_prefix(read, prefix):
    text = re.sub(r"(?m)^\S+ \[TRT\] \[(\w)\] ", lambda found: prefix.format(found[1]), logs.python_builder())
    (run,), (expected,) = read(text), read(logs.python_builder())
    assert (run.state, run.compile_s, run.warnings) == (RunState.FINISHED, 9.5, [])
    assert (run.problems, run.spans, run.unknown) == (expected.problems, expected.spans, expected.unknown)


def test_another_programs_levels_make_no_tensorrt_log(read):
    with pytest.raises(ProfileError, match="holds no line"):
        read("[I] Model: net.onnx\n[E] Out of memory after 3 s\n")


def test_polygraphys_builds(read):
    runs = read(logs.POLYGRAPHY * 2)
    assert [(run.state, run.compile_s, run.latency_us, run.precision, run.warnings) for run in runs] == [
        (RunState.FINISHED, 7.25, 1500, "fp16", [])
    ] * 2
    assert [(run.compiler.version, run.model_name) for run in runs] == [("10.3.0", "net.onnx")] * 2
    assert "Polygraphy" in runs[0].capabilities.latency_method
    (cut,) = read(logs.POLYGRAPHY.partition("[I] Finished")[0])
    assert (cut.state, cut.compile_s) == (RunState.CANCELLED, None)


def test_exported_times_alone(read):
    (run,) = read(logs.exported_times([0.25, 0.5, 2]))
    assert (run.latency.rounds, run.latency_us, run.compile_s) == ([[250, 500, 2000]], 500, None)


def test_exported_times_join_their_log_without_the_warm_up(tmp_path):
    log = with_line("Timing trace has 3 queries over 1 s")
    (run,) = open_texts(tmp_path, log, logs.exported_times([9, 9, 9, 9, 0.04, 0.05, 0.1]), logs.exported_profile())
    assert (run.latency.rounds, run.compile_s, run.launches[0].time_us) == ([[40, 50, 100]], 10, 12.5)


def test_exported_times_of_another_run_stay_apart(tmp_path):
    assert [run.latency_us for run in open_texts(tmp_path, logs.trtexec(), logs.exported_times([3]))] == [50, 3000]


def test_other_programs_times_and_errors_around_trtexec_are_not_its_own(read):
    (run,) = read(f"Downloaded in 3 s\n{logs.trtexec()}ERROR: upload failed after 2 s\n")
    assert (run.state, run.warnings) == (RunState.FINISHED, [])
