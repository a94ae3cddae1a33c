"""Builds the Details pane's content for a selection: its facts, and its source, IR or assembly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from passlens.descriptions.passes import EXTRA_PASSES, OPTIONAL_PASSES, PASSES
from passlens.descriptions.spans import MEASURE_SPANS
from passlens.descriptions.stages import stage_name
from passlens.profile.analysis import kernels, passes
from passlens.profile.analysis.attribution import Work, work_of
from passlens.profile.analysis.bounds import kernel_bounds
from passlens.profile.analysis.layers import ON_HOST, Layer
from passlens.profile.analysis.prompt import inference_noun
from passlens.profile.record import Candidate, ModelInfo, Problem, Run, Span, Variant
from passlens.profile.text import facts, segment_notes, units, winners
from passlens.profile.text.generation import generation_facts
from passlens_app.presentation.bounds import bound_entries
from passlens_app.presentation.configs import explained_fields, full_outcome
from passlens_app.presentation.kernels import launches_text
from passlens_app.presentation.layer_errors import error_entries
from passlens_app.presentation.layer_rows import Entry, compile_cost, host_part
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.machine_code import build_entries
from passlens_app.presentation.meanings import field_meanings, span_meaning
from passlens_app.presentation.remarks import Remarks
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.variants import variant_outcome

_Entries = Sequence[tuple[str, object]]  # an entry whose value is empty is left out
_ARTIFACTS = {"source": "Source", "mlir": "MLIR", "assembly": "Assembly"}
_MOST_LISTED = 8
_WHOLE = 0.999  # a layer with at least this share of a kernel owns all of it, allowing for rounding
_FINE_PRINT = ("SHA-256", "Target", "Host", "Options", "Versions", "Recorded", "Command")


@dataclass(frozen=True)
class DetailsPage:
    """One page of the Details pane."""

    title: str
    entries: _Entries
    collapsed_title: str = ""
    collapsed: _Entries = ()  # hidden until the user expands them
    texts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by tab: an artifact's id, or two for their diff


def details_of(run: Run, selection: Selection, runs: Sequence[Run] = ()) -> DetailsPage | None:
    """Returns the details of the selected kernel, span or variant, or None if the run has no such thing."""
    if problem := run.problem(selection.problem):
        return _problem_details(run, problem, selection.config, runs)
    if span := next((span for span in run.spans if span.id == selection.span), None):
        return _span_details(run, span)
    if variant := next((each for each in run.variants if each.name == selection.variant), None):
        return _variant_details(variant)
    return None


def model_details(model: ModelInfo) -> DetailsPage:
    """Returns the details of a model that has no run yet."""
    outputs = [f"{each.name}: {each.type_text}" for each in model.outputs]
    entries: _Entries = [
        ("Opset", model.opset),
        ("Outputs", _first_of(outputs)),
        ("Operators", _counts(model.operators.items())),
        ("Unsupported", _counts((name, len(nodes)) for name, nodes in model.unsupported.items())),
    ]
    return DetailsPage(model.name, entries)


def _counts(operators: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,}\xa0×\xa0{name}" for name, count in operators)


def run_details(run: Run) -> DetailsPage:
    """Returns the details of a run in which nothing is selected."""
    hardware, provenance = run.hardware, facts.provenance(run)
    entries: _Entries = [
        ("Latency", run.latency and f"{facts.latency(run.latency)}, {facts.verdict(run)}"),
        *generation_facts(run),
        ("Serving", facts.serving(run)),
        ("Reference", run.reference_latency and f"ONNX Runtime on the CPU: {facts.latency(run.reference_latency)}"),
        ("Compile time", run.compile_s and units.seconds(run.compile_s)),
        ("Measuring", _measuring(run)),
        *(entry for entry in provenance if entry[0] not in _FINE_PRINT),
        ("Weights", run.weight_bytes and units.size(run.weight_bytes)),
        ("Workspace", run.arena_bytes and units.size(run.arena_bytes)),
        ("Peak GEMM", hardware and hardware.peak_flops and units.rate(hardware.peak_flops, "FLOP")),
        ("Peak copy", hardware and hardware.peak_bytes_per_s and units.rate(hardware.peak_bytes_per_s, "B")),
    ]
    fine_print = [entry for entry in provenance if entry[0] in _FINE_PRINT]
    return DetailsPage(
        run.name or run.title or f"The {run.label} run", entries, "Hash, versions and command", fine_print
    )


def _measuring(run: Run) -> str:
    """Says how long timing and verifying took after the compile, and which step took longest."""
    if not (steps := passes.after_compile(run)):
        return ""
    longest = max(steps, key=steps.__getitem__)
    meaning = MEASURE_SPANS.get(longest, f"Is {longest}.")
    return (
        f"Verifying and timing took {units.seconds(sum(steps.values()))} after the compile. "
        f"The longest step ({units.seconds(steps[longest])}) {meaning[0].lower()}{meaning[1:]}"
    )


def _span_details(run: Run, span: Span) -> DetailsPage:
    meaning = span_meaning(run, span)
    counted = span.nodes_before is not None and span.nodes_after is not None
    entries = [
        ("Purpose", meaning),
        ("Stage", stage_name(span.stage)),
        ("To skip it", meaning and span.name in OPTIONAL_PASSES | EXTRA_PASSES and f"--skip-pass {span.name}"),
        ("Wall time", "still running" if span.end is None else units.seconds(span.seconds)),
        ("Starts at", f"{units.seconds(span.start)}, on the {span.lane} track"),
        ("Nodes", counted and f"{span.nodes_before:,} → {span.nodes_after:,}"),
        ("Rewrites", "\n".join(f"{count:,} × {name}" for name, count in span.rewrites.items())),
    ]
    before, after = span.ir_before or "", span.ir_after or ""
    return DetailsPage(
        span.name, entries, texts={"Diff": (before, after), "IR before": (before,), "IR after": (after,)}
    )


def _variant_details(variant: Variant) -> DetailsPage:
    before, after = variant.before_us, variant.after_us
    entries: _Entries = [
        ("The pass", PASSES.get(variant.name)),
        ("Outcome", variant_outcome(variant)),
        ("Latency", after and f"{units.microseconds(after)}, with its kernels tuned as in balanced mode"),
        ("Baseline", before and f"{units.microseconds(before)} for the best earlier variant, by A/B timing"),
        ("Flag", f"{'--add-pass' if variant.is_added else '--skip-pass'} {variant.name}"),
    ]
    return DetailsPage(f"The model {variant.label}", entries)


def _problem_details(run: Run, problem: Problem, config: str | None, runs: Sequence[Run]) -> DetailsPage:
    row = next(row for row in kernels.kernel_summaries(run) if row.problem is problem)
    layers, usual = Layers.of(run), _usual_candidate(problem)
    candidate = next((each for each in problem.candidates if each.config == config), usual)
    fields = explained_fields(candidate.config, field_meanings(run, problem)) if candidate else []
    if candidate and candidate is not usual and candidate is winners.compared_with(run, problem, config):
        why: _Entries = [("Why it lost", winners.why_it_won(run, problem, candidate))]
    else:
        why = bound_entries(kernel_bounds(run, runs).get(problem.id)) if candidate is usual else []
    entries: _Entries = [
        *why,
        # A selected config is explained at once. For a selected kernel, its place in the model comes first.
        *(_candidate_entries(candidate, fields if config else ()) if candidate else ()),
        (
            inference_noun(run).capitalize(),
            row.time_us and f"{units.microseconds(row.time_us)} in {launches_text(row)}",
        ),
        ("Fused ops", ", ".join(problem.ops)),
        ("Operands", problem.operands),
        ("Layers", _first_of(layers.names_of_problem(problem.id))),
        ("Fused layers", _first_of(layers.names_fused_into(problem.id))),
        ("Problem id", problem.id),
        *(() if config else fields),
    ]
    every_node = [("", "\n".join(problem.onnx_nodes))] if len(problem.onnx_nodes) > 1 else []
    return DetailsPage(
        row.label, entries, f"All {len(problem.onnx_nodes):,} nodes", every_node, _texts(problem, candidate)
    )


def _candidate_entries(candidate: Candidate, fields: _Entries) -> _Entries:
    launch = {"grid": candidate.grid, "block": candidate.block, "cluster": candidate.cluster}
    stages = (f"{name} {units.seconds(time)}".replace(" ", "\xa0") for name, time in candidate.stages.items())
    return [
        ("Config", candidate.config),
        ("Outcome", full_outcome(candidate)),
        ("Reason", candidate.reason),
        ("Message", candidate.message),
        ("Time", candidate.timing and facts.latency(candidate.timing)),
        ("In the model", facts.trial(candidate)),
        *fields,
        ("Launch", ", ".join(f"{name} {size:,}" for name, size in launch.items() if size)),
        ("Registers", candidate.registers and f"{candidate.registers}, {units.size(candidate.spill_bytes)} spilled"),
        (
            "Shared memory" if candidate.registers else "Scratch",
            candidate.shared_bytes and units.size(candidate.shared_bytes),
        ),
        *build_entries(candidate),
        ("Build time", ", ".join(stages)),
    ]


def layer_details(layers: Layers, layer: Layer, remarks: Remarks, problem_id: str | None) -> DetailsPage:
    """Returns a layer's details, with the code of the problem `problem_id`."""
    tree, run, entry, node = layers.tree, layers.run, Entry(layers, layer), layer.node
    remark = next(filter(None, (remarks.by_path.get(each.path) for each in layer.repeats or (layer,))), None)
    times = tree.problems_of(layer)
    listed = [(units.microseconds(us) if us else "Kernel", layers.labels[problem]) for problem, us in times.items()]
    shared = any(share < _WHOLE for share in layer.shares.values())
    skips = sum(c.outcome.skipped for problem, c in run.candidates() if problem.id in times) if run else 0
    operators = Counter(each.node.operator for each in layer.walk() if each.node and each.nodes)
    inside = [tree.graph.nodes[each.place] for each in layers.nodes_in(layer)]
    weights = sum(each.weights for each in inside if work_of(each.operator) is Work.MATMUL)
    kept = len({each.name for each in inside}.intersection(run.kept_float32.nodes)) if run and run.kept_float32 else 0
    hosted, total = layers.hosted_in(layer)[:_MOST_LISTED], "kernels and host" if tree.hosted else "all kernels"
    entries: _Entries = [
        (remark.swatch.meaning.capitalize() if remark else "", remark and remark.text),
        ("Node", node and len(layer.repeats) < 2 and node.name),
        ("Operator", node and node.operator),
        ("Blocks", len(layer.repeats) > 1 and f"{len(layer.repeats)} repeated blocks, summed"),
        ("Time", layer.whole_us and f"{units.microseconds(layer.whole_us)}, {units.percent(entry.share)} of {total}"),
        ("", host_part(layer)),
        *((f"Segment {each.number}", segment_notes.why(each.segment)) for each in hosted if not node),
        *error_entries(tree, layer),
        ("Kept in float32", kept and ("yes" if node else f"{kept:,} of its nodes")),
        ("Launches", layer.launches and f"{layer.launches:,}{', some shared with other layers' if shared else ''}"),
        ("Build", compile_cost(layer)),
        ("Skipped", skips and units.counted(skips, "config")),
        ("Status", not layer.has_cost and layers.where_it_went(layer)),
        (
            "Per block" if len(layer.repeats) > 1 else "Nodes",
            _counts(operators.most_common()),
        ),
        ("Weights", weights and f"{weights:,} in matmuls and convolutions"),
        *listed[:_MOST_LISTED],
    ]
    problem = run.problem(problem_id) if run else None
    if problem and len(times) != 1:
        entries = [*entries, ("Code shown", layers.labels[problem.id])]
    texts = _texts(problem, _usual_candidate(problem)) if problem else {}
    if layer.name == ON_HOST:
        names = [name for each in layers.hosted_in(layer) for name in each.segment.nodes]
        return DetailsPage(tree.short_name(layer), entries, f"All {len(names):,} nodes", [("", "\n".join(names))])
    others = listed[_MOST_LISTED:]
    return DetailsPage(tree.short_name(layer), entries, units.counted(len(others), "more kernel"), others, texts)


def _first_of(lines: Sequence[str]) -> str:
    return units.first_few(lines, _MOST_LISTED, separator="\n", before_rest="\n")


def _usual_candidate(problem: Problem) -> Candidate | None:
    return problem.winner or next((each for each in problem.candidates if each.artifacts), None)


def _texts(problem: Problem, candidate: Candidate | None) -> dict[str, tuple[str, ...]]:
    artifacts = candidate.artifacts if candidate else {}
    return {**{title: (artifacts.get(kind, ""),) for kind, title in _ARTIFACTS.items()}, "IR": (problem.ir or "",)}
