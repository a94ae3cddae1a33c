"""MIGraphX logs, opened as runs: the formats of other versions, and the ways in which a log is saved."""

import bz2
import gzip
import json
import lzma
import tracemalloc
from pathlib import Path

import pytest

from passlens.compilers.migraphx import reader
from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.analysis import kernels, tradeoff
from passlens.profile.analysis.deployment import Deployment, throughput
from passlens.profile.analysis.passes import pass_tree, remainder
from passlens.profile.record import Outcome, RunState
from passlens.profile.summary import summarise
from passlens_app.opening import is_model, open_runs
from tests.support import migraphx_logs as logs


def milliseconds(nodes):
    return {node.span.name: round(node.span.seconds * 1000) for node in nodes}


def test_passes_are_nested_and_nothing_counts_twice(read):
    (run,) = read(logs.log())
    assert run.compile_s == pytest.approx(27)
    top = {node.span.name: node for node in pass_tree(run)}
    assert milliseconds(top["optimize_module"].children) == {
        "simplify_reshapes": 100,
        "eliminate_convert": 20,
        "dead_code_elimination": 15,
        "simplify_algebra": 200,
        "eliminate_common_subexpression": 10,
        "propagate_constant": 250,
    }
    assert milliseconds(top["fuse_pointwise_reduce"].children) == {"fuse_pointwise": 100, "fuse_reduce": 50}
    assert milliseconds(top["gpu::fuse_mlir"].children) == {"dead_code_elimination": 4}
    assert not top["gpu::compile_ops"].children
    overlapping = {span.name: span.seconds for span in run.spans if span.lane != "main"}
    assert (overlapping["optimize_module"], overlapping["gpu::prepare_mlir"]) == pytest.approx((90, 0.012))


def test_problems_kernels_and_latency(read):
    (run,) = read(logs.log())
    gemm = run.problems[0]
    assert (gemm.name, len(gemm.candidates), gemm.winner.config) == ("gemm m384 n768 k768 f16", 12, logs.solution(3))
    assert (gemm.winner.time_us, gemm.candidates[0].time_us) == pytest.approx((20, 30))
    assert [candidate.config for _, candidate in kernels.skipped(run)] == [logs.solution(11)] * 3
    assert [(k.problem.name, k.launches, k.time_us) for k in kernels.kernel_summaries(run)[:2]] == [
        ("mlir_dot_add", 4, 1500),
        ("layernorm_kernel", 2, 500),
    ]
    assert (run.latency_us, run.latency.noise, run.state) == (2000, None, RunState.FINISHED)
    assert (run.target, run.hardware.units, run.model.name) == ("hip:gfx942", 304, "encoder.onnx")
    assert run.options == {"batch": "1", "precision": "fp16"}
    assert run.source.startswith("MIGraphX log run.log, 0 of ")


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True)).encode()


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "tabs as spaces": lambda text: text.expandtabs().encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "github": prefixed("build\tRun tests\t2026-05-01T10:00:00.1234567Z "),
    "jenkins": prefixed("[2026-05-01T10:00:00.123Z] "),
    "docker": prefixed("#12 34.56 "),
    "logger": prefixed("\x1b[32m2026-05-01 10:00:00.123456 [INFO] [compile_ops.cpp:271] \x1b[0m"),
    "joined lines": lambda text: text.replace("600ms\n", "600ms").replace("0.03ms\n", "0.03ms").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(read, way):
    (saved,), (clean,) = read(SAVED[way](logs.log())), read(logs.log())
    assert ", 0 of " in saved.source
    saved.source = clean.source
    assert saved == clean


def test_other_programs_lines_are_counted_and_change_nothing(read):
    strangers = "preprocess: 812ms\nresults:\nTotal time: 99ms\nload: 5ms, 3%\nZürich \udcff\n"
    text = logs.log(framed=False).replace("optimize_module: 600ms", strangers + "optimize_module: 600ms")
    (run,) = read((strangers + text).encode(errors="surrogateescape"))
    assert (run.compile_s, run.latency, run.launches) == (pytest.approx(27), None, [])
    assert ", 10 of " in run.source


def test_an_unfamiliar_pass_counts_where_the_pipeline_has_one(read):
    (run,) = read(logs.log().replace("gpu::lowering", "hoist_loops: 3000ms\ndead_code_elimination: 0ms\ngpu::lowering"))
    assert run.compile_s == pytest.approx(30)


