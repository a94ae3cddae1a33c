"""Presents the prompt of a run with a KV cache as a run of its own, so that every analysis of kernels applies to it."""

from __future__ import annotations

import collections
import dataclasses

from passlens.profile.record import Generation, ProblemWork, Run

_KEPT_PROMPTS = 8
_UNUSED = ProblemWork(0)


class PromptRun(Run):
    """A run whose inference is the prompt, where that of the recorded run is a step. It is never stored."""


# Layer trees are cached by their run's identity, so the same prompt must be the same object.
_kept: collections.deque[tuple[Run, Generation, PromptRun]] = collections.deque(maxlen=_KEPT_PROMPTS)


def prompt_of(run: Run) -> PromptRun | None:
    """Returns the run's prompt, or None if it has recorded none."""
    generation = run.generation
    if generation is None or not generation.prompt_launches or isinstance(run, PromptRun):
        return None
    prompt = next((known for own, its, known in _kept if own is run and its is generation), None)
    if prompt is None:
        work = generation.prompt_work
        problems = [dataclasses.replace(each, **vars(work.get(each.id, _UNUSED))) for each in run.problems]
        _kept.append((run, generation, prompt := PromptRun(run.mode, run.target, problems=problems)))
    vars(prompt).update(
        vars(run),
        problems=prompt.problems,
        launches=generation.prompt_launches,
        latency=generation.prompt_latency,
        latency_with_copies=generation.prompt_with_copies,
    )
    return prompt


def step_and_prompt(run: Run) -> list[Run]:
    """Returns the run, followed by its prompt if it has one."""
    return [run, *filter(None, [prompt_of(run)])]


def inference_noun(run: Run) -> str:
    """Returns what the run's latency and launches are of: an "inference", a "step" or a "prompt"."""
    return "prompt" if isinstance(run, PromptRun) else "step" if run.options.get("kv_cache") else "inference"


def tokens_per_s_with_copies(run: Run) -> float | None:
    """Returns the tokens a second of a loop in Python, which has each step's outputs copied to the host."""
    step_us = run.latency_with_copies.median if run.latency_with_copies else None
    return run.generation.batch * 1e6 / step_us if run.generation and step_us else None


def first_token_us(run: Run) -> float | None:
    return run.generation.first_token_us if run.generation else None
