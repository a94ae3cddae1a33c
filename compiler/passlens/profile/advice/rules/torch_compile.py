"""Advises PyTorch's own remedies for a run of torch.compile, live or from its trace."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.advice.rules.caching import FOLDER
from passlens.profile.advice.rules.other_compilers import MOST, if_live, is_long, is_of, stage_share, took
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.analysis.repeated_blocks import grouped_blocks
from passlens.profile.record import Effect, Metric, Origin, Run, Stage
from passlens.profile.record.frames import Fallback, Frame
from passlens.profile.text import frame_notes, units
from passlens.profile.text.findings import Evidence, Finding

_NOTABLE = 0.1  # of a compile or an inference
_LEAST_BLOCKS = 4
_SIZE_GUARD = re.compile(r"tensor '(.+?)' size mismatch at index (\d+)")


def advise_torch(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not is_of(run, "torch"):
        return
    yield from _remove_a_break(run)
    yield from _avoid_recompiles(run)
    yield from _use_cuda_graphs(run)
    yield from _lower_the_precision(run)
    if run.mode == "eager" and run.latency:
        why = Finding("This run left Inductor out, so each operator runs as a kernel of its own.")
        effects, how = (
            [effect_on(run, Metric.LATENCY), effect_on(run, Metric.COMPILE)],
            "Pass no backend to torch.compile.",
        )
        yield Action("tool_mode", "Compile with Inductor", why, effects, {"mode": "balanced"}, weight=0.3, how=how)
    if run.mode != "eager" and is_long(run):
        yield from _keep_the_cache(run)
        yield from _tune_less(run)
        yield from _compile_one_block(run)


def _remove_a_break(run: Run) -> Iterator[Action]:
    if breaks := frame_notes.graph_breaks(run):
        _, first = breaks[0]
        why = f"Python runs between compiled graphs, because of {frame_notes.breaks_note(run)}."
        hint = first.hint and f"PyTorch's hint: {first.hint.rstrip('.')}."
        how = " ".join(filter(None, [hint, "torch.compile(model, fullgraph=True) makes every break an error."]))
        text = f"Remove the graph break at {first.place}" if first.place else "Remove the graph break"
        effects = [effect_on(run, Metric.LATENCY)]
        yield Action("tool_graph_break", text, Finding(why, Evidence.PASSES), effects, weight=0.7, how=how)


def _avoid_recompiles(run: Run) -> Iterator[Action]:
    if not (found := frame_notes.recompiles(run)):
        return
    given_up = next((frame for frame in found if frame.fallback is Fallback.RECOMPILE_LIMIT), None)
    share = sum(frame.seconds for frame in found) / (run.compile_s or 1)
    if not (given_up or (share >= _NOTABLE and is_long(run))):
        return
    worst = given_up or max(found, key=lambda frame: frame.seconds)
    if size := _changed_size(worst, found):
        text = f"Mark dimension {size[2]} of {size[1]} as dynamic"
        how = (
            f"Call torch._dynamo.mark_dynamic(tensor, {size[2]}) on the model's input before the first call, "
            "or pass dynamic=True to torch.compile."
        )
    else:
        text = f"Stop {worst.function} from recompiling"
        how = "Keep what the guard checks the same in every call, or pass a value that changes as a tensor."
    why, metric = f"{frame_notes.recompiles_note(run)}.", Metric.COMPILE
    if given_up:
        why = f"{worst.function} reached the recompile limit, and runs uncompiled when this guard fails: "
        why, metric, share = f"{why}{worst.recompile_reason}.", Metric.LATENCY, 0.9
        how += " torch._dynamo.config.recompile_limit raises the limit."
    yield Action("tool_recompile", text, Finding(why, Evidence.PASSES), [effect_on(run, metric)], weight=share, how=how)


def _changed_size(frame: Frame, recompiles: Sequence[Frame]) -> re.Match[str] | None:
    """Returns the tensor and dimension that changed. After a graph break, the function's own argument is preferred."""
    if not (own := _SIZE_GUARD.search(frame.recompile_reason or "")):
        return None
    function = frame.function.partition(",")[0]
    callers = [each for each in recompiles if each.function == function and each.start <= frame.start]
    return (_SIZE_GUARD.search(callers[-1].recompile_reason or "") if callers else None) or own


