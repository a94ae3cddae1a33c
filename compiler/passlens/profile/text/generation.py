"""Words the figures of a run with a KV cache."""

from __future__ import annotations

from passlens.profile.analysis.deployment import throughput
from passlens.profile.analysis.prompt import tokens_per_s_with_copies
from passlens.profile.record import Generation, Run
from passlens.profile.text import facts, units


def prompt_text(generation: Generation) -> str:
    return f"a prompt of {units.counted(generation.prompt_tokens, 'token')}"


def step_text(generation: Generation) -> str:
    return f"a step at position {generation.position:,}"


def generation_facts(run: Run) -> facts.Facts:
    """Returns the time to first token, the tokens a second and the KV cache's size, as far as they are known."""
    if (generation := run.generation) is None:
        return []
    found = []
    if generation.prompt_latency:
        text = f"{facts.latency(generation.prompt_latency)} for {prompt_text(generation)}"
        copied = generation.prompt_with_copies
        found.append(("First token", text + _with_copies(units.microseconds(copied.median) if copied else None)))
    if rate := throughput(run):
        text = units.significant(rate) + (f" over a batch of {generation.batch:,}" if generation.batch > 1 else "")
        looped = tokens_per_s_with_copies(run)
        found.append(("Tokens a second", text + _with_copies(units.significant(looped) if looped else None)))
    cache = f"{units.size(generation.cache_bytes)} for {units.counted(generation.capacity, 'token')}"
    return [*found, ("KV cache", cache + (f" in each of {generation.batch:,} texts" if generation.batch > 1 else ""))]


def _with_copies(figure: str | None) -> str:
    return f" ({figure} from Python, with outputs copied)" if figure else ""