def test_a_stated_compile_time_stands_and_leaves_out_quantising(read):
    text = logs.log().replace('module: "main"', 'Compilation time: 27100ms\nmodule: "main"')
    (run,) = read(text.replace("split_single", "truncate_float: 4000ms\nsplit_single"))
    assert (run.compile_s, remainder(run)) == pytest.approx((27.1, 0.1))


def test_what_a_lower_trace_level_lacks_is_unknown_with_its_setting(read):
    (counted,), (bare,) = read(logs.log(level=1)), read(logs.log(level=0, passes=False, skipped=4))
    assert [len(problem.candidates) for problem in counted.problems[:3]] == [12] * 3
    assert counted.problems[1].winner.config == logs.solution(5)
    assert not any(candidate.time_us for _, candidate in counted.candidates())
    assert "MIGRAPHX_TRACE_BENCHMARKING=2" in counted.unknown["configs and their times"]
    assert (len(kernels.skipped(counted)), len(kernels.skipped(bare))) == (3, 12)
    assert (bare.compile_s, bare.command_s) == (None, 28.94)
    assert "MIGRAPHX_TIME_PASSES=1" in bare.unknown["compile time"]


def test_a_precise_benchmark_replaces_the_coarse_one(read):
    (run,) = read(
        "Benchmarking gpu::mlir_op: 3 configs\n"
        "Problem: gfx1100\t48\t2\tconvfp16 -F 1 -f GNC01 -n 1 -c 12 -H 7 -W 7 -k 48 -y 1 -x 1\n"
        "Coarsely benchmarking solution: {tile: 4}\nPrepared benchmark solution: {tile: 4}\n0.5ms\n"
        "Coarsely benchmarking solution: 1, 2\nPrepared benchmark solution: 1, 2\n@0 = check_context\n0.9ms\n"
        "No binary for solution: {tile: 8}\n"
        "Precisely benchmarking solution: {tile: 4}\nPrepared benchmark solution: {tile: 4}\n0.4ms\n"
        "Fastest solution: {tile: 4}\nSkipped 1 configs for gpu::mlir_op\n"
    )
    (problem,) = run.problems
    assert problem.name == "conv 1x12x7x7 k48 1x1 fp16"
    assert [(c.config, c.time_us, c.outcome) for c in problem.candidates] == [
        ("{tile: 4}", 400, Outcome.MEASURED),
        ("1, 2", 900, Outcome.MEASURED),
        ("{tile: 8}", None, Outcome.COMPILE_ERROR),
    ]


def test_a_benchmark_that_throws_is_a_skip_with_its_message(read):
    (run,) = read(
        "Benchmarking fused_reduce: 3 configs\nCoarsely benchmarking solution: {algo: lane}\n"
        "Exception benchmarking fused_reduce solution {algo: lane}: launch: out of resources\n"
        "Coarsely benchmarking solution: {algo: wave}\n0.5ms\nFastest solution: {algo: wave}\n"
        "Skipped 1 configs for fused_reduce\n"
    )
    assert [(c.config, c.outcome, c.message) for c in run.problems[0].candidates] == [
        ("{algo: lane}", Outcome.LAUNCH_ERROR, "launch: out of resources"),
        ("{algo: wave}", Outcome.MEASURED, None),
        ("unnamed #3", Outcome.COMPILE_ERROR, None),
    ]


def test_the_passes_of_later_versions(read):
    later = "promote_storage_type: 1000ms\ndead_code_elimination: 0ms\ngpu::lowering"
    text = logs.log().replace("gpu::lowering", later)
    (run,) = read(
        text.replace("rewrite_quantization: 900ms", "gpu::lower_device_ops: 2000ms\nrewrite_quantization: 1ms")
    )
    assert (run.compile_s, ", 0 of " in run.source) == (pytest.approx(30), True)


@pytest.mark.parametrize(
    ("flags", "mode", "target"),
    [
        ("--gpu", "balanced", "hip"),
        ("--gpu-arch gfx950 --compile-mode 0", "eager", "hip:gfx950"),
        ("--compile-mode 100", "max", "hip"),
        ("--compile-mode balanced --exhaustive-tune", "max", "hip"),
        ("--compile-mode soon", "unknown", "hip"),
        ("--exhaustive-tune", "max", "hip"),
        ("--cpu", "balanced", "cpu"),
    ],
)
def test_the_command_gives_the_mode_and_the_target(read, flags, mode, target):
    (run,) = read(logs.log(level=1).replace("--fp16", flags))
    assert (run.mode, run.target) == (mode, target)