def _use_cuda_graphs(run: Run) -> Iterator[Action]:
    if not (run.latency_without_graph and run.latency_us) or run.mode == "eager":
        return
    if (share := 1 - run.latency_us / (plain_us := run.latency_without_graph.median)) >= _NOTABLE:
        mode = "max-autotune" if run.mode == "max" else "reduce-overhead"
        why = (
            f"This latency of {units.microseconds(run.latency_us)} is a CUDA graph's. "
            f"A plain call of the compiled model takes {units.microseconds(plain_us)}."
        )
        effects, how = [Effect(Metric.LATENCY, plain_us / 1000)], f'Pass mode="{mode}" to torch.compile.'
        yield Action("tool_cuda_graph", "Use CUDA graphs in your program", Finding(why), effects, weight=share, how=how)


def _lower_the_precision(run: Run) -> Iterator[Action]:
    if run.origin is Origin.LOG or run.on_cpu or run.precision != "native":
        return
    in_float32 = {problem.id for problem in run.problems if problem.family == "matmul" and problem.operands == "f32"}
    total = sum(launch.time_us or 0.0 for launch in run.launches)
    share = sum(launch.time_us or 0.0 for launch in run.launches if launch.problem in in_float32) / (total or 1)
    if share >= MOST:
        why = Finding(f"Matmuls in float32, without tensor cores, take {share:.0%} of kernel time.", Evidence.KERNELS)
        effects = [effect_on(run, Metric.LATENCY), effect_on(run, Metric.ERROR)]
        how = 'Call model.half(), or use torch.autocast. torch.set_float32_matmul_precision("high") gives tf32.'
        yield Action("tool_precision", "Use fp16", why, effects, {"precision": "fp16"}, weight=share, how=how)


def _keep_the_cache(run: Run) -> Iterator[Action]:
    stages = Stage.BUILD, Stage.BENCHMARK, Stage.BACK_END, Stage.FUSE
    if run.cache == "cold" and not run.options.get("cache") and (share := stage_share(run, *stages)) >= 3 * _NOTABLE:
        how = (
            "Set TORCHINDUCTOR_CACHE_DIR to a folder that outlasts the process or container. "
            "torch.compiler.save_cache_artifacts() packs the cache for other machines."
        )
        why, effects = (
            took(run, "Generating, building and tuning kernels", *stages),
            [effect_on(run, Metric.COMPILE)],
        )
        changes = if_live(run, cache=FOLDER)
        yield Action("tool_cache", "Keep Inductor's cache", why, effects, changes, times=2, weight=0.8 * share, how=how)


def _tune_less(run: Run) -> Iterator[Action]:
    if run.mode == "max" and (share := stage_share(run, Stage.BUILD, Stage.BENCHMARK)) >= 3 * _NOTABLE:
        why = took(run, "Building and timing kernels", Stage.BUILD, Stage.BENCHMARK, clause=", with max-autotune")
        effects = [effect_on(run, Metric.COMPILE), effect_on(run, Metric.LATENCY)]
        how = "Pass no mode to torch.compile" + ("." if run.on_cpu else ', or mode="reduce-overhead".')
        changes = if_live(run, mode="balanced")
        yield Action("tool_mode", "Leave out max-autotune", why, effects, changes, weight=0.7 * share, how=how)


def _compile_one_block(run: Run) -> Iterator[Action]:
    if not run.graph:
        return
    tree = layer_tree(run)
    repeated = (each for each in grouped_blocks(tree).walk() if len(each.repeats) >= _LEAST_BLOCKS)
    block = max(repeated, key=lambda each: each.nodes, default=None)
    share = stage_share(run, Stage.LOAD, Stage.REQUIRED, Stage.OPTIMISE, Stage.FUSE)
    if block and block.nodes >= MOST * tree.root.nodes and share >= _NOTABLE:
        first = tree.short_name(block.repeats[0])
        why = f"torch.compile traces and optimises {len(block.repeats)} blocks like {first}, one after another."
        how = "Call block.compile() on each block, in place of torch.compile on the model. They then share one compile."
        effects = [effect_on(run, Metric.COMPILE), effect_on(run, Metric.LATENCY)]
        evidence = Finding(why, Evidence.LAYERS, layer=block.repeats[0].path)
        yield Action("tool_regional", "Compile only the repeated block", evidence, effects, weight=0.5 * share, how=how)
