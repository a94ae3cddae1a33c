"""Advises MIGraphX's own flags and variables, for a live run or a log."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.advice.rules.other_compilers import (
    MOST,
    if_live,
    is_long,
    is_of,
    repeated_at_start,
    stage_share,
    took,
)
from passlens.profile.advice.tool_commands import logged_words, with_variables, without_flags
from passlens.profile.analysis import kernels
from passlens.profile.record import Metric, Run, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

_PROBLEM_CACHE, _PARALLEL = "MIGRAPHX_PROBLEM_CACHE", "MIGRAPHX_GPU_COMPILE_PARALLEL"
_SKIP, _EXHAUSTIVE = "MIGRAPHX_SKIP_BENCHMARKING", "--exhaustive-tune"
_TRACING = {"MIGRAPHX_TIME_PASSES": "1", "MIGRAPHX_TRACE_BENCHMARKING": "2"}  # so that the next log can be compared
_MATMUL = re.compile(r"gemm|dot|convolution|attention")
_IGNORES_SKIP = re.compile(r"2\.(\d|1[0-4])\b")  # versions up to 2.14
_FEW_THREADS = 4  # a log does not say how many cores there are


def advise_migraphx(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not is_of(run, "migraphx"):
        return
    if run.target == "ref":
        yield from _leave_the_reference(run)
    elif run.target.startswith("hip") and not _is_loaded(run):
        yield from _keep_the_program(run)
        yield from _build_in_parallel(run)
        yield from _tune_less(run)
        yield from _speed_up_matmuls(run)


def model_cache(run: Run) -> Action:
    """Returns the action that keeps the compiled model of ONNX Runtime's MIGraphX provider."""
    how = "Set ORT_MIGRAPHX_MODEL_CACHE_PATH to a folder that exists. Later sessions load the compiled model from it."
    effects = [effect_on(run, Metric.COMPILE)]
    return Action("tool_model_cache", "Keep the compiled model", repeated_at_start(run), effects, weight=0.9, how=how)


def _is_loaded(run: Run) -> bool:
    """Returns whether the driver loaded a saved program. Flags for the compile do nothing to a compiled one."""
    words = without_flags(logged_words(run, "migraphx-driver") or [], [], ["--output", "-o"])
    return any(word.endswith(".mxr") for word in words)


def _leave_the_reference(run: Run) -> Iterator[Action]:
    if run.latency:
        why = Finding("The model ran on MIGraphX's reference target, which is made to check results and not for speed.")
        command, effects = _command(run, add=["--gpu"], drop=["--ref"]), [effect_on(run, Metric.LATENCY)]
        yield Action("tool_target", "Run it on the GPU", why, effects, command=command, how="Replace --ref by --gpu.")


def _keep_the_program(run: Run) -> Iterator[Action]:
    if not is_long(run):
        return
    if "ONNX Runtime" in (run.compiler.setting or ""):
        yield model_cache(run)
        return
    command, words = None, logged_words(run, "migraphx-driver")
    if words and words[1:2] in (["compile"], ["perf"], ["time"], ["run"]):
        flags = without_flags(words[2:], ["--detailed", "-d", "--binary"], ["--iterations", "-n", "--output", "-o"])
        command = with_variables([words[0], "compile", *flags, "--binary", "--output", "model.mxr"], _variables(run))
    if not (words and words[1:2] == ["compile"] and "binary" in run.options):  # that command saves it already
        yield Action(
            "tool_save",
            "Save the compiled program, and load it",
            _building(run) if stage_share(run, Stage.BUILD) >= MOST else repeated_at_start(run),
            [effect_on(run, Metric.COMPILE)],
            command=command,
            weight=0.4,
            how="The driver saves it with compile --binary --output FILE.mxr. Load it with migraphx.load.",
        )


def _build_in_parallel(run: Run) -> Iterator[Action]:
    threads, share = str(run.options.get(_PARALLEL) or run.options.get("jobs")), stage_share(run, Stage.BUILD)
    cores = (run.hardware and run.hardware.host_cores) or _FEW_THREADS
    if share < MOST or not threads.isdecimal() or not 0 < int(threads) < cores:
        return
    yield Action(
        "tool_parallel",
        "Let MIGraphX build on every core",
        _building(run, f", on {units.counted(int(threads), 'thread')}"),
        [effect_on(run, Metric.COMPILE)],
        if_live(run, jobs=None),
        _command(run, variables={_PARALLEL: None}),
        weight=share * (1 - int(threads) / cores),
        how=f"Unset {_PARALLEL}.",
    )


