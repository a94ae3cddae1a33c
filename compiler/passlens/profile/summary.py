"""The JSON documents that `--json` prints: the record and its derived figures, without raw samples or artifacts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from passlens.profile import codec
from passlens.profile.advice import Action, advise, wording
from passlens.profile.analysis import deployment, segments, tradeoff
from passlens.profile.analysis.bounds import KernelBound, kernel_bounds
from passlens.profile.analysis.counters import kernel_counters
from passlens.profile.analysis.kernels import kernel_sum_us, launches_by_provider
from passlens.profile.analysis.layer_errors import LayerError, error_tree
from passlens.profile.analysis.layers import Layer, layer_tree
from passlens.profile.analysis.memory import memory_peak
from passlens.profile.analysis.passes import PassNode, pass_tree, remainder
from passlens.profile.analysis.prompt import prompt_of, tokens_per_s_with_copies
from passlens.profile.analysis.traced_replay import traced_replay
from passlens.profile.diff import changes
from passlens.profile.diff.comparison import Comparison
from passlens.profile.diff.layer_errors import Side, error_changes
from passlens.profile.record import Candidate, Profile, Run, Segment, SizeResult, Timing
from passlens.profile.text import deployment_advice, run_warnings, side_by_side, tradeoff_advice, winners
from passlens.profile.text.bounds import sentence
from passlens.profile.text.cause_rows import cause_rows
from passlens.profile.text.change_notes import change_note
from passlens.profile.text.differences import differences
from passlens.profile.text.verdict import verdict


def summarise(profile: Profile, limits: deployment.Limits = deployment.NO_LIMITS) -> dict[str, Any]:
    """Returns a profile as JSON data. `limits` apply to its advice."""
    notes = [note for runs in tradeoff.workloads(profile.runs) for note in side_by_side.notes(runs)]
    weighed = map(tradeoff.points, tradeoff.workloads(profile.runs))
    return {
        "runs": [_run(run, profile.runs, limits) for run in profile.runs],
        "comparison_notes": notes,
        "tradeoff": [_tradeoff(measured, profile.runs) for measured in weighed if len(measured) > 1],
        "deployment": [_deployment(each, profile.runs) for each in deployment.choices(profile.runs, limits)],
    }


def _tradeoff(measured: list[tradeoff.Point], runs: list[Run]) -> dict[str, Any]:
    def places(*points: tradeoff.Point) -> list[int]:
        return [place for place, run in enumerate(runs) if any(point.holds(run) for point in points)]

    best = tradeoff.fastest(measured)
    return {"advice": tradeoff_advice.advice(measured), "best": places(best) if best else [], "runs": places(*measured)}


def _deployment(choosing: deployment.Deployment, runs: list[Run]) -> dict[str, Any]:
    places = {id(run): place for place, run in enumerate(runs)}
    points = [
        {
            "name": offer.name,
            "runs": sorted(places[id(run)] for run in offer.point.runs),
            **_fields(offer, "batch throughput compile_s"),
            "latency_ms": offer.point.latency_us / 1000,
            **_fields(offer, "error"),
            "standing": deployment_advice.standing(choosing, offer),
        }
        for offer in choosing.offers
    ]
    best, ties = choosing.best and choosing.best.name, [offer.name for offer in choosing.ties]
    return {"advice": deployment_advice.advice(choosing), "best": best, "ties": ties, "points": points}


def _fields(record: object, names: str) -> dict[str, Any]:
    return {name: codec.encode(getattr(record, name)) for name in names.split()}


def _run(run: Run, runs: list[Run], limits: deployment.Limits) -> dict[str, Any]:
    return {
        **_fields(
            run,
            "mode target compile_s state error started command options versions hardware model cache source unknown",
        ),
        **_fields(run, "compiler capabilities origin name note compile_only compile_disturbance timing_disturbance"),
        **_advice(run, runs, limits),
        "workload": _fields(run.workload, "model sha256 shapes values"),
        **_fields(run, "inputs ranges"),
        "by_size": [_size(result) for result in run.by_size],
        "generation": _generation(run),
        "warnings": run_warnings.warnings(run, runs),
        "unaccounted_s": round(remainder(run), 6),
        "passes": [_pass(node) for node in pass_tree(run)],
        **_fields(run, "frames tracing_s"),
        "problems": _problems(run, runs),
        "variants": [_fields(each, "name is_added kept before_us after_us reason") for each in run.variants],
        "kernels": _kernels(run),
        "traced_replay": (traced := traced_replay(run)) and _fields(traced, "length_us gaps_us overlapped overlap_us"),
        "providers": [
            {"name": name, "nodes": count, "time_us": time} for name, (count, time) in launches_by_provider(run).items()
        ],
        "layers": _layers(run),
        **_fields(run, "kept_float32"),
        "errors_against": run.layer_errors and (run.layer_errors.float_model or "the reference"),
        "segments": _segments(run),
        "compiles_again": bool(segments.compiled_for_data(run)),
        "kernel_sum_us": kernel_sum_us(run),
        "latency_ms": _milliseconds(run.latency),
        "latency_with_copies_ms": _milliseconds(run.latency_with_copies),
        "latency_without_graph_ms": _milliseconds(run.latency_without_graph),
        "batch": deployment.batch_size(run),
        "throughput": deployment.throughput(run),
        "device_memory_bytes": run.device_bytes,
        "memory_peak": _memory_peak(run),
        "reference_latency_ms": _milliseconds(run.reference_latency),
        "verification": _fields(run.verification, "status reference message error outputs divergence empty steps"),
    }


def _kernels(run: Run) -> list[dict[str, Any]]:
    return [_fields(launch, "name problem time_us start_us end_us onnx_nodes provider") for launch in run.launches]


def _generation(run: Run) -> dict[str, Any] | None:
    if (generation := run.generation) is None:
        return None
    prompt = prompt_of(run)
    return {
        "first_token_ms": _milliseconds(generation.prompt_latency)["median"],
        "tokens_per_s": deployment.throughput(run),
        "first_token_with_copies_ms": _milliseconds(generation.prompt_with_copies)["median"],
        "tokens_per_s_with_copies": tokens_per_s_with_copies(run),
        **_fields(generation, "capacity batch prompt_tokens new_tokens position cache_bytes"),
        "steps": [{"position": step.position, "latency_ms": _milliseconds(step.latency)} for step in generation.steps],
        "prompt": prompt and {"kernels": _kernels(prompt), "layers": _layers(prompt)},
    }


def _memory_peak(run: Run) -> dict[str, Any] | None:
    if (peak := memory_peak(run)) is None:
        return None
    tensors = [
        {
            **_fields(each.tensor, "role bytes type name"),
            "layer": each.writer and each.writer.full_name,
            "last_reader": each.last_reader and each.last_reader.full_name,
        }
        for each in peak.tensors
    ]
    return {**_fields(peak, "bytes launch"), "layer": peak.layer and peak.layer.full_name, "tensors": tensors}


def _size(result: SizeResult) -> dict[str, Any]:
    return {
        **_fields(result, "sizes capacity"),
        "latency_ms": _milliseconds(result.latency),
        "verification": _fields(result.verification, "status message error"),
    }


def _advice(run: Run, runs: list[Run], limits: deployment.Limits) -> dict[str, Any]:
    advice = advise(run, runs, limits)
    actions = [_action(action) for action in advice.actions]
    return {"conclusion": advice.conclusion, "actions": actions, **_fields(run, "attempt")}


def _action(action: Action) -> dict[str, Any]:
    effects = [
        {**_fields(effect, "metric before expected work"), "measured": action.measured(effect)}
        for effect in action.effects
    ]
    return {
        **_fields(action, "kind text how command times basis"),
        **effects[0],
        "costs": effects[1:],
        "expectation": wording.expectation(action),
        "evidence": action.why.text,
    }


def _layers(run: Run) -> list[dict[str, Any]]:
    errors = error_tree(tree := layer_tree(run))

    def below(parent: Layer) -> list[dict[str, Any]]:
        return [
            {
                **_fields(layer, "name time_us host_us launches build_s tuning_s"),
                "share": tree.share(layer),
                **(_errors(errors.of(layer)) if errors else {}),
                "node": layer.node and layer.node.name,
                "problems": list(tree.problems_of(layer)),
                "children": below(layer),
            }
            for layer in parent.children
            if layer.nodes or layer.has_cost
        ]

    return below(tree.root)


def _errors(error: LayerError | None) -> dict[str, Any]:
    """Returns a layer's errors as JSON data. One that is not finite is None, as is one that was not measured."""
    fullest = error and error.fullest
    return {
        "error": error and _finite(error.added),
        "built_up_error": error and _finite(error.built_up),
        "finite": error and error.added != math.inf,
        **{name: fullest and getattr(fullest, name) for name in ("largest", "dtype", "range", "overflows")},
    }


