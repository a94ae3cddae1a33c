"""TensorRT's logs and exports, opened as runs."""

import gzip
import tracemalloc

import pytest

import tensorrt_logs as logs
from passlens.errors import ProfileError
from passlens.profile.passes import pass_tree
from passlens.profile.record import Outcome, RunState
from passlens_app.opening import is_model, open_runs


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
