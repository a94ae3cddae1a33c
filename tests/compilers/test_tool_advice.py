"""Advice for MIGraphX, TensorRT and ONNX Runtime is in that tool's own flags and variables."""

import json

import pytest

from passlens.profile.advice import advise
from passlens.profile.record import RunState, Timing
from tests.support import migraphx_logs, tensorrt_logs

MIGRAPHX = "migraphx-driver perf /models/encoder.onnx --fp16 --batch 1"
TRACING = "env MIGRAPHX_TIME_PASSES=1 MIGRAPHX_TRACE_BENCHMARKING=2"
TRTEXEC = tensorrt_logs.COMMAND


def actions(run):
    return {action.kind: action for action in advise(run, [run]).actions}


def commands(run):
    return {kind: action.command and " ".join(action.command) for kind, action in actions(run).items()}


def test_a_migraphx_log_gets_its_own_command_with_one_change(read):
    (run,) = read(migraphx_logs.log())
    assert commands(run) == {
        "tool_cache": f"{TRACING} MIGRAPHX_PROBLEM_CACHE=problems.json {MIGRAPHX}",
        "tool_mode": f"{TRACING} MIGRAPHX_SKIP_BENCHMARKING=1 {MIGRAPHX}",
        "tool_save": "migraphx-driver compile /models/encoder.onnx --fp16 --batch 1 --binary --output model.mxr",
        "tool_exhaustive": f"{TRACING} {MIGRAPHX} --exhaustive-tune",
    }
    best = advise(run, [run]).actions[0]
    assert (best.kind, best.times, best.expected, best.can_try) == ("tool_cache", 2, None, False)
    assert best.why.text == (
        "Building and tuning kernels took 96% of this compile of 27.0 s, for 36 configs of 3 tuning problems."
    )


def test_migraphx_is_not_told_what_it_has_or_would_ignore(read):
    (exhaustive,) = read(migraphx_logs.log().replace("--fp16", "--exhaustive-tune"))
    found = commands(exhaustive)
    assert "tool_exhaustive" not in found
    assert found["tool_mode"] == f"{TRACING} migraphx-driver perf /models/encoder.onnx --batch 1"
    assert found["tool_precision"].endswith("--exhaustive-tune --batch 1 --fp16")
    (old,) = read(migraphx_logs.log().replace("2.15.0", "2.14.0"))
    assert "tool_mode" not in actions(old)
    (quick,) = read(migraphx_logs.log(kernels_ms=100))
    assert list(actions(quick)) == ["tool_exhaustive"]


def test_migraphx_on_one_thread_is_told_to_use_all(read):
    (run,) = read(migraphx_logs.log(level=0))
    assert "tool_parallel" not in actions(run)
    run.options["MIGRAPHX_GPU_COMPILE_PARALLEL"] = "1"
    assert commands(run)["tool_parallel"] == f"{TRACING} {MIGRAPHX}"


def test_a_log_cannot_offer_another_program_for_pasting(read):
    (run,) = read(tensorrt_logs.trtexec().replace("# trtexec", "# /opt/other"))
    assert set(commands(run).values()) == {None}
    (run,) = read(tensorrt_logs.trtexec().replace("# trtexec", "# /downloads/trtexec"))
    assert {command.split()[0] for command in commands(run).values()} == {"trtexec"}


def test_a_trtexec_log_gets_its_own_command_with_one_change(read):
    (run,) = read(tensorrt_logs.trtexec())
    assert commands(run) == {
        "tool_cache": f"{TRTEXEC} --timingCacheFile=timing.cache",
        "tool_mode": f"{TRTEXEC} --builderOptimizationLevel=3",
        "tool_cuda_graph": f"{TRTEXEC} --useCudaGraph",
    }


def test_trtexec_is_not_told_what_it_has(read):
    flags = "--timingCacheFile=a.cache --useCudaGraph --builderOptimizationLevel=5 --memPoolSize=workspace:1,dlaSRAM:2"
    (run,) = read(tensorrt_logs.trtexec().replace("--verbose", flags))
    found = commands(run)
    assert found.keys() == {"tool_mode", "tool_workspace"}
    assert "Level=5" not in found["tool_mode"]
    assert "workspace" not in found["tool_workspace"]
    assert found["tool_workspace"].endswith(" --memPoolSize=dlaSRAM:2")


@pytest.mark.parametrize(("version", "has_flags"), [("10.3.0", True), ("11.0.0", False)])
def test_tensorrt_11_has_no_fp16_flag_and_uses_a_cuda_graph_already(read, version, has_flags):
    log = tensorrt_logs.trtexec().replace(" --fp16", "").replace("FP32+FP16", "FP32").replace("10.3.0", version)
    (run,) = read(log.replace("median = 0.05 ms", "median = 0.5 ms"))
    precision = actions(run)["tool_precision"]
    assert ("--fp16" in (precision.command or ()), "modelopt" in precision.how) == (has_flags, not has_flags)
    assert ("tool_cuda_graph" in actions(run)) == has_flags


@pytest.mark.parametrize(
    ("log", "setting"),
    [
        (tensorrt_logs.POLYGRAPHY.replace("Global", "Local"), "--save-timing-cache"),
        (tensorrt_logs.python_builder(), "set_timing_cache"),
    ],
    ids=["polygraphy", "python"],
)
def test_the_timing_cache_is_named_as_the_logs_tool_names_it(read, log, setting):
    action = actions(*read(log))["tool_cache"]
    assert action.command is None
    assert setting in action.how


def test_nodes_that_fell_back_to_the_cpu_provider_are_named(read):
    def event(name, start, length, category="Node", **details):
        return {"cat": category, "tid": 1, "dur": length, "ts": start, "ph": "X", "name": name, "args": details}

    def node(operator, start, length, provider):
        return event(
            f"{operator}_0_kernel_time", start, length, op_name=operator, provider=f"{provider}ExecutionProvider"
        )

    nodes = [node("Conv", 1, 60, "CUDA"), node("MemcpyToHost", 61, 10, "CUDA"), node("Det", 71, 30, "CPU")]
    (run,) = read(json.dumps([*nodes, event("model_run", 0, 102, "Session")]))
    (action,) = actions(run).values()
    assert action.text == "Keep Det off the CPU"
    assert "with the copies takes 40% of kernel time" in action.why.text


def test_a_live_onnx_runtime_run_is_changed_through_passlens(profile, small_model):
    run = profile("onnxruntime", small_model, mode="eager", threads=1, dim_params={"rows": 5})
    run.state, run.compile_s, run.latency = RunState.FINISHED, 0.01, Timing([[2000.0]])
    run.hardware.host_cores = 8
    found = actions(run)
    assert {kind: action.changes for kind, action in found.items()} == {
        "tool_mode": {"mode": "max"},
        "tool_threads": {"threads": None},
    }
    assert "ORT_ENABLE_ALL" in found["tool_mode"].how


def test_migraphx_on_its_reference_target_is_sent_to_the_gpu(read):
    (run,) = read(migraphx_logs.log().replace("--fp16", "--ref"))
    run.target = "ref"  # as its passes would say
    assert commands(run) == {"tool_target": f"{TRACING} migraphx-driver perf /models/encoder.onnx --batch 1 --gpu"}


def test_a_saved_migraphx_program_gets_no_flags_for_its_compile(read):
    (run,) = read(migraphx_logs.log(kernels_ms=100).replace("encoder.onnx --fp16", "encoder.mxr"))
    assert actions(run) == {}