def _finite(value: float | None) -> float | None:
    return None if value == math.inf else value


def _pass(node: PassNode) -> dict[str, Any]:
    children = [_pass(child) for child in node.children]
    details = _fields(node.span, "name stage nodes_before nodes_after rewrites")
    return {**details, "seconds": round(node.span.seconds, 6), "children": children}


def _problems(run: Run, runs: list[Run]) -> list[dict[str, Any]]:
    judged, counters = kernel_bounds(run, runs), kernel_counters(run, runs)
    return [
        {
            **_fields(problem, "id name family kernel uses ops onnx_nodes flops bytes operands"),
            "bound": _bound(judged[problem.id]) if problem.id in judged else None,
            "counters": codec.encode(counters.get(problem.id)),
            "why_it_won": (other := winners.compared_with(run, problem))
            and {"against": other.config, "text": winners.why_it_won(run, problem, other)},
            "candidates": [_candidate(candidate) for candidate in problem.candidates],
        }
        for problem in run.problems
    ]


def _bound(bound: KernelBound) -> dict[str, Any]:
    ceiling, share = bound.ceiling or (None, None)
    return {**_fields(bound, "cause saving_us"), "ceiling": ceiling, "share_of_ceiling": share, "text": sentence(bound)}


def _candidate(candidate: Candidate) -> dict[str, Any]:
    names = "config outcome skip_kind reason compile_s benchmark_s time_us selected heuristic"
    resources = "grid block cluster registers shared_bytes spill_bytes occupancy waves"
    loop = candidate.main_loop
    return {
        **_fields(candidate, f"{names} {resources}"),
        "noise_us": candidate.timing and candidate.timing.noise,
        "main_loop": loop and _fields(loop, "is_loop instructions spills mix global_loads shared_loads"),
    }


