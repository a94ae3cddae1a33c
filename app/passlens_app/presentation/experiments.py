"""The experiments that a right click offers on a candidate, a pass, a variant or a layer, and their results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from passlens.descriptions.passes import PASSES, REQUIRED_PASSES
from passlens.options import Precision
from passlens.profile.advice import commands, figure, results, wording
from passlens.profile.analysis import kernels
from passlens.profile.analysis.layer_names import name_of
from passlens.profile.analysis.layers import Layer
from passlens.profile.record import Candidate, Metric, Problem, Run, RunState, Variant, Verdict
from passlens_app.presentation.configs import short_config
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection


@dataclass(frozen=True)
class Experiment:
    """A change that the user can try on a run. It has no prediction."""

    title: str  # its entry in the menu
    text: str  # what the new run records, as an imperative
    changes: Mapping[str, Any] = field(default_factory=dict)  # new values by field of `Options`
    refusal: str | None = None  # why it cannot be run, as a phrase


def experiments(run: Run | None, layers: Layers | None, selection: Selection) -> Iterator[Experiment]:
    """Yields the experiments for what is selected. Before the first run, only a layer has one."""
    if run is not None:
        problem = run.problem(selection.problem)
        candidates = problem.candidates if problem else ()
        if problem and (candidate := next((each for each in candidates if each.config == selection.config), None)):
            yield _use_config(run, problem, candidate)
        if name := _pass_name(run, selection.span):
            yield _leave_out(run, name)
        if variant := next((each for each in run.variants if each.name == selection.variant), None):
            yield _use_variant(run, variant)
    if layers and (layer := layers.find(selection.layer)):
        if not layer.nodes:
            yield Experiment("Profile Up to Here", "", refusal="it holds only constants")
        else:
            node = layers.last_node(layer)
            changes = {"until": node, **(commands.family_pins(run) if run else {})}
            yield Experiment("Profile Up to Here", f"Profile up to {node}", changes)
            if run:
                yield _keep_in_float32(run, layers, layer)


def _keep_in_float32(run: Run, layers: Layers, layer: Layer) -> Experiment:
    """Adds a layer, with all its repeated blocks, to those that the run keeps in float32."""
    members = [member for member in layers.stands_for(layer) if member.nodes]
    nodes = {each.node.name for member in members for each in layers.nodes_in(member) if each.node and each.nodes}
    refusal = _other_compiler(run)
    if run.precision == Precision.NATIVE:
        refusal = refusal or "the run lowers no precision"
    elif run.kept_float32 and nodes.issubset(run.kept_float32.nodes):
        refusal = "the run already keeps it"
    names = [*(run.options.get("keep_float32") or ()), *map(name_of, members)]
    text = f"Keep {layers.tree.short_name(layer)} in float32"
    return Experiment("Keep in Float32", text, {"keep_float32": names, **commands.family_pins(run)}, refusal)


def _use_config(run: Run, problem: Problem, candidate: Candidate) -> Experiment:
    """Pins the candidate, and every other kernel to its winner, so that nothing else changes and nothing is tuned."""
    refusal = _other_compiler(run)
    if candidate.selected:
        refusal = refusal or "the run already uses it"
    elif candidate.outcome.skipped and not candidate.outcome.left_out:
        refusal = refusal or f"it was skipped: {candidate.skip_kind}"
    pins = {each.id: each.winner.config for each in run.problems if each.winner} | {problem.id: candidate.config}
    text = f"Use {short_config(candidate.config)} for {kernels.problem_labels(run)[problem.id]}"
    return Experiment("Use This Config", text, {"pins": pins}, refusal)


def _pass_name(run: Run, span_id: int | None) -> str | None:
    """Returns the name of the pass that a span is or lies in. Steps such as linking are no passes."""
    spans = {span.id: span for span in run.spans}
    while span_id in spans:
        span = spans.pop(span_id)
        if span.name in PASSES or not run.capabilities.described_names:
            return span.name
        span_id = span.parent
    return None


def _leave_out(run: Run, name: str) -> Experiment:
    refusal = _other_compiler(run) or ("every compile needs it" if name in REQUIRED_PASSES else None)
    return Experiment(f"Leave Out {name}", f"Leave out {name}", _switched(run, name, runs=False), refusal)


def _use_variant(run: Run, variant: Variant) -> Experiment:
    text = f"Compile {variant.label}"
    refusal = "the run already uses it" if variant.kept else None
    return Experiment("Use This Variant", text, _switched(run, variant.name, runs=variant.is_added), refusal)


def _switched(run: Run, name: str, runs: bool) -> dict[str, Any]:
    """Returns the changes that make one pass run, or leave it out."""
    added, skipped = (
        [each for each in run.options.get(option) or () if each != name] for option in ("add_passes", "skip_passes")
    )
    (added if runs else skipped).append(name)
    return {"add_passes": added, "skip_passes": skipped, **commands.family_pins(run)}


def _other_compiler(run: Run) -> str | None:
    return None if run.capabilities.described_names else "only Passlens's own compiler takes it"


def result_text(base: Run, new: Run) -> str:
    """Says what a run that tried a change measured, beside the run that it started from."""
    assert new.attempt
    if new.state is not RunState.FINISHED:
        return {RunState.RUNNING: "", RunState.FAILED: "The run failed."}.get(new.state, "The run was cancelled.")
    if reason := results.why_incomparable(base, new):
        return f"The results cannot be compared, because {reason}."
    metrics = [effect.metric for effect in new.attempt.effects] or [Metric.LATENCY if new.latency else Metric.COMPILE]
    parts = [text for metric in metrics if (text := _change(metric, base, new))]
    if new.verification.status is Verdict.FAILED:
        parts.insert(0, "it failed verification")
    text = "; ".join(parts)
    return text and f"{text[0].upper()}{text[1:]}."


def _change(metric: Metric, base: Run, new: Run) -> str | None:
    before, after = figure(base, metric), figure(new, metric)
    if not before or after is None:
        return None
    noun, old, now = wording.NOUNS[metric], wording.amount(metric, before), wording.amount(metric, after)
    if base.workload.until != new.workload.until:
        return f"{noun} {now} for this part, against {old}"
    text = f"{noun} from {old} to {now}"
    if base.workload.key != new.workload.key:
        effects = [effect for effect in new.attempt.effects if effect.metric is metric] if new.attempt else []
        return text + "".join(wording.throughput(effect, after) for effect in effects)
    if not (shift := results.shift(metric, base, new)):
        return text
    doubt = "" if shift.significant else ", inconclusive" if shift.inconclusive else ", within the noise"
    return f"{text} ({shift.fraction:+z.1%}{doubt})"