def _tune_less(run: Run) -> Iterator[Action]:
    tuned = [problem for problem in run.problems if len(problem.candidates) > 1]
    if not tuned or (share := stage_share(run, Stage.BUILD)) < MOST:
        return
    configs, compile_s = sum(len(problem.candidates) for problem in tuned), effect_on(run, Metric.COMPILE)
    why = _building(run, f", for {configs:,} configs of {units.counted(len(tuned), 'tuning problem')}")
    weight = share * (configs - len(tuned)) / kernels.candidate_count(run)
    if _PROBLEM_CACHE not in run.options:
        command = _command(run, variables={_PROBLEM_CACHE: "problems.json"})
        how = f"Set {_PROBLEM_CACHE} to a JSON file. From the second compile on, only the winners are built."
        yield Action(
            "tool_cache", "Keep a problem cache", why, [compile_s], command=command, times=2, weight=weight, how=how
        )
    effects = [compile_s, effect_on(run, Metric.LATENCY)]
    if run.mode == "max":
        command = _command(run, drop=[_EXHAUSTIVE], drop_with_values=["--compile-mode"])
        how = f"Leave out {_EXHAUSTIVE}, and compare the latency, which may rise."
        changes = if_live(run, mode="balanced")
        yield Action(
            "tool_mode", "Use the default tuning", why, effects, changes, command, weight=0.8 * weight, how=how
        )
    elif run.mode == "balanced" and not _IGNORES_SKIP.match(run.compiler.version or ""):
        command, changes = _command(run, variables={_SKIP: "1"}), if_live(run, mode="eager")
        how = f"Set {_SKIP}=1. Each problem then takes its first config, so the latency may rise."
        yield Action(
            "tool_mode", "Skip tuning while you develop", why, effects, changes, command, weight=0.5 * weight, how=how
        )


def _speed_up_matmuls(run: Run) -> Iterator[Action]:
    matmuls = [launch.time_us or 0.0 for launch in run.launches if _MATMUL.search(launch.name)]
    total = kernels.kernel_sum_us(run)
    if not (total and run.latency) or (share := sum(matmuls) / total) < MOST:
        return
    why = Finding(f"Matmuls and convolutions take {share:.0%} of kernel time.", Evidence.KERNELS)
    latency = effect_on(run, Metric.LATENCY)
    if run.precision == "native":
        command, changes = _command(run, add=["--fp16"]), if_live(run, precision="fp16")
        how = "If the model is float32, add --fp16, and check the results afterwards."
        effects = [latency, effect_on(run, Metric.ERROR)]
        yield Action("tool_precision", "Use fp16", why, effects, changes, command, weight=0.4 * share, how=how)
    if run.mode in ("eager", "balanced"):
        command = _command(run, [_EXHAUSTIVE], drop_with_values=["--compile-mode"], variables={_SKIP: None})
        effects, changes = [latency, effect_on(run, Metric.COMPILE)], if_live(run, mode="max")
        how = f"Add {_EXHAUSTIVE}. It times every config, so the compile takes many times longer."
        yield Action(
            "tool_exhaustive", "Tune exhaustively", why, effects, changes, command, weight=0.1 * share, how=how
        )


def _building(run: Run, clause: str = "") -> Finding:
    return took(run, "Building and tuning kernels", Stage.BUILD, clause=clause)


def _variables(run: Run) -> dict[str, str]:
    return {name: str(value) for name, value in run.options.items() if name.startswith("MIGRAPHX_")}


def _command(
    run: Run,
    add: Sequence[str] = (),
    drop: Sequence[str] = (),
    drop_with_values: Sequence[str] = (),
    variables: Mapping[str, str | None] | None = None,
) -> list[str] | None:
    """Returns a log's command with these changes. A variable that is None is left out."""
    if (words := logged_words(run, "migraphx-driver")) is None:
        return None
    changed = {**_TRACING, **_variables(run), **(variables or {})}
    kept = {name: value for name, value in changed.items() if value is not None}
    return with_variables([*without_flags(words, drop, drop_with_values), *add], kept)