def _milliseconds(timing: Timing | None) -> dict[str, float | None]:
    names = "median", "noise", "p90", "p99"
    if timing is None:
        return dict.fromkeys(names)
    figures = timing.median, timing.noise, timing.percentile(90), timing.percentile(99)
    return {name: None if us is None else us / 1000 for name, us in zip(names, figures, strict=True)}


def summarise_segments(listed: Sequence[Segment]) -> list[dict[str, Any]]:
    """Returns segments as JSON data."""
    return [vars(segment) | {"nodes": len(segment.nodes), "onnx_nodes": segment.nodes} for segment in listed]


def _segments(run: Run) -> list[dict[str, Any]]:
    """Returns a run's segments as JSON data. A model that was compiled whole counts as one segment."""
    if run.segments or not (run.model and run.model.nodes is not None):
        return summarise_segments(run.segments)
    return [{"engine": run.compiler.name, "nodes": run.model.nodes, "time_us": run.latency_us}]


def summarise_comparison(comparison: Comparison) -> dict[str, Any]:
    """Returns a comparison of two runs as JSON data."""
    base, new = comparison.base, comparison.new
    return {
        "verdict": verdict(comparison),
        "same_work": not comparison.other_work,
        "comparison_notes": side_by_side.notes([base, new]),
        "base": _identity(base),
        "new": _identity(new),
        "compile_s": codec.encode(comparison.compile_time),
        "whole_command": comparison.whole_command,
        "latency_s": codec.encode(comparison.latency),
        "first_token_s": codec.encode(comparison.first_token),
        "causes": codec.encode(cause_rows(comparison)),
        "differences": codec.encode(differences(comparison)),
        "passes": _changes(changes.pass_changes(base, new)),
        "problems": _changes(changes.problem_changes(base, new)),
        "kernels": _changes(changes.kernel_changes(base, new)),
        "layers": _changes(comparison.layers),
        "layer_errors": [
            {**_fields(change, "name layer"), "base": _side(change.before), "new": _side(change.after)}
            for change in error_changes(base, new)
        ],
        "prompt_layers": _changes(comparison.prompt.layers if comparison.prompt else []),
    }


def _side(side: Side) -> dict[str, Any]:
    return {"time_us": side.time_us, **_errors(side.error)}


def _identity(run: Run) -> dict[str, Any]:
    return {
        "model": run.model_name,
        "mode": run.mode,
        "target": run.target,
        "source": run.source,
        "unknown": run.unknown,
        "compiler": codec.encode(run.compiler),
        "workload": {"shapes": run.shapes},
        "warnings": run_warnings.warnings(run),
    }


def _changes(listed: Sequence[changes.Change]) -> list[dict[str, Any]]:
    return [
        {
            **_fields(change, "name before after"),
            "note": change_note(change),
            "children": _changes(change.children),
            **_fields(change, "problem config layer"),
        }
        for change in listed
    ]