def test_debug_symbols_name_each_kernels_onnx_nodes(read):
    kernel = "gpu::code_object[code_object=8,symbol_name=add_kernel,](x) -> float_type, {4}, {1}"
    (run,) = read(
        f"@1 = {kernel} # /a/Add, /a/Relu: 0.25ms, 20%\n@2 = {kernel} # /b/Add, @output_0:y: 0.75ms, 70%\n"
        "Summary:\ngpu::code_object::add_kernel: 1ms / 2 = 0.5ms, 90%\nRate: 1 inferences/sec\nTotal time: 1ms\n"
    )
    assert [(launch.onnx_nodes, launch.time_us) for launch in run.launches] == [
        (["/a/Add", "/a/Relu"], 250),
        (["/b/Add"], 750),
    ]


def test_an_old_report(read):
    (run,) = read("Summary:\ngpu::convolution: 3.5ms, 70%\nload: 0.1ms, 1%\n\nRate: 250/sec\nTotal time: 4ms\n")
    assert [(launch.name, launch.time_us) for launch in run.launches] == [("gpu::convolution", 3500)]
    assert run.latency_us == 4000


@pytest.mark.parametrize("framed", [True, False])
def test_several_compiles_in_one_file(read, framed):
    runs = read(logs.log(framed=framed) + logs.log(kernels_ms=210_940, framed=framed))
    assert [(run.label, run.compile_s) for run in runs] == [
        ("run.log #1", pytest.approx(27)),
        ("run.log #2", pytest.approx(212)),
    ]


def test_a_log_cut_off_anywhere_never_gives_a_wrong_figure(read):
    text = logs.log(configs=3, winners=(1,))
    for end in range(text.index("split"), text.index("Percentiles") - 70, 7):
        (run,) = read(text[:end])
        assert run.state is RunState.CANCELLED
        assert run.compile_s in (None, pytest.approx(27))
        assert sum(node.span.seconds for node in pass_tree(run)) < 27.01
    packed = gzip.compress((text * 3).encode())
    assert read(packed[:-10])[-1].error == "the compressed file is damaged or cut short"


def test_a_large_log_streams_in_bounded_memory(read, tmp_path, monkeypatch):
    monkeypatch.setattr("passlens.compilers.migraphx.nesting._MAX_UNPLACED", 1000)
    bulk = "memory_coloring: 0.03ms\n" * 30_000 + f"@1 = {'x' * 200}\n" * 30_000 + "y" * 8_000_000 + "\n"
    (tmp_path / "big.log").write_text(logs.log().replace("gpu::compile_ops", bulk + "gpu::compile_ops"))
    fractions = []
    tracemalloc.start()
    (run,) = open_runs([tmp_path / "big.log"], fractions.append).runs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    assert run.compile_s == pytest.approx(27)
    assert fractions == sorted(fractions)
    assert (len(fractions) > 20, fractions[-1]) == (True, 1)


