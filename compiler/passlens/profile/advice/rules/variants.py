"""Gives a variant of the model that max mode kept to a cheaper mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from passlens.profile.advice import ranges
from passlens.profile.advice.action import Action
from passlens.profile.analysis import noise, tradeoff
from passlens.profile.record import Run, Verdict
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding


def kept_passes(searched: Run, run: Run) -> dict[str, Any]:
    """Returns the changes that give `run` the variants that `searched` kept."""
    changes: dict[str, Any] = {}
    for variant in searched.variants:
        option = "add_passes" if variant.is_added else "skip_passes"
        names = changes.get(option, run.options.get(option, []))
        if variant.kept and variant.name not in names:
            changes[option] = [*names, variant.name]
    return changes


def with_variants(text: str, searched: Run) -> str:
    """Adds the variants that a run kept to a text, as in "Use eager mode, with fold_norms"."""
    return f"{text}, {labels}" if (labels := _kept(searched)) else text


def _kept(searched: Run) -> str:
    return " and ".join(variant.label for variant in searched.variants if variant.kept)


def take_the_variant(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    searches = run.mode == "max" and run.options.get("tuning_budget") is None
    if searches or run.options.get("pins") or not (run.capabilities.search_space and run.latency_us):
        return
    for other in reversed(tradeoff.comparable(run, runs)):
        ratio, changes = other.variants_ratio, kept_passes(other, run)
        if not (ratio and changes) or other.precision != run.precision or other.verification.status is Verdict.FAILED:
            continue
        if (gain := 1 - ratio) * run.latency_us > noise.own_latency_noise(run):
            text = f"Max mode found the model {units.percent(gain)} faster {_kept(other)}, "
            text += "and any mode can compile it that way."
            effects = [ranges.latency_between(run, 1 - 1.25 * gain, 1 - gain / 2)]
            title = f"Compile {_kept(other)}"
            yield Action("variant", title, Finding(text, Evidence.TRADEOFF), effects, changes)
        return
