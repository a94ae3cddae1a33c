"""Logs of a real migraphx-driver. What is read from each is compared with the log's own totals."""

import re

import pytest

from passlens.profile.analysis.kernels import kernel_sum_us
from passlens.profile.record import BEFORE_LANE, RunState, Verdict
from tests.support.paths import MIGRAPHX_LOGS

# The number of kernels that each log's program launches.
COMPILES = {
    "perf": 2,
    "perf-transformer": 14,
    "perf-fp16-detailed": 3,
    "perf-int8": 3,
    "perf-exhaustive": 1,
    "time-trace-3": 0,
    "compile-bf16": 0,
    "verify-failed": 0,
}


def text(name):
    return (MIGRAPHX_LOGS / f"{name}.log").read_text()


def unframed(name):
    """Returns the log without the driver's own lines, as a program that calls the library would print it."""
    return "".join(re.findall(r"(?m)^(?:\S.*(?:ms|%|configs|\))|Rate.*|Summary:)\n", text(name)))


@pytest.mark.parametrize("name", COMPILES)
def test_the_passes_add_up_to_the_commands_own_time(read, name):
    (run,) = read(text(name))
    assert (run.state, ", 0 of " in run.source) == (RunState.FINISHED, True)
    before = sum(span.seconds for span in run.spans if span.lane == BEFORE_LANE)
    assert 0.99 * run.command_s < before + run.compile_s < run.command_s
    assert not any("set MIGRAPHX" in advice for advice in run.unknown.values())


@pytest.mark.parametrize("name", COMPILES)
def test_launches_are_the_kernels_of_the_summary(read, name):
    (run,) = read(text(name))
    rows = re.findall(r"(?m)^gpu::.*: (\S+)ms / \d+ = ", text(name))
    assert len(run.launches) == COMPILES[name]
    assert (kernel_sum_us(run) or 0) == pytest.approx(sum(map(float, rows)) * 1e3, rel=1e-4)


def test_the_workload_and_the_compiler(read):
    (run,) = read(text("perf-transformer"))
    assert (run.model_name, run.shapes) == ("transformer.onnx", {"input_ids": [1, 128], "attention_mask": [1, 128]})
    assert (run.compiler.name, run.compiler.version, run.mode, run.target) == ("migraphx", "2.14.0", "balanced", "hip")


@pytest.mark.parametrize("name", ["perf-fp16-detailed", "perf-int8"])
def test_quantising_and_calibrating_are_no_part_of_the_compile(read, name):
    (run,), (alone,) = read(text(name)), read(text(name).partition("Compiling ... \n")[2])
    assert (run.compile_s, run.problems) == (alone.compile_s, alone.problems)
    assert [span.name for span in run.spans if span.lane == BEFORE_LANE] == ["quantising"]


def test_a_reduction_is_named_by_its_shapes(read):
    (run,) = read(text("perf-exhaustive"))
    problem = run.problems[0]
    assert (run.mode, problem.name, len(problem.candidates)) == ("max", "fused_reduce 4x256 to 4x1 float", 6)
    assert problem.winner is min(problem.candidates, key=lambda candidate: candidate.time_us)


def test_two_reports_with_no_frame_are_two_runs(read):
    names = ["perf-compiled", "perf-compiled", "perf-fp16-detailed", "perf"]
    runs, framed = read("".join(map(unframed, names))), [read(text(name))[0] for name in names]
    assert [(run.compile_s, run.latency, run.launches) for run in runs] == [
        (run.compile_s, run.latency, run.launches) for run in framed
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no-device", "get_device_id: No device"),
        ("unknown-operator", "Unknown operator: Det"),
        ("refused-argument", "Path does not exist: nothing.onnx"),
    ],
)
def test_a_failure_keeps_its_message(read, name, message):
    (run,) = read(text(name))
    assert (run.state, run.compile_s, run.error.endswith(message)) == (RunState.FAILED, None, True)


def test_a_pass_that_throws_is_named_and_the_earlier_ones_are_kept(read):
    start = text("perf").partition("gpu::lowering")[0]
    (run,) = read(f"{start}Error gpu::lowering: no such op\nterminate called after throwing\n  what():  no such op\n")
    assert (run.state, run.compile_s) == (RunState.FAILED, None)
    assert run.error == "MIGraphX stopped with: no such op (in the pass gpu::lowering)"
    assert "optimize_module" in [span.name for span in run.spans]


def test_a_log_that_lacks_any_of_its_passes_has_no_compile_time(read):
    lines = unframed("perf").partition("@0")[0].splitlines(keepends=True)
    assert read("".join(lines))[0].compile_s > 0
    for end in range(1, len(lines), 3):
        (run,) = read("".join(lines[:end]))
        assert (run.state, run.compile_s) == (RunState.CANCELLED, None)
    assert "begins after" in read("".join(lines[100:]))[0].unknown["compile time"]


def test_the_verdict_is_labelled_as_its_own(read):
    (failed,), (passed,) = read(text("verify-failed")), read(text("verify-passed"))
    assert (failed.verification.status, passed.verification.status) == (Verdict.FAILED, Verdict.PASSED)
    assert "RMS Error: 0.633874" in failed.verification.message
    assert "migraphx-driver verify" in passed.verification.reference


def test_a_program_that_was_loaded_compiled_says_so(read):
    (run,) = read(text("perf-compiled"))
    assert run.unknown["compile time"] == "the program was loaded already compiled"
