"""Advises ONNX Runtime's own settings, for a live run or for its profile or log."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.advice.rules.migraphx import model_cache
from passlens.profile.advice.rules.other_compilers import MOST, is_long, is_of, repeated_at_start, stage_share, took
from passlens.profile.analysis import kernels
from passlens.profile.record import Metric, Origin, Run, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

_CPU = "CPUExecutionProvider"
_COPIES = ("MemcpyToHost", "MemcpyFromHost")
_LEAST_ON_CPU = 0.1  # of kernel time; ONNX Runtime puts cheap work on shapes there on purpose
_BUSY_US = 1000.0  # a shorter inference has too little arithmetic for threads or the precision to matter
# The lower precision that each provider can be asked for, and how.
_PRECISIONS = {
    "cuda": ("tf32", "Leave the provider's option use_tf32 at its default."),
    "tensorrt": ("fp16", "Set the provider's option trt_fp16_enable."),
    "migraphx": ("fp16", "Set the provider's option migraphx_fp16_enable."),
}


def advise_onnx_runtime(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not is_of(run, "onnxruntime"):
        return
    yield from _keep_the_compile(run)
    yield from _leave_the_cpu(run)
    if run.origin is Origin.LIVE and run.latency:  # its files do not say how the session was set up
        yield from _optimise_fully(run)
        yield from _use_every_core(run)
        yield from _lower_the_precision(run)


def _keep_the_compile(run: Run) -> Iterator[Action]:
    provider, effects = run.options.get("provider"), [effect_on(run, Metric.COMPILE)]
    if provider == "migraphx" and is_long(run):
        yield model_cache(run)
    elif provider == "tensorrt" and is_long(run):
        how = "Set the provider's options trt_engine_cache_enable, trt_engine_cache_path and trt_timing_cache_enable."
        yield Action("tool_cache", "Keep an engine cache", repeated_at_start(run), effects, weight=0.9, how=how)
    elif provider in ("cpu", "cuda", "rocm") and (share := stage_share(run, Stage.OPTIMISE)) >= MOST:
        how = (
            "Set SessionOptions.optimized_model_filepath once, on the hardware that will serve. "
            "Later sessions load that file with ORT_DISABLE_ALL."
        )
        why = took(run, "Optimising and initialising the graph", Stage.OPTIMISE)
        yield Action("tool_save", "Save the optimised model", why, effects, weight=0.5 * share, how=how)


def _leave_the_cpu(run: Run) -> Iterator[Action]:
    total = kernels.kernel_sum_us(run)
    if run.options.get("provider", "cpu") == "cpu" or not total:
        return
    operators = {problem.id: problem.family for problem in run.problems}
    on_cpu = [launch for launch in run.launches if launch.provider == _CPU]
    copies = [launch for launch in run.launches if operators.get(launch.problem or "") in _COPIES]
    if not on_cpu or (share := sum(launch.time_us or 0.0 for launch in (*on_cpu, *copies)) / total) < _LEAST_ON_CPU:
        return
    by_operator: dict[str, float] = defaultdict(float)
    for launch in on_cpu:
        by_operator[operators.get(launch.problem or "", launch.name)] += launch.time_us or 0.0
    worst = max(by_operator, key=by_operator.__getitem__)
    text = (
        f"{units.counted(len(on_cpu), 'node')} fell back to the CPU provider, which{' with the copies' * bool(copies)} "
        f"takes {share:.0%} of kernel time; {worst} takes the most."
    )
    costliest = max(on_cpu, key=lambda launch: launch.time_us or 0.0)
    yield Action(
        "tool_fallback",
        f"Keep {worst} off the CPU",
        Finding(text, Evidence.KERNELS, problem=costliest.problem),
        [effect_on(run, Metric.LATENCY)],
        weight=share,
        how="Export it with an opset and types that the provider has a kernel for. "
        "A log made with log_severity_level = 0 lists where each node was placed.",
    )


def _optimise_fully(run: Run) -> Iterator[Action]:
    if run.mode != "max":
        level = (run.compiler.setting or "").partition(",")[0]
        why = Finding(f"ONNX Runtime ran at {level}, below its default level.")
        effects = [effect_on(run, Metric.LATENCY), effect_on(run, Metric.COMPILE)]
        how = "Leave SessionOptions.graph_optimization_level at ORT_ENABLE_ALL."
        weight = 0.3 if run.mode == "eager" else 0.1
        yield Action(
            "tool_mode", "Enable all graph optimisations", why, effects, {"mode": "max"}, weight=weight, how=how
        )


def _use_every_core(run: Run) -> Iterator[Action]:
    threads, cores = run.options.get("threads"), run.hardware and run.hardware.host_cores
    if run.on_cpu and threads and cores and 2 * threads <= cores and (run.latency_us or 0.0) >= _BUSY_US:
        why = Finding(f"The model ran on {units.counted(threads, 'thread')}, and the machine has {cores} cores.")
        effects, how = [effect_on(run, Metric.LATENCY)], "Raise SessionOptions.intra_op_num_threads."
        yield Action("tool_threads", "Use every core", why, effects, {"threads": None}, weight=0.4, how=how)


def _lower_the_precision(run: Run) -> Iterator[Action]:
    is_half = run.model and any("float16" in each.dtype for each in (*run.model.inputs, *run.model.outputs))
    found = _PRECISIONS.get(run.options.get("provider", ""))
    if found and run.precision == "native" and not is_half and (run.latency_us or 0.0) >= _BUSY_US:
        precision, how = found
        why = Finding(f"An inference takes {units.microseconds(run.latency_us)}, with no reduced precision enabled.")
        effects = [effect_on(run, Metric.LATENCY), effect_on(run, Metric.ERROR)]
        yield Action("tool_precision", f"Use {precision}", why, effects, {"precision": precision}, weight=0.3, how=how)
