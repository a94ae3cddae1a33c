"""What is known of the selection: facts, and the texts (source, IR, assembly) that belong to it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from passlens.profile import facts, kernels, passes, units
from passlens.profile.record import Candidate, Problem, Run, Span
from passlens_app.presentation.configs import marks, outcome_text
from passlens_app.presentation.kernels import launches_text
from passlens_app.presentation.selection import Selection

_Entries = Sequence[tuple[str, object]]  # an entry whose value is empty is left out
_ARTIFACTS = {"source": "Source", "mlir": "MLIR", "assembly": "Assembly"}
_NUMBER = re.compile(r"(?<=[._])\d+")  # of a repeated block or node, as exporters count them
_FINE_PRINT = ("SHA-256", "Target", "Host", "Options", "Versions", "Recorded", "Command")


@dataclass(frozen=True)
class Sheet:
    title: str
    entries: _Entries
    folded_title: str = ""
    folded: _Entries = ()  # shown on request
    texts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by tab: an artifact's id, or two for their diff


def sheet_of(run: Run | None, selection: Selection) -> Sheet:
    if run is None:
        return Sheet("Details", [("", "Select a pass, a kernel or a config.")])
    if problem := run.problem(selection.problem):
        return _problem_sheet(run, problem, selection.config)
    if span := next((span for span in run.spans if span.id == selection.span), None):
        return _span_sheet(span)
    return _run_sheet(run)


def _run_sheet(run: Run) -> Sheet:
    hardware, provenance, after = run.hardware, facts.provenance(run), passes.after_compile(run)
    entries: _Entries = [
        ("Latency", run.latency and f"{facts.latency(run.latency)}, {facts.verdict(run)}"),
        ("Serving", facts.serving(run)),
        ("Reference", run.reference_latency and f"ONNX Runtime on the CPU: {facts.latency(run.reference_latency)}"),
        ("Compile", run.compile_s and units.seconds(run.compile_s)),
        (
            "After it",
            after and f"{units.seconds(sum(after.values()))}, most of all {max(after, key=after.__getitem__)}",
        ),
        *(entry for entry in provenance if entry[0] not in _FINE_PRINT),
        ("Weights", run.weight_bytes and units.size(run.weight_bytes)),
        ("Workspace", run.arena_bytes and units.size(run.arena_bytes)),
        ("Best GEMM", hardware and hardware.peak_flops and units.rate(hardware.peak_flops, "FLOP")),
        ("Best copy", hardware and hardware.peak_bytes_per_s and units.rate(hardware.peak_bytes_per_s, "B")),
    ]
    fine_print = [entry for entry in provenance if entry[0] in _FINE_PRINT]
    return Sheet(run.name or run.title or f"The {run.label} run", entries, "Hash, versions and command", fine_print)


def _span_sheet(span: Span) -> Sheet:
    counted = span.nodes_before is not None and span.nodes_after is not None
    entries = [
        ("Stage", span.stage),
        ("Wall time", "still running" if span.end is None else units.seconds(span.seconds)),
        ("Starts at", f"{units.seconds(span.start)}, in the {span.lane} lane"),
        ("Nodes", counted and f"{span.nodes_before:,} → {span.nodes_after:,}"),
        ("Rewrites", "\n".join(f"{count:,} × {name}" for name, count in span.rewrites.items())),
    ]
    before, after = span.ir_before or "", span.ir_after or ""
    return Sheet(span.name, entries, texts={"Diff": (before, after), "IR before": (before,), "IR after": (after,)})


def _problem_sheet(run: Run, problem: Problem, config: str | None) -> Sheet:
    row = next(row for row in kernels.kernel_summaries(run) if row.problem is problem)
    usual = problem.winner or next((each for each in problem.candidates if each.artifacts), None)
    candidate = next((each for each in problem.candidates if each.config == config), usual)
    entries: _Entries = [
        *(_candidate_entries(candidate) if candidate else ()),
        ("Inference", row.time_us and f"{units.microseconds(row.time_us)} in {launches_text(row)}"),
        ("Fused ops", ", ".join(problem.ops)),
        ("ONNX nodes", grouped_nodes(problem.onnx_nodes)),
        ("Problem id", problem.id),
    ]
    artifacts = candidate.artifacts if candidate else {}
    texts: dict[str, tuple[str, ...]] = {title: (artifacts.get(kind, ""),) for kind, title in _ARTIFACTS.items()}
    texts["IR"] = (problem.ir or "",)
    every_node = [("", "\n".join(problem.onnx_nodes))] if len(problem.onnx_nodes) > 1 else []
    return Sheet(row.label, entries, f"All {len(problem.onnx_nodes):,} nodes", every_node, texts)


def _candidate_entries(candidate: Candidate) -> _Entries:
    launch = {"grid": candidate.grid, "block": candidate.block, "cluster": candidate.cluster}
    stages = (f"{name} {units.seconds(time)}".replace(" ", "\xa0") for name, time in candidate.stages.items())
    return [
        ("Config", candidate.config),
        ("Outcome", ", ".join([outcome_text(candidate.outcome), *marks(candidate)])),
        ("Reason", candidate.reason),
        ("Message", candidate.message),
        ("Time", candidate.timing and facts.latency(candidate.timing)),
        ("In the model", facts.trial(candidate)),
        ("Launch", ", ".join(f"{name} {size:,}" for name, size in launch.items() if size)),
        ("Registers", candidate.registers and f"{candidate.registers}, {units.size(candidate.spill_bytes)} spilled"),
        ("Shared" if candidate.registers else "Scratch", candidate.shared_bytes and units.size(candidate.shared_bytes)),
        ("Build", ", ".join(stages)),
    ]


def grouped_nodes(names: Sequence[str]) -> str:
    """A line for each module. Names that differ in their numbers alone are counted as one, with * for the numbers."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in names:
        alike[_NUMBER.sub("*", name)].append(name)
    modules: dict[str, Counter[str]] = defaultdict(Counter)
    for pattern, members in alike.items():
        module, _, node = (pattern if len(members) > 1 else members[0]).rpartition("/")
        modules[module.lstrip("/")][node] += len(members)
    lines = []
    for module, nodes in modules.items():
        listed = ", ".join(f"{node} ×{count}" if count > 1 else node for node, count in nodes.items())
        lines.append(f"{module}: {listed}" if module else listed)
    return "\n".join(lines)