def test_what_exceeds_the_limits_is_said(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_COMPILES", 1)
    monkeypatch.setattr(reader, "MAX_RECORDS", 26)
    (run,) = read(logs.log() * 3)
    assert {"2 later compiles", "12 further candidates"} <= run.unknown.keys()


@pytest.mark.parametrize("contents", [b"", b"hello\nelapsed: 5ms\nTotal time: 3ms\n", bytes(range(256)) * 9])
def test_a_file_with_nothing_recognisable_says_how_to_record_a_log(read, contents):
    with pytest.raises(ProfileError, match=r"MIGRAPHX_TRACE_BENCHMARKING=2 migraphx-driver.*\n  trtexec"):
        read(contents)


def test_content_decides_where_the_name_does_not(small_model, tmp_path):
    model, log = Path(small_model).read_bytes(), logs.log().encode()
    files = {"a.onnx": b"text", "b.onnx.gz": gzip.compress(model), "c.bin": model, "d": b""}
    files |= {"e.log.gz": gzip.compress(log), "f": log, "g.1": gzip.compress(logs.log().encode("utf-16"))}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    file.save(open_runs([tmp_path / "f"]), tmp_path / "h.zip")
    assert [is_model(tmp_path / name) for name in (*files, "h.zip")] == [True] * 4 + [False] * 4
    assert summarise(open_runs([tmp_path / "h.zip"])) == summarise(open_runs([tmp_path / "f"]))


def test_several_logs_make_a_tradeoff_curve(passlens_command, tmp_path):
    paths = [tmp_path / "old.log", tmp_path / "new.log"]
    paths[0].write_text(logs.log())
    paths[1].write_text(logs.log(kernels_ms=210_940, latency=1.94))
    assert [point.run.label for point in tradeoff.pareto_front(tradeoff.points(open_runs(paths).runs))] == [
        "old.log",
        "new.log",
    ]
    runs = json.loads(passlens_command("show", *paths, "--json").stdout)["runs"]
    assert [run["latency_ms"]["median"] for run in runs] == [2, 1.94]


def test_a_reports_batch_size_counts_in_its_throughput(read):
    report = "Batch size: {}\nRate: 1/sec\nTotal time: 2ms\n"
    runs = read(report.format(8) + report.format(1))
    assert [throughput(run) for run in runs] == [4000, 500]
    assert [(offer.throughput, offer.compile_s) for offer in Deployment(runs).offers] == [(500, None), (4000, None)]


def test_a_precise_time_replaces_the_coarse_one_and_a_failed_launch_is_kept(read):
    lines = [
        "Benchmarking gpu::mlir_op: 3 configs",
        *["Benchmarking solution: x", "Coarse time: 0.5ms"],
        *["Benchmarking solution: y", "Benchmark failed: out of resources"],
        *["Benchmarking solution: z", "Coarse time: 0.25ms"],
        *["Precise solution: z", "Precise time: 0.125ms", "Fastest solution: z"],
        "Skipped 1 configs for gpu::mlir_op",
    ]
    (run,) = read("\n".join(lines))
    assert [(c.config, c.outcome, c.time_us, c.selected, c.message) for _, c in run.candidates()] == [
        ("x", Outcome.MEASURED, 500, False, None),
        ("y", Outcome.LAUNCH_ERROR, None, False, "out of resources"),
        ("z", Outcome.MEASURED, 125, True, None),
    ]


@pytest.mark.parametrize("line", ["Refined time: 0.5ms", "0.5ms", "new_pass: 500ms", "simplify_algebra: 0,5ms"])
def test_a_measurement_that_is_not_understood_is_counted_and_quoted(read, line):
    (plain,), (run,) = read(logs.log()), read(logs.log().replace("Summary:", f"{line}\nSummary:"))
    assert (plain.warnings, len(run.warnings)) == ([], 1)
    assert run.warnings[0].endswith(f"1 line that looks like a measurement. The first is: {line}")


def test_max_mode_without_exhaustive_tuning_says_what_it_left_out(read):
    alone, both = (
        read(logs.log().replace("--fp16", f"--compile-mode max {more}"))[0] for more in ("", "--exhaustive-tune")
    )
    assert ("rocMLIR's full space" in alone.warnings[0], both.warnings) == (True, [])


def test_compiles_of_the_provider_that_overlap_get_no_time(read):
    line = "2026-02-01 10:00:{} [V:onnxruntime:Default, migraphx_execution_provider.cc:9 f] Model Compile: {}\n"
    events = zip((10, 20, 25, 50), ("Begin", "Begin", "Complete", "Complete"), strict=True)
    runs = read("".join(line.format(*each) for each in events))
    assert [run.compile_s for run in runs] == [None, None]
    assert "overlaps" in runs[1].unknown["compile time"]


def test_the_compiles_of_onnx_runtimes_provider_are_timed_by_its_stamps(read):
    line = "2026-02-0{} [V:onnxruntime:Default, migraphx_execution_provider.cc:9 compile_program] Model Compile: {}\n"
    begin, end = line.format("1 23:59:50.250000000", "Begin"), line.format("2 00:00:02.750000000", "Complete")
    runs = read(begin + end + begin + "gpu::compile_ops: 100ms\n" + end + begin)
    assert [(run.state, run.compile_s, bool(run.spans)) for run in runs] == [
        (RunState.FINISHED, 12.5, False),
        (RunState.FINISHED, 12.5, True),
        (RunState.CANCELLED, None, False),
    ]
