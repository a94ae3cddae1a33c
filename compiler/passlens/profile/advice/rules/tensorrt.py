"""Advises TensorRT's own settings, in the words of the tool that wrote the log."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.advice.rules.other_compilers import MOST, is_of, stage_share, took
from passlens.profile.advice.tool_commands import logged_words, without_flags
from passlens.profile.analysis import kernels
from passlens.profile.record import Metric, Outcome, Run, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

_LEVEL, _DEFAULT_LEVEL = "--builderOptimizationLevel", 3
_LONG_BUILD_S = 60.0  # from here on, less than the default level is worth a try
_SHORT_US = 1000.0  # an inference this short may be limited by launching its kernels
_BUSY_US = 200.0  # a shorter inference has too little arithmetic for the precision to matter
_FIRST_WITH_TENSOR_CORES = 70  # a compute capability


class _Setting(NamedTuple):
    """How to make one change with each tool."""

    trtexec: str
    polygraphy: str
    api: str

    def how(self, run: Run) -> str:
        if run.command:
            return f"Add {self.trtexec} to trtexec."
        if "Polygraphy" in run.capabilities.latency_method:
            return f"Add {self.polygraphy} to polygraphy."
        return f"Use {self.api} of the builder's config, or trtexec's {self.trtexec}."

    def command(self, run: Run) -> list[str] | None:
        return _command(run, drop=self.trtexec.partition("=")[0], add=self.trtexec)


_TIMING_CACHE = _Setting(
    "--timingCacheFile=timing.cache",
    "--load-timing-cache timing.cache --save-timing-cache timing.cache",
    "set_timing_cache",
)
_FP16 = _Setting("--fp16", "--fp16", "set_flag(trt.BuilderFlag.FP16)")


def advise_tensorrt(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if is_of(run, "tensorrt"):
        yield from _keep_a_timing_cache(run)
        yield from _change_the_level(run)
        yield from _use_a_cuda_graph(run)
        yield from _lower_the_precision(run)
        yield from _raise_the_workspace(run)


def _keep_a_timing_cache(run: Run) -> Iterator[Action]:
    share = stage_share(run, Stage.BUILD)
    if share >= MOST and run.cache == "cold" and not run.options.keys() & {"timingCacheFile", "noBuilderCache"}:
        yield Action(
            "tool_cache",
            "Keep a timing cache",
            _generating(run, ", with no timing cache"),
            [effect_on(run, Metric.COMPILE)],
            command=_TIMING_CACHE.command(run),
            times=2,
            weight=0.7 * share,
            how=f"{_TIMING_CACHE.how(run)} From the second build on, the tactics in it are not timed again.",
        )


def _change_the_level(run: Run) -> Iterator[Action]:
    if not (found := re.fullmatch(r"builder optimization level (\d)", run.compiler.setting or "")):
        return
    level, share = int(found[1]), stage_share(run, Stage.BUILD)
    compile_s, latency = effect_on(run, Metric.COMPILE), effect_on(run, Metric.LATENCY)
    is_slow = level > _DEFAULT_LEVEL or (level == _DEFAULT_LEVEL and (run.compile_s or 0.0) >= _LONG_BUILD_S)
    if is_slow and share >= MOST:
        wanted, effects, weight = min(level - 1, _DEFAULT_LEVEL), [compile_s, latency], 0.4 * share
        why, cost = _generating(run, f", at optimisation level {level}"), "The latency may rise."
    elif level < _DEFAULT_LEVEL and run.latency:
        wanted, effects, weight = _DEFAULT_LEVEL, [latency, compile_s], 0.2
        why = Finding(
            f"The engine was built at optimisation level {level}, which times fewer tactics than the default."
        )
        cost = "The build takes longer."
    else:
        return
    command = _command(run, drop=_LEVEL, add=f"{_LEVEL}={wanted}")
    text, how = f"Build at optimisation level {wanted}", f"Set trtexec's {_LEVEL}. {cost}"
    yield Action("tool_mode", text, why, effects, command=command, weight=weight, how=how)


def _use_a_cuda_graph(run: Run) -> Iterator[Action]:
    if not (run.command and run.latency_us) or run.latency_us > _SHORT_US or "useCudaGraph" in run.options:
        return
    text = f"An inference takes only {units.microseconds(run.latency_us)}, and its kernels are launched one by one."
    # From version 11 on, trtexec uses a graph unless it is told not to.
    is_off = "noCudaGraph" in run.options
    yield Action(
        "tool_cuda_graph",
        "Launch with a CUDA graph",
        Finding(text, Evidence.KERNELS if run.launches else None),
        [effect_on(run, Metric.LATENCY)],
        command=_command(run, drop="--noCudaGraph") if is_off else _command(run, add="--useCudaGraph"),
        weight=0.3,
        how="In your own program, capture enqueueV3 in a CUDA graph, and replay that.",
    )


def _lower_the_precision(run: Run) -> Iterator[Action]:
    capability = run.target.partition("sm_")[2]
    has_tensor_cores = capability.isdecimal() and int(capability) >= _FIRST_WITH_TENSOR_CORES
    if run.precision not in ("native", "tf32") or (run.latency_us or 0.0) < _BUSY_US or not has_tensor_cores:
        return
    why = Finding(f"An inference takes {units.microseconds(run.latency_us)}, and the build enabled no 16-bit type.")
    # Version 11 has only strongly typed networks, which take their types from the model's file.
    if "stronglyTyped" in run.options or not re.match(r"[789]|10", run.compiler.version or ""):
        command = None
        how = "If the model is float32, convert it first: python -m modelopt.onnx.autocast --onnx_path MODEL."
    else:
        command, how = _FP16.command(run), _FP16.how(run)
    effects = [effect_on(run, Metric.LATENCY), effect_on(run, Metric.ERROR)]
    yield Action(
        "tool_precision",
        "Use fp16",
        why,
        effects,
        command=command,
        weight=0.4,
        how=f"{how} Check the results afterwards.",
    )


def _raise_the_workspace(run: Run) -> Iterator[Action]:
    starved = [pair for pair in kernels.skipped(run) if pair[1].outcome is Outcome.RESOURCE_LIMIT]
    pools = str(run.options.get("memPoolSize", "")).split(",")
    if not starved or not any(pool.startswith("workspace:") for pool in pools):
        return
    others = ",".join(pool for pool in pools if not pool.startswith("workspace:"))
    problem, candidate = starved[0]
    text = (
        f"The builder skipped {units.counted(len(starved), 'tactic')} for lack of workspace, which the command limits."
    )
    yield Action(
        "tool_workspace",
        "Lift the limit on the workspace",
        Finding(text, Evidence.SKIPPED, problem=problem.id, config=candidate.config),
        [effect_on(run, Metric.LATENCY)],
        command=_command(run, drop="--memPoolSize", add=others and f"--memPoolSize={others}"),
        weight=0.05,
        how="A skipped tactic may be the faster one, and would make the engine use more memory.",
    )


def _generating(run: Run, clause: str) -> Finding:
    return took(run, "Generating the engine", Stage.BUILD, clause=clause)


def _command(run: Run, drop: str = "", add: str = "") -> list[str] | None:
    words = logged_words(run, "trtexec")
    return words and [*without_flags(words, [drop]), *filter(None, [add])]
